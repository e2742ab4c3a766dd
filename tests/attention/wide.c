/* Wide heads: each way in which two dims share out the slabs and the warpgroups. */
#include "tests/attention/support.h"

IGT_TEST(pairs_of_wide_dims) {
  static const int64_t dims[][2] = {{192, 128}, {256, 256}, {129, 1},  {320, 192},
                                    {320, 256}, {64, 512},  {512, 64}, {449, 300}};
  for (size_t i = 0; i < IGT_COUNT(dims); i++) {
    igh_attention_case c = igt_bf16_case(dims[i][0], 70, 135);
    if (i % 3 == 1) c = igt_with_options(c, IG_TIER_full);
    c.dtype = i % 2 ? IG_F16 : IG_BF16;
    c.dim_v = dims[i][1];
    c.options.mask = i % 4 < 2 ? IG_MASK_CAUSAL : IG_MASK_NONE;
    igt_check(&c);
  }
}

/* On Hopper the portable kernels serve these, whichever the forward took. */
IGT_TEST(the_backward_takes_dims_up_to_576) {
  static const int64_t dims[][2] = {{576, 512}, {513, 8}, {570, 130}};
  for (size_t i = 0; i < IGT_COUNT(dims); i++) {
    igh_attention_case c = igt_bf16_case(dims[i][0], 20, 70);
    if (i == 1) c = igt_with_options(c, IG_TIER_full);
    if (i == 1) c.operands[IGH_BIAS].mean = 2000; /* every row is large */
    c.dtype = (const ig_dtype[]){IG_BF16, IG_F16, IG_F32}[i];
    c.dim_v = dims[i][1];
    igt_check(&c);
  }
}
