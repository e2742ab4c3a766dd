#include "tests/attention/top_k_cases.h"

#include "support/memory.h"

static const igt_head heads[] = {{IG_BF16, 576, 512}, {IG_F16, 512, 512}, {IG_BF16, 136, 128},
                                 {IG_F16, 20, 33},    {IG_F32, 40, 24},   {IG_BF16, 64, 64},
                                 {IG_BF16, 512, 512}, {IG_F16, 576, 512}, {IG_F32, 576, 512}};
enum { SIMULATED_FITTED = 2, SIMULATED_OTHERS = 4 };

static bool has_gpu(void) { return igt_backend() != IG_CPU && igh_gpu_facts().arch != 0; }

size_t igt_top_k_heads(void) {
  if (has_gpu()) return IGT_COUNT(heads);
  return igt_backend() == IG_CUDA ? SIMULATED_FITTED : SIMULATED_OTHERS;
}

igt_head igt_top_k_head(size_t index) {
  const size_t first = has_gpu() || igt_backend() == IG_CUDA ? 0 : SIMULATED_FITTED;
  return heads[first + index];
}

igh_attention_case igt_with_summed_dv(igh_attention_case c) {
  c.v_equals_k = c.sums_dv = true;
  c.inputs = IGH_V_IN_K;
  return c;
}

igh_attention_case igt_top_k_case(igt_head head, int64_t queries, int64_t group, int64_t slots) {
  igh_attention_case c = igt_bf16_case(head.dim, queries, 40);
  c.dtype = head.dtype;
  c.dim_v = head.dim_v;
  c.heads_q = group;
  c.has_ones = true;
  c.top_k = (igh_top_k){IGH_ANY_IDS, slots};
  c.operands[IGH_KEY_WEIGHTS].present = true;
  return head.dim_v == 512 ? igt_with_summed_dv(c) : c;
}
