# The suite has its own copy of the launch layer, which calls the mock in place of CUDA.
ig_add_suite(launch architectures.c devices.c mock_cuda.c ${PROJECT_SOURCE_DIR}/core/device/launch_cuda.c
                    ${PROJECT_SOURCE_DIR}/core/base/report.c)
target_include_directories(test_launch SYSTEM PRIVATE ${IG_CUDA_INCLUDE_DIRS})
set_source_files_properties(mock_cuda.c PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
target_link_libraries(test_launch PRIVATE test_script)
target_compile_definitions(test_launch PRIVATE
  IGT_CMAKE="${CMAKE_COMMAND}" IGT_RESOLVE="${CMAKE_CURRENT_SOURCE_DIR}/resolve.cmake")

if(IG_DEVICE STREQUAL sim)
  ig_add_suite(refused_maps refused_maps.c)
  target_link_libraries(test_refused_maps PRIVATE isograd_harness)
endif()
