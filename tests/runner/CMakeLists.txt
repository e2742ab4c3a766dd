ig_add_test_program(sample_suite sample.c ../attention/variants.c)
target_link_libraries(sample_suite PRIVATE isograd_harness)

ig_add_suite(runner runner.c)
target_link_libraries(test_runner PRIVATE test_script)
target_compile_definitions(test_runner PRIVATE IGT_SCRIPTS="${PROJECT_SOURCE_DIR}/scripts")
add_dependencies(test_runner sample_suite)
