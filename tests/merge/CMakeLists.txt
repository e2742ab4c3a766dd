ig_add_suite(merge merge.c)
target_link_libraries(test_merge PRIVATE isograd_harness)
