# llm.c compiles the shim itself, through isograd.mk. These objects are for the tests.
if(NOT IG_BUILD_TESTS)
  return()
endif()

add_library(llmc_runtime OBJECT runtime.cpp)
target_include_directories(llmc_runtime SYSTEM PUBLIC ${IG_CUDA_INCLUDE_DIRS})
target_link_libraries(llmc_runtime PUBLIC isograd)

# Each precision's functions take other pointer types, so one program can hold them all.
foreach(precision BF16 FP16 FP32)
  add_library(llmc_${precision} OBJECT shim.cpp)
  target_compile_definitions(llmc_${precision} PUBLIC ENABLE_${precision})
  target_link_libraries(llmc_${precision} PUBLIC llmc_runtime)
endforeach()
