/* Attention on a Hopper whose driver refuses the tile maps. */
#include <criterion/criterion.h>
#include <string.h>

#include "fuzz/harness/attention.h"
#include "fuzz/sim/sim.h"

static igh_attention *run_on(ig_backend backend, bool refuses, const igh_attention_case *c) {
  ig_sim_configure(&(ig_sim_machine){.refuses_tile_maps = refuses});
  igh_attention *run = igh_attention_new(backend, c);
  igh_text report = {0};
  cr_assert(igh_attention_run(run, &report), "%s", report.data);
  return run;
}

/* The harness gives each pass exactly the workspace that its query asked for. */
static void expect_portable(igh_attention_case c, igh_pass usual_pass, const char *usually) {
  igh_attention *usual = run_on(IG_CUDA, false, &c);
  igh_attention *portable = run_on(IG_CUDA_PORTABLE, false, &c);
  igh_attention *refused = run_on(IG_CUDA, true, &c);
  cr_expect(strstr(usual->kernels[usual_pass], usually), "%s", usual->kernels[usual_pass]);
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
    cr_expect_eq(refused->workspaces[pass].bytes, portable->workspaces[pass].bytes);
    cr_expect(strstr(refused->kernels[pass], "portable"), "%s", refused->kernels[pass]);
    cr_expect(strcmp(refused->kernels[pass], portable->kernels[pass]) == 0, "%s and %s",
              refused->kernels[pass], portable->kernels[pass]);
  }
  igh_text report = {0};
  cr_expect(igh_attention_same_bits(refused, portable, &report), "%s", report.data);
  cr_expect(igh_attention_judge(refused, &report), "%s", report.data);
  igh_attention_free(usual);
  igh_attention_free(portable);
  igh_attention_free(refused);
}

static igh_attention_case case_of(int64_t seq_q, int64_t seq_k, int64_t dim) {
  return (igh_attention_case){.dtype = IG_BF16,
                              .sequences = 1,
                              .seq_q = seq_q,
                              .seq_k = seq_k,
                              .heads_q = 2,
                              .heads_k = 1,
                              .dim = dim};
}

Test(refused_maps, a_plain_call_gets_the_portable_kernels) {
  expect_portable(case_of(150, 150, 64), IGH_FORWARD, "sm90");
}

Test(refused_maps, so_do_wide_heads_key_splits_and_blocks_of_64) {
  expect_portable(case_of(70, 70, 192), IGH_FORWARD, "sm90_wide");
  igh_attention_case c = case_of(1, 300, 64);
  c.options.kv_splits = 2;
  expect_portable(c, IGH_FORWARD, "sm90 bf16 d64, pack 2 heads, merge 2 splits");
  c = case_of(130, 130, 64);
  c.options.block_q = c.options.block_k = 64;
  c.operands[IGH_BLOCK_MASK] = (igh_operand_case){.present = true, .hidden = 0.3};
  expect_portable(c, IGH_BACKWARD, "sm90_wide");
}
