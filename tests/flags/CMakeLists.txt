ig_add_suite(flags flags.c)
target_link_libraries(test_flags PRIVATE isograd_support)
