# overlap.c tests the search itself, which the shared library hides.
ig_add_suite(api attention.c fixture.c layouts.c overlap.c rows.c sliding_tile.c structs.c tensors.c
             ${PROJECT_SOURCE_DIR}/core/overlap.c ${PROJECT_SOURCE_DIR}/core/tensor.c)
find_package(Threads REQUIRED)
target_link_libraries(test_api PRIVATE isograd_harness Threads::Threads)
