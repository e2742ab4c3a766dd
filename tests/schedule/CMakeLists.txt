ig_add_suite(schedule order.c)
ig_simulate(test_schedule find.cu)
target_link_libraries(test_schedule PRIVATE isograd_simulator isograd_harness)
