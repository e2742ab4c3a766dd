/* Top-k attention against dense attention over gathered keys, and a dv that is a view of dk. */
#include <string.h>

#include "tests/reference/trial.h"

SUITE(top_k);

static const sizes usual = {
    .batch = 2, .seq_q = 19, .seq_k = 23, .heads_q = 6, .heads_k = 2, .dim = 5, .dim_v = 3};
enum { SLOTS = 9, GROUP = 3 };

/* Its ids repeat, and some are negative. Query 1 has none. */
static trial top_k_trial(ig_mask mask) {
  trial t = new_trial(usual);
  const ig_tensor like = ig_tensor4(NULL, IG_F64, usual.batch, usual.seq_q, usual.heads_k, SLOTS);
  t.args.key_weights = blank(like);
  t.args.key_ids = blank(ig_tensor4(NULL, IG_I32, usual.batch, usual.seq_q, usual.heads_k, SLOTS));
  igh_random random = {5};
  for (int64_t at = 0; at < size_of(like); at++) {
    const int64_t id = igh_random_between(&random, -3, usual.seq_k - 1);
    set(t.args.key_ids, at, at / SLOTS / usual.heads_k == 1 ? -1 : (double)id);
  }
  t.args.mask = mask;
  if (mask == IG_MASK_WINDOW) t.args.window_left = 6, t.args.sink_tokens = 2;
  t.args.softcap = 3;
  t.args.scale = -0.7;
  t.args.sink = noise(ig_tensor1(NULL, IG_F64, usual.heads_q));
  t.grads.d_sink = blank(t.args.sink);
  t.grads.d_lse = noise(t.args.lse);
  return t;
}

static bool shows(ig_mask mask, int64_t i, int64_t j) {
  const int64_t diagonal = i + usual.seq_k - usual.seq_q;
  if (j < 0 || (mask != IG_MASK_NONE && j > diagonal)) return false;
  return mask != IG_MASK_WINDOW || j >= diagonal - 6 || j < 2;
}

/* One query's heads of one group, and the visible slots and rows of k that it names. */
typedef struct {
  int64_t row; /* of key_ids */
  int64_t count, slots[SLOTS], keys[SLOTS];
} choice;

static choice choice_of(const trial *t, int64_t row) {
  const int64_t token = row / usual.heads_k;
  choice chosen = {row};
  for (int64_t slot = 0; slot < SLOTS; slot++) {
    const int64_t j = (int64_t)get(t->args.key_ids, row * SLOTS + slot);
    if (!shows(t->args.mask, token % usual.seq_q, j)) continue;
    chosen.slots[chosen.count] = slot;
    chosen.keys[chosen.count++] =
        (token / usual.seq_q * usual.seq_k + j) * usual.heads_k + row % usual.heads_k;
  }
  return chosen;
}

static int64_t statistic_of(const choice *chosen, int64_t member) {
  const int64_t token = chosen->row / usual.heads_k;
  const int64_t head = chosen->row % usual.heads_k * GROUP + member;
  return (token / usual.seq_q * usual.heads_q + head) * usual.seq_q + token % usual.seq_q;
}

static void add(ig_tensor to, int64_t to_first, ig_tensor from, int64_t from_first, int64_t count) {
  for (int64_t x = 0; x < count; x++) {
    set(to, to_first + x, get(to, to_first + x) + get(from, from_first + x));
  }
}

static ig_tensor rows_of(ig_tensor like, ig_tensor from, const int64_t *rows, int64_t count) {
  const ig_tensor gathered = filled(like, 0);
  for (int64_t r = 0; r < count; r++) {
    const int64_t width = size_of(like) / count;
    add(gathered, r * width, from, rows[r] * width, width);
  }
  return gathered;
}

/* A dense call for one choice, without a mask, on copies of the keys. */
static trial gathered_trial(const trial *t, const choice *chosen) {
  trial one = new_trial((sizes){1, 1, chosen->count, GROUP, 1, usual.dim, usual.dim_v});
  const int64_t kv_head = chosen->row % usual.heads_k;
  const int64_t statistics[GROUP] = {statistic_of(chosen, 0), statistic_of(chosen, 1),
                                     statistic_of(chosen, 2)};
  one.args.q = rows_of(one.args.q, t->args.q, &chosen->row, 1);
  one.args.k = rows_of(one.args.k, t->args.k, chosen->keys, chosen->count);
  one.args.v = rows_of(one.args.v, t->args.v, chosen->keys, chosen->count);
  one.args.sink = rows_of(ig_tensor1(NULL, IG_F64, GROUP), t->args.sink, &kv_head, 1);
  one.args.softcap = t->args.softcap;
  one.args.scale = t->args.scale;
  one.grads.d_o = rows_of(one.grads.d_o, t->grads.d_o, &chosen->row, 1);
  one.grads.d_lse = rows_of(one.args.lse, t->grads.d_lse, statistics, GROUP);
  one.grads.d_sink = blank(one.args.sink);
  return one;
}

static void add_choice(const trial *t, const choice *chosen, const trial *sum) {
  trial one = gathered_trial(t, chosen);
  both_passes(&one);
  add(sum->args.o, chosen->row * GROUP * usual.dim_v, one.args.o, 0, GROUP * usual.dim_v);
  add(sum->grads.dq, chosen->row * GROUP * usual.dim, one.grads.dq, 0, GROUP * usual.dim);
  add(sum->grads.d_sink, chosen->row % usual.heads_k * GROUP, one.grads.d_sink, 0, GROUP);
  for (int64_t member = 0; member < GROUP; member++) {
    add(sum->args.lse, statistic_of(chosen, member), one.args.lse, member, 1);
    add(sum->args.max_logit, statistic_of(chosen, member), one.args.max_logit, member, 1);
  }
  for (int64_t r = 0; r < chosen->count; r++) {
    add(sum->grads.dk, chosen->keys[r] * usual.dim, one.grads.dk, r * usual.dim, usual.dim);
    add(sum->grads.dv, chosen->keys[r] * usual.dim_v, one.grads.dv, r * usual.dim_v, usual.dim_v);
  }
  /* With dO = 1, a key's dV is its P, summed over the heads. */
  one.grads.d_o = filled(one.grads.d_o, 1);
  backward(&one);
  for (int64_t r = 0; r < chosen->count; r++) {
    add(sum->args.key_weights, chosen->row * SLOTS + chosen->slots[r], one.grads.dv,
        r * usual.dim_v, 1);
  }
}

Test(top_k, every_output_is_that_of_dense_attention_over_the_gathered_keys) {
  for (ig_mask mask = IG_MASK_NONE; mask <= IG_MASK_WINDOW; mask++) {
    trial t = top_k_trial(mask);
    cr_assert_eq(both_passes(&t), 0);
    trial sum = t;
    for (int i = 0; i < OUTPUTS; i++) *output_of(&sum, i) = filled(*output_of(&t, i), 0);
    sum.args.key_weights = filled(t.args.key_weights, 0);
    for (int64_t row = 0; row < size_of(t.args.key_ids) / SLOTS; row++) {
      const choice chosen = choice_of(&t, row);
      add_choice(&t, &chosen, &sum);
    }
    for (int i = 0; i < OUTPUTS; i++) expect_near(*output_of(&t, i), *output_of(&sum, i));
    expect_near(t.args.key_weights, sum.args.key_weights);
  }
}

static ig_tensor first_columns(ig_tensor whole, int64_t count) {
  whole.shape[3] = count;
  return whole;
}

static trial with_views(trial t) {
  t.args.v = first_columns(t.args.k, usual.dim_v);
  t.grads.dv = first_columns(t.grads.dk, usual.dim_v);
  return t;
}

/* dot(dO, O) + dot(d_lse, LSE), whose gradients the backward claims to give. */
static double loss(const trial *t) {
  forward(t);
  double sum = 0;
  for (int64_t i = 0; i < size_of(t->args.o); i++) sum += get(t->grads.d_o, i) * get(t->args.o, i);
  for (int64_t i = 0; i < size_of(t->args.lse); i++)
    sum += get(t->grads.d_lse, i) * get(t->args.lse, i);
  return sum;
}

static void check_slopes(const trial *t, ig_tensor input, ig_tensor gradient) {
  const double step = 1e-5;
  for (int64_t i = 0; i < size_of(input); i += 1 + size_of(input) / 60) {
    const double origin = get(input, i);
    double slope = 0;
    for (int sign = -1; sign <= 1; sign += 2) {
      set(input, i, origin + sign * step);
      slope += sign * loss(t) / (2 * step);
    }
    set(input, i, origin);
    cr_assert(fabs(get(gradient, i) - slope) <= 1e-7 * (1 + fabs(slope)),
              "element %ld: %.12g, but the slope is %.12g", i, get(gradient, i), slope);
  }
}

Test(top_k, gradients_match_finite_differences_also_where_v_is_in_k) {
  trial t = top_k_trial(IG_MASK_CAUSAL);
  both_passes(&t);
  check_slopes(&t, t.args.q, t.grads.dq);
  check_slopes(&t, t.args.k, t.grads.dk);
  check_slopes(&t, t.args.v, t.grads.dv);
  check_slopes(&t, t.args.sink, t.grads.d_sink);
  t = with_views(t);
  both_passes(&t);
  check_slopes(&t, t.args.k, t.grads.dk);
  t.args.key_ids = t.args.key_weights = (ig_tensor){0};
  both_passes(&t);
  check_slopes(&t, t.args.k, t.grads.dk);
}

Test(top_k, a_summed_dv_accumulates_with_one_rounding) {
  trial exact = with_views(top_k_trial(IG_MASK_NONE));
  both_passes(&exact);
  trial added = exact;
  added.grads.accumulate = true;
  added.grads.dk.dtype = IG_F32;
  added.grads.dk = filled(added.grads.dk, 3);
  added = with_views(added);
  backward(&added);
  for (int64_t i = 0; i < size_of(exact.grads.dk); i++) {
    cr_assert_eq(get(added.grads.dk, i), (float)(3 + get(exact.grads.dk, i)), "element %ld", i);
  }
}

Test(top_k, a_bad_id_is_a_fault_and_an_empty_slot) {
  trial t = top_k_trial(IG_MASK_CAUSAL);
  set(t.args.key_ids, 0, -1);
  cr_assert_eq(both_passes(&t), 0);
  trial bad = renewed(t);
  bad.args.key_weights = blank(t.args.key_weights);
  set(t.args.key_ids, 0, (double)usual.seq_k);
  cr_expect_eq(both_passes(&bad), IG_FAULT_BAD_ID);
  cr_expect(same_outputs(bad, t) && same_bits(bad.args.key_weights, t.args.key_weights));
  bad.args.seqlens_q = INTEGERS(IG_I32, 0, usual.seq_q);
  cr_expect_eq(both_passes(&bad), 0, "the ids outside every sequence are not read");
  cr_expect_eq(get(bad.args.key_weights, 1), 0);
}

Test(top_k, naming_every_key_in_order_gives_the_bits_of_dense_attention) {
  trial dense = new_trial(usual);
  dense.args.mask = IG_MASK_CAUSAL;
  both_passes(&dense);
  trial t = renewed(dense);
  const ig_tensor ids = blank(ig_tensor1(NULL, IG_I64, usual.seq_k));
  for (int64_t j = 0; j < usual.seq_k; j++) set(ids, j, (double)j);
  t.args.key_ids =
      ig_tensor4(ids.data, IG_I64, usual.batch, usual.seq_q, usual.heads_k, usual.seq_k);
  memset(t.args.key_ids.strides, 0, 3 * sizeof(int64_t));
  both_passes(&t);
  cr_expect(same_outputs(t, dense));
}
