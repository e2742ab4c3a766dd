find_package(OpenMP REQUIRED COMPONENTS C)

ig_add_suite(reference backward.c dropout.c forward.c invariance.c lengths.c masks.c options.c
             pages.c rounding.c rows.c top_k.c trial.c)
target_include_directories(test_reference SYSTEM PRIVATE ${IG_CUDA_INCLUDE_DIRS})
target_link_libraries(test_reference PRIVATE isograd_harness OpenMP::OpenMP_C)
