ig_add_suite(attention accuracy.c hard_cases.c same_bits.c support.c)
target_link_libraries(test_attention PRIVATE isograd_harness)
if(IG_DEVICE STREQUAL cuda)
  target_compile_definitions(test_attention PRIVATE IGT_REAL_GPU)
endif()

ig_add_suite(judge fused.c judge.c)
target_link_libraries(test_judge PRIVATE isograd_harness)
