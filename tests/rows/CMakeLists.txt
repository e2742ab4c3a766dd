ig_add_suite(rows rows_case.c test_bags.c test_dots.c test_gather.c test_rows.c test_rows_large.c
             test_scatter.c test_scatter_order.c test_stochastic.c)
target_link_libraries(test_rows PRIVATE curand_draws isograd_harness)
