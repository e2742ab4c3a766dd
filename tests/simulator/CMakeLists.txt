ig_add_suite(simulator catches.c)
ig_simulate(test_simulator flaws.cu)
target_compile_definitions(test_simulator PRIVATE IGT_SANITIZED=$<BOOL:${IG_FUZZ}>)
target_link_libraries(test_simulator PRIVATE isograd_simulator isograd_harness)
