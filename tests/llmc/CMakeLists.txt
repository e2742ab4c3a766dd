if(NOT TARGET llmc_runtime)
  return()
endif()

ig_add_suite(llmc attention.c encoder.c failures.c support.c)
target_link_libraries(test_llmc PRIVATE isograd_harness llmc_runtime)
if(NOT IG_DEVICE STREQUAL cuda)
  target_sources(test_llmc PRIVATE host_cudart.c)
endif()

foreach(precision BF16 FP16 FP32)
  add_library(llmc_bridge_${precision} OBJECT bridge.cpp)
  target_compile_definitions(llmc_bridge_${precision} PRIVATE IGT_SHIM=igt_shim_${precision})
  target_include_directories(llmc_bridge_${precision} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(llmc_bridge_${precision} PRIVATE llmc_${precision})
  target_link_libraries(test_llmc PRIVATE $<TARGET_OBJECTS:llmc_bridge_${precision}>
                                          $<TARGET_OBJECTS:llmc_${precision}>)
endforeach()
