find_package(Threads REQUIRED)

ig_add_suite(attention accuracy.c batches.c blocks.c decode.c dropout.c hard_cases.c jumps.c
             kernels.c large_rows.c layouts.c left_padding.c options.c own_gradients.c pages.c
             parts.c ranges.c same_bits.c sequences.c shards.c sizes.c stand_ins.c streams.c
             summed_dv.c support.c tokens.c top_k.c top_k_bits.c top_k_cases.c values.c variants.c
             wide.c workspace.c)
target_link_libraries(test_attention PRIVATE curand_draws isograd_harness Threads::Threads)

ig_add_suite(judge fused.c identities.c judge.c judged_serving.c judged_top_k.c on_cpu.c)
target_link_libraries(test_judge PRIVATE isograd_harness)
