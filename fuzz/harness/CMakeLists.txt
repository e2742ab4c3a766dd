# What tests, fuzzers and the benchmark share. It sees only the public header.
find_package(OpenMP REQUIRED COMPONENTS C)

add_library(isograd_harness STATIC
  attention.c attention_bits.c attention_case.c attention_data.c attention_exact.c
  attention_identities.c attention_judge.c
  attention_plain.c attention_rms.c element.c memory.c mismatch.c random.c
  region.c tensor.c text.c workspace.c)
target_sources(isograd_harness PRIVATE rows.c rows_case.c rows_judge.c)
# Under the sanitizers clang cannot vectorise every `omp simd` loop, and would say so as a warning.
target_compile_options(isograd_harness PRIVATE $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
target_include_directories(isograd_harness PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(isograd_harness PUBLIC isograd m PRIVATE OpenMP::OpenMP_C)

if(IG_DEVICE STREQUAL cuda)
  target_sources(isograd_harness PRIVATE device_cuda.c fenced_cuda.c)
  target_link_libraries(isograd_harness PUBLIC CUDA::cudart_static)
else()
  target_sources(isograd_harness PRIVATE device_host.c fenced_host.c)
endif()
