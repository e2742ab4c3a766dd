ig_add_own_kernels(example_kernels row_sum.cu)
ig_add_fuzzer(example target.c)
target_link_libraries(example_target PUBLIC example_kernels)
