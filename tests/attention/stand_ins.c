/* Kernels that stand in for a variant's own. Each must be chosen, be accurate, and change no bit.
 */
#include <string.h>

#include "tests/attention/support.h"

static void expect_kernel(const igh_attention *run, igh_pass pass, const char *name, bool wanted) {
  if (igt_backend() == IG_CPU) return;
  igh_text report = {0};
  igh_say(&report, "want %s\"%s\"\n", wanted ? "" : "no ", name);
  igt_expect((strstr(run->kernels[pass], name) != NULL) == wanted, run, "wrong kernels", &report);
}

/* With max_sms, the variant's own kernels serve. NULL leaves a pass's kernel open. */
static void check_whole_gpu(igh_attention_case c, const char *forward, const char *backward) {
  const char *names[] = {[IGH_FORWARD] = forward, [IGH_BACKWARD] = backward};
  igh_attention *run = igt_run(&c);
  igt_expect_accurate(run);
  c.max_sms = 1;
  igh_attention *own = igt_run(&c);
  igt_expect_same_bits(own, run);
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
    if (names[pass] == NULL) continue;
    expect_kernel(run, pass, names[pass], true);
    expect_kernel(own, pass, names[pass], false);
  }
  igh_attention_free(own);
  igh_attention_free(run);
}

static igh_attention_case with_bias(igh_attention_case c, unsigned unit_axes) {
  c.operands[IGH_BIAS] = (igh_operand_case){.present = true, .unit_axes = unit_axes, .hidden = 0.1};
  c.operands[IGH_D_BIAS].present = true;
  return c;
}

IGT_TEST(short_sequences_keep_their_bits) {
  /* The dims of Q and V, the queries and the keys. */
  static const int64_t shapes[][4] = {{24, 24, 49, 49},  {32, 8, 1, 64},    {64, 64, 16, 16},
                                      {40, 56, 64, 33},  {80, 80, 17, 47},  {128, 16, 33, 5},
                                      {192, 128, 9, 20}, {256, 256, 18, 18}};
  for (size_t i = 0; i < IGT_COUNT(shapes); i++) {
    igh_attention_case c =
        igt_in_either_type(igt_bf16_case(shapes[i][0], shapes[i][2], shapes[i][3]), i);
    c.dim_v = shapes[i][1];
    c.heads_q = 1 + (int64_t)i % 3;
    c.options.mask = i % 4 == 3 ? IG_MASK_CAUSAL : IG_MASK_NONE;
    c.options.align = IG_ALIGN_BOTTOM_RIGHT;
    check_whole_gpu(igt_with_options(c, IG_TIER_plain), "short", "short");
    c.dtype = c.dtype == IG_F16 ? IG_BF16 : IG_F16;
    check_whole_gpu(i % 3 == 2 ? igt_with_options(c, IG_TIER_full) : with_bias(c, 1), "short",
                    "short");
  }
}

IGT_TEST(short_sequences_keep_their_bits_beside_a_long_one) {
  static const int64_t starts[] = {0, 49, 49, 65, 215};
  igh_attention_case c = igt_bf16_case(32, 215, 215);
  c.sequences = IGT_COUNT(starts) - 1;
  c.heads_q = 2;
  c.cu_seqlens_q = c.cu_seqlens_k = starts;
  igh_attention *whole = igt_run(&c);
  c.sequences--;
  c.options.max_seqlen_q = c.options.max_seqlen_k = 49;
  igh_attention *part = igt_run(&c);
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++)
    expect_kernel(part, pass, "short", true);
  igt_expect_same_sequences(part, whole);
  igh_attention_free(part);
  igh_attention_free(whole);
}

IGT_TEST(few_keys_keep_their_bits) {
  static const int64_t shapes[][3] = {{32, 144, 144}, {32, 20, 256}, {64, 130, 129}, {48, 70, 77}};
  for (size_t i = 0; i < 2 * IGT_COUNT(shapes); i++) {
    const int64_t *shape = shapes[i / 2];
    igh_attention_case c = igt_in_either_type(igt_bf16_case(shape[0], shape[1], shape[2]), i / 2);
    c.forward_only = true;
    c.rise_per_key = i % 4 == 0 ? 0.3 : 0; /* so that the shift moves at the second tile */
    c.operands[IGH_BIAS].present = i % 2 != 0;
    check_whole_gpu(c, igt_is_hopper() ? "short" : NULL, NULL);
  }
}

/* The first is summed by the short backward, the next two by the kernel for narrow heads,
 * and the others by the general one. */
IGT_TEST(a_shared_bias_is_summed_in_parts) {
  static const struct {
    int64_t dim, sequences, heads, queries, keys;
    unsigned unit_axes;
  } shapes[] = {{32, 37, 1, 49, 49, 1}, {32, 5, 1, 70, 66, 1}, {64, 3, 2, 65, 129, 1},
                {80, 3, 1, 70, 20, 1},  {16, 2, 3, 140, 9, 7}, {16, 2, 3, 70, 70, 2},
                {16, 2, 2, 130, 5, 4}};
  for (size_t i = 0; i < IGT_COUNT(shapes); i++) {
    igh_attention_case c =
        igt_in_either_type(igt_bf16_case(shapes[i].dim, shapes[i].queries, shapes[i].keys), i);
    c.sequences = shapes[i].sequences;
    c.heads_q = c.heads_k = shapes[i].heads;
    check_whole_gpu(with_bias(c, shapes[i].unit_axes), NULL, NULL);
  }
}

/* So many that a part has several. */
static igh_attention_case many_sharers(int64_t length) {
  igh_attention_case c = igt_bf16_case(8, length, length);
  c.sequences = 271;
  c.heads_q = c.heads_k = 16;
  return with_bias(c, 1);
}

IGT_TEST(a_part_of_a_shared_bias_sums_several_sequences) {
  const igh_attention_case c = many_sharers(2);
  igt_check(&c);
}

IGT_LARGE_TEST(such_parts_have_the_same_bits_in_every_kernel) {
  check_whole_gpu(many_sharers(20), "short", "short");
  check_whole_gpu(many_sharers(70), NULL, NULL);
}

/* `max_logit` takes the variant's full tier. */
IGT_TEST(fitted_forwards_keep_their_bits) {
  static const int64_t dims[][2] = {{72, 96}, {192, 128}, {136, 160}, {256, 256}, {64, 200},
                                    {64},     {128},      {168, 192}, {192, 192}};
  for (size_t i = 0; i < IGT_COUNT(dims); i++) {
    igh_attention_case c =
        igt_in_either_type(igt_bf16_case(dims[i][0], 70, i % 3 == 2 ? 2200 : 290), i);
    c.dim_v = dims[i][1];
    c.forward_only = true;
    c.options.kv_splits = 1;
    c.options.mask = i % 2 == 0 ? IG_MASK_NONE : IG_MASK_CAUSAL;
    c.options.align = IG_ALIGN_BOTTOM_RIGHT;
    c.rise_per_key = 0.03; /* so that a guess misses */
    c.operands[IGH_BIAS].present = c.dim_v == 0;
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    expect_kernel(run, IGH_FORWARD, "fitted", igt_is_hopper());
    c.operands[IGH_MAX_LOGIT].present = true;
    igt_check_same(&c, run);
    igh_attention_free(run);
  }
}

/* Blocks that hide nothing take a kernel for whole slabs. The last key tiles have
 * the first split of dQ, one in the middle, and the one that rounds, unless dQ is f32. */
IGT_TEST(the_fitted_backward_keeps_its_bits_in_half_slabs) {
  static const int64_t dims[][2] = {{72, 96}, {96, 65}, {24, 80}, {88, 8}, {160, 136}, {129, 160}};
  for (size_t i = 0; i < (igt_is_hopper() ? IGT_COUNT(dims) : 1); i++) {
    igh_attention_case c = igt_in_either_type(igt_bf16_case(dims[i][0], 70, 300), i);
    c.dim_v = dims[i][1];
    c.options.mask = IG_MASK_CAUSAL;
    c.options.align = IG_ALIGN_BOTTOM_RIGHT;
    c.heads_q = c.heads_k = 2;
    c.operands[IGH_DQ].wide = c.operands[IGH_DK].wide = i % 2 != 0;
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    expect_kernel(run, IGH_BACKWARD, c.dim <= 96 ? "fitted to 96/96" : "fitted to 160/160",
                  igt_is_hopper());
    c = igt_with_blocks(c, 128, 128, 0);
    if (igt_is_hopper()) igt_check_same(&c, run);
    igh_attention_free(run);
  }
}

IGT_TEST(dq_has_the_same_bits_apart) {
  static const int64_t shapes[][3] = {
      {64, 100, 1700}, {128, 40, 1030}, {72, 64, 770}, {128, 4100, 3}};
  for (size_t i = 0; i < IGT_COUNT(shapes); i++) {
    const igh_attention_case c =
        igt_in_either_type(igt_bf16_case(shapes[i][0], shapes[i][1], shapes[i][2]), i);
    check_whole_gpu(igt_with_options(c, IG_TIER_plain), NULL, igt_is_hopper() ? "dq apart" : NULL);
  }
}

IGT_LARGE_TEST(dq_has_the_same_bits_apart_with_stretches) {
  for (int64_t dim = 64; dim <= 128; dim *= 2) {
    check_whole_gpu(igt_bf16_case(dim, 12300, 700), NULL, igt_is_hopper() ? "dq apart" : NULL);
  }
}

IGT_LARGE_TEST(dq_has_the_same_bits_apart_with_groups_and_lengths) {
  static const int64_t queries[] = {700, 130};
  static const int64_t keys[] = {15001, 3000};
  for (int64_t dim = 64; dim <= 128; dim *= 2) {
    igh_attention_case c = igt_bf16_case(dim, dim == 64 ? 700 : 330, 15001);
    c.heads_q = 7;
    c.operands[IGH_D_LSE].present = true;
    check_whole_gpu(c, NULL, igt_is_hopper() ? "dq apart" : NULL);
    c.seq_q = 700;
    c.heads_q = 1;
    c.sequences = 2;
    c.seqlens_q = queries;
    c.seqlens_k = keys;
    check_whole_gpu(c, NULL, igt_is_hopper() ? "dq apart" : NULL);
  }
}

static igh_attention_case many_heads(int64_t dim, int64_t queries, int64_t keys) {
  igh_attention_case c = igt_bf16_case(dim, queries, keys);
  c.sequences = igh_gpu_facts().arch == 0 ? 3 : 96; /* a GPU has many more multiprocessors */
  c.heads_q = c.heads_k = 8;
  return c;
}

/* In the last two, some rows see no key or have a large LSE, which OGradDotO must still find. */
IGT_TEST(deferred_statistics_keep_their_bits) {
  static const int64_t shapes[][4] = {{64, 64, 129, 5},
                                      {72, 40, 65, 9},
                                      {128, 104, 70, 130},
                                      {24, 24, 260, 100},
                                      {16, 16, 130, 20}};
  for (size_t i = 0; i < (igt_is_hopper() ? IGT_COUNT(shapes) : 1); i++) {
    igh_attention_case c =
        igt_in_either_type(many_heads(shapes[i][0], shapes[i][2], shapes[i][3]), i);
    c.dim_v = shapes[i][1];
    c.heads_q *= i == 1 ? 2 : 1;
    c.options.mask = i == 3 ? IG_MASK_CAUSAL : IG_MASK_NONE;
    c.options.align = IG_ALIGN_BOTTOM_RIGHT;
    if (i == 4) c.operands[IGH_BIAS] = (igh_operand_case){.present = true, .mean = -1e9};
    check_whole_gpu(c, NULL, igt_is_hopper() ? "deferred" : NULL);
  }
}
