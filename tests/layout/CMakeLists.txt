ig_add_suite(layout dtypes.c includes.c)
target_link_libraries(test_layout PRIVATE test_script)
list(JOIN IG_CUDA_INCLUDE_DIRS "' -isystem '" cuda_headers)
target_compile_definitions(test_layout PRIVATE IGT_ROOT="${PROJECT_SOURCE_DIR}"
  IGT_CC="${CMAKE_C_COMPILER}" IGT_CXX="${CMAKE_CXX_COMPILER}" IGT_CUDA_HEADERS="${cuda_headers}")

if(NOT IG_DEVICE STREQUAL none)
  ig_add_own_kernels(first_paths_kernels first_paths.cu)
  target_sources(test_layout PRIVATE own_kernel.c)
  target_link_libraries(test_layout PRIVATE first_paths_kernels)
endif()
