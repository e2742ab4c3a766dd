/* Two key shards, merged, against what one call must give. */
#include <float.h>
#include <math.h>

#include "support/element.h"
#include "tests/attention/values.h"

enum { QUERIES = 40, KEYS = 200, CUT = 70, SHARDS = 2 };

static ig_tensor keys_of(ig_tensor tensor, int axis, int shard) {
  if (!tensor.ndim) return tensor;
  const int64_t bytes = tensor.strides[axis] * (int64_t)igh_dtype_bytes(tensor.dtype);
  if (shard) tensor.data = (char *)tensor.data + CUT * bytes;
  tensor.shape[axis] = shard ? KEYS - CUT : CUT;
  return tensor;
}

static void narrow_to(igh_attention *run, int shard, const ig_attention_grads *whole) {
  ig_attention *a = &run->attention;
  a->k = keys_of(a->k, 1, shard);
  a->v = keys_of(a->v, 1, shard);
  a->bias = keys_of(a->bias, 3, shard);
  a->k_start = shard ? CUT : 0;
  run->grads.dk = keys_of(whole->dk, 1, shard);
  run->grads.dv = keys_of(whole->dv, 1, shard);
}

static uint32_t take_faults(igh_attention *run) {
  igt_wait(run);
  cr_assert(igh_tensor_download(&run->faults));
  const uint32_t faults = (uint32_t)igh_tensor_get(&run->faults, 0);
  igh_tensor_set(&run->faults, 0, 0);
  igh_tensor_upload(&run->faults);
  return faults;
}

typedef struct {
  igh_attention *whole; /* holds the merged results */
  uint32_t merge_faults, backward_faults;
} sharded;

static sharded run_in_shards(igh_attention_case c) {
  c.options.align = IG_ALIGN_TOP_LEFT;
  c.has_ones = c.operands[IGH_O].wide = c.operands[IGH_DQ].wide = true;
  igh_attention *runs[SHARDS] = {igh_attention_new(igt_backend(), &c),
                                 igh_attention_new(igt_backend(), &c)};
  sharded result = {runs[0]};
  const ig_attention whole = runs[0]->attention;
  const ig_attention_grads grads = runs[0]->grads;
  for (int shard = 0; shard < SHARDS; shard++) {
    narrow_to(runs[shard], shard, &grads);
    igt_call(runs[shard], IGH_FORWARD);
  }
  ig_attention *other = &runs[1]->attention;
  const ig_merge merge = {sizeof merge, whole.o,   whole.lse,     other->o,       other->lse,
                          whole.o,      whole.lse, whole.lse_low, other->lse_low, whole.lse_low};
  cr_assert_eq(ig_attention_merge(&runs[0]->context, &merge), IG_OK, "%s", ig_last_error());
  result.merge_faults = take_faults(runs[0]);
  other->o = whole.o;
  other->lse = whole.lse;
  other->lse_low = whole.lse_low;
  for (int shard = 0; shard < SHARDS; shard++) {
    igt_call(runs[shard], IGH_BACKWARD);
    result.backward_faults |= take_faults(runs[shard]);
  }
  for (int shard = 0; shard < SHARDS; shard++) igt_collect(runs[shard]);
  igh_tensor *dq = &runs[0]->tensors[IGH_DQ];
  for (int64_t i = 0; i < dq->count; i++) {
    igh_tensor_set(dq, i, igh_tensor_get(dq, i) + igh_tensor_get(&runs[1]->tensors[IGH_DQ], i));
  }
  runs[0]->attention = whole;
  runs[0]->grads = grads;
  igh_attention_free(runs[1]);
  return result;
}

static void expect_right(igh_attention_case c) {
  const sharded result = run_in_shards(c);
  cr_expect_eq(result.merge_faults | result.backward_faults, 0);
  igt_expect_accurate(result.whole);
  igh_attention_free(result.whole);
}

static igh_attention_case with_masked_rows(const igt_variant *variant, double value) {
  igh_attention_case c = igt_case(variant, QUERIES, KEYS);
  c.operands[IGH_BIAS] = (igh_operand_case){true, true, .hidden_rows = 0.3, .mask_value = value};
  return c;
}

IGT_TEST(shards_with_lse_low_are_right_under_finite_masks_and_huge_logits) {
  static const double values[] = {-FLT_MAX, -1e9, -1e4};
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    for (size_t i = 0; i < IGT_COUNT(values); i++) {
      igh_attention_case c = with_masked_rows(variant, values[i]);
      c.operands[IGH_LSE_LOW].present = true;
      expect_right(c);
    }
    IGT_EACH_TIER(tier) {
      if (tier == IG_TIER_sparse) continue; /* its blocks would have to be cut too */
      igh_attention_case c = igt_in_tier(igt_case(variant, QUERIES, KEYS), tier);
      c.operands[IGH_LSE_LOW].present = true;
      c.operands[IGH_Q].spread = c.operands[IGH_K].mean = 3000;
      expect_right(c);
    }
  }
}

IGT_TEST(shards_without_lse_low_are_right_or_set_a_fault) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    expect_right(with_masked_rows(variant, -500));
    /* One shard has all of each row's weight. */
    igh_attention_case c = igt_case(variant, QUERIES, KEYS);
    c.operands[IGH_Q].spread = c.operands[IGH_K].spread = 1e4;
    expect_right(c);

    sharded result = run_in_shards(with_masked_rows(variant, -FLT_MAX));
    cr_expect_eq(result.merge_faults, IG_FAULT_LARGE_LSE);
    igh_attention_free(result.whole);
    /* Here the backward too can tell that it has only a part of the row. */
    result = run_in_shards(with_masked_rows(variant, -1e4));
    cr_expect_eq(result.merge_faults, IG_FAULT_LARGE_LSE);
    cr_expect_eq(result.backward_faults, IG_FAULT_LARGE_LSE);
    igh_attention_free(result.whole);
    /* It then keeps the given LSE, whose last place is 1/32, and does not take its own. */
    result = run_in_shards(with_masked_rows(variant, -5e5));
    cr_expect_eq(result.backward_faults, IG_FAULT_LARGE_LSE);
    double sum = 0;
    for (int j = 0; j < KEYS; j++) sum += igh_tensor_get(&result.whole->tensors[IGH_DV], j * c.dim);
    cr_expect_float_eq(sum, QUERIES, QUERIES / 64.0);
    igh_attention_free(result.whole);
  }
}
