/* The backward against finite differences of the forward, and what those cannot show. */
#include "tests/reference/options.h"

SUITE(backward);

/* dot(dO, O) + dot(d_lse, LSE), whose gradients the backward claims to give. */
static double loss(const trial *t) {
  forward(t);
  double sum = 0;
  for (int64_t i = 0; i < size_of(t->args.o); i++) sum += get(t->grads.d_o, i) * get(t->args.o, i);
  for (int64_t i = 0; i < size_of(t->grads.d_lse); i++) {
    if (get(t->args.lse, i) != -INFINITY) sum += get(t->grads.d_lse, i) * get(t->args.lse, i);
  }
  return sum;
}

/* Checks the slope along each element or, to save time, along three random directions. */
static void check_slopes(const trial *t, unsigned options, const char *name, ig_tensor input,
                         ig_tensor gradient, bool each_element) {
  const double step = 1e-5;
  const int64_t size = size_of(input);
  const ig_tensor origin = copy_of(input);
  for (int64_t probe = 0; size > 0 && probe < (each_element ? size : 3); probe++) {
    const ig_tensor direction = each_element ? filled(input, 0) : noise(input);
    if (each_element) set(direction, probe, 1);
    double slope = 0;
    for (int sign = -1; sign <= 1; sign += 2) {
      for (int64_t i = 0; i < size; i++) {
        set(input, i, get(origin, i) + sign * step * get(direction, i));
      }
      slope += sign * loss(t) / (2 * step);
    }
    double claimed = 0;
    for (int64_t i = 0; i < size; i++) {
      claimed += get(gradient, i) * get(direction, i);
      set(input, i, get(origin, i));
    }
    cr_assert(fabs(claimed - slope) <= 1e-7 * (1 + fabs(slope)),
              "options %#x, %s, probe %ld: %.12g, but the slope is %.12g", options, name, probe,
              claimed, slope);
  }
}

static void check_gradients(unsigned options, bool each_element) {
  const trial t = each_element ? trial_with(options, 4, 2) : trial_with(options, 35, 9);
  cr_assert_eq(both_passes(&t), 0);
  check_slopes(&t, options, "dq", t.args.q, t.grads.dq, each_element);
  check_slopes(&t, options, "dk", t.args.k, t.grads.dk, each_element);
  check_slopes(&t, options, "dv", t.args.v, t.grads.dv, each_element);
  check_slopes(&t, options, "d_sink", t.args.sink, t.grads.d_sink, each_element);
  check_slopes(&t, options, "d_bias", t.args.bias, t.grads.d_bias, each_element);
  free_tensors();
}

Test(backward, each_option_matches_finite_differences) {
  for (int each_element = 0; each_element < 2; each_element++) {
    check_gradients(0, each_element);
    for (unsigned one = 1; one < ALL_OPTIONS; one *= 2) check_gradients(one, each_element);
  }
}

Test(backward, combined_options_match_finite_differences) {
  igh_random random = {2};
  check_gradients(ALL_OPTIONS, true);
  check_gradients(ALL_OPTIONS, false);
  for (int round = 0; round < 60; round++) check_gradients(random_options(&random), round % 3 == 0);
}

Test(backward, accumulate_adds_to_every_gradient) {
  trial fresh = trial_with(ALL_OPTIONS, 20, 3);
  both_passes(&fresh);
  trial added = renewed(fresh);
  added.grads.accumulate = true;
  for (int i = FIRST_GRADIENT; i < OUTPUTS; i++) {
    const ig_tensor wanted = *output_of(&fresh, i);
    const ig_tensor before = *output_of(&added, i) = noise(wanted);
    for (int64_t at = 0; at < size_of(wanted); at++) {
      set(wanted, at, get(wanted, at) + get(before, at));
    }
  }
  both_passes(&added);
  cr_expect(same_outputs(added, fresh));
}

Test(backward, key_shards_given_the_whole_o_and_lse_add_up) {
  const int64_t rows = 21;
  const int64_t dim = 4;
  trial whole = new_trial((sizes){1, rows, rows, 1, 1, dim, dim});
  whole.args.mask = IG_MASK_CAUSAL;
  whole.args.align = IG_ALIGN_TOP_LEFT;
  whole.args.dropout = 0.25;
  whole.args.alibi = filled(ig_tensor2(NULL, IG_F64, 1, 1), 0.1);
  both_passes(&whole);

  trial sum = whole;
  sum.grads.accumulate = true;
  sum.grads.dq = filled(whole.grads.dq, 0);
  sum.grads.dk = filled(whole.grads.dk, 0);
  sum.grads.dv = filled(whole.grads.dv, 0);
  for (int64_t start = 0; start < rows; start += rows / 3) {
    trial shard = sum;
    shard.args.k_start = start;
    ig_tensor *sliced[] = {&shard.args.k, &shard.args.v, &shard.grads.dk, &shard.grads.dv};
    for (int i = 0; i < COUNT(sliced); i++) keep_rows(sliced[i], start, rows / 3);
    backward(&shard);
  }
  expect_near(sum.grads.dq, whole.grads.dq);
  expect_near(sum.grads.dk, whole.grads.dk);
  expect_near(sum.grads.dv, whole.grads.dv);
}

Test(backward, a_row_whose_lse_is_minus_infinity_adds_to_no_gradient) {
  trial t = trial_with(SINK | BIAS | D_LSE, 4, 2);
  t.args.lse = filled(t.args.lse, -INFINITY);
  backward(&t);
  for (int i = FIRST_GRADIENT; i < OUTPUTS; i++) {
    expect_near(*output_of(&t, i), filled(*output_of(&t, i), 0));
  }
}

Test(backward, the_workspace_is_linear_in_the_lengths) {
  const int64_t rows = 1 << 24;
  const ig_tensor x = ig_tensor4(NULL, IG_F32, 1, rows, 1, 64);
  const ig_context context = {.size = sizeof context, .backend = IG_CPU};
  const ig_attention args = {.size = sizeof args,
                             .q = x,
                             .k = x,
                             .v = x,
                             .o = x,
                             .lse = ig_tensor3(NULL, IG_F32, 1, 1, rows)};
  const ig_attention_grads grads = {.size = sizeof grads, .d_o = x, .dq = x, .dk = x, .dv = x};
  size_t bytes = 0;
  cr_assert_eq(ig_attention_backward_workspace(&context, &args, &grads, &bytes), IG_OK);
  cr_expect_leq(bytes, 24 * (size_t)rows + 512);
}
