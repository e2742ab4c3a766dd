# What the tests and the fuzzers share. It sees only the public header and support/.
find_package(OpenMP REQUIRED COMPONENTS C)

add_library(isograd_harness STATIC
  attention.c attention_bits.c attention_case.c attention_cut.c attention_data.c attention_exact.c
  attention_identities.c attention_ids.c attention_judge.c attention_pattern.c attention_plain.c
  attention_rms.c attention_sequences.c fences.c mismatch.c plain/backward.c plain/forward.c
  plain/large_lse.c region.c rows.c rows_case.c rows_judge.c tensor.c text.c workspace.c)
target_link_libraries(isograd_harness PUBLIC isograd_support PRIVATE OpenMP::OpenMP_C)

if(IG_DEVICE STREQUAL cuda)
  target_sources(isograd_harness PRIVATE fenced_cuda.c)
else()
  target_sources(isograd_harness PRIVATE fenced_host.c)
endif()
