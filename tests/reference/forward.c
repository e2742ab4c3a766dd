/* The forward against values that can be worked out on paper. */
#include "tests/reference/trial.h"

SUITE(forward);

/* One query whose scores are the given ones. */
static trial with_scores(const double *scores, int64_t count) {
  trial t = weights_trial(1, count);
  t.args.q = filled(t.args.q, 1);
  t.args.k = listed(t.args.k, scores, count);
  return t;
}

Test(forward, weights_are_the_softmax_of_the_scores) {
  const trial t = with_scores(DOUBLES(log(2), log(5), log(1)));
  forward(&t);
  expect_values(t.args.o, DOUBLES(0.25, 0.625, 0.125));
  expect_values(t.args.lse, DOUBLES(log(8)));
  expect_values(t.args.max_logit, DOUBLES(log(5)));
}

Test(forward, the_scale_is_one_over_the_root_of_dim_unless_given) {
  for (int64_t dim = 1; dim <= 512; dim += dim < 20 ? 1 : 123) {
    trial t = new_trial((sizes){1, 1, 1, 1, 1, dim, dim});
    for (int64_t d = 0; d < dim; d++) {
      set(t.args.q, d, (double)(d + 1));
      set(t.args.k, d, (double)(d + 1));
    }
    const double sum_of_squares = (double)(dim * (dim + 1) * (2 * dim + 1)) / 6;
    forward(&t);
    expect_values(t.args.lse, DOUBLES(sum_of_squares / sqrt((double)dim)));
    expect_near(t.args.o, t.args.v);
    t.args.scale = -3;
    forward(&t);
    expect_values(t.args.lse, DOUBLES(-3 * sum_of_squares));
  }
}

Test(forward, softcap_comes_after_the_scale_and_before_the_bias) {
  /* tanh(log 2) = 3/5 and tanh(log 3) = 4/5, so the capped scores are 3, 4 and -5. */
  trial t = with_scores(DOUBLES(10 * log(2), 10 * log(3), -1e9));
  t.args.scale = 0.5;
  t.args.softcap = 5;
  t.args.bias = listed(ig_tensor4(NULL, IG_F64, 1, 1, 1, 3), DOUBLES(7, 6, 15 + log(2)));
  forward(&t);
  expect_values(t.args.o, DOUBLES(0.25, 0.25, 0.5));
  expect_values(t.args.lse, DOUBLES(10 + log(4)));
  expect_values(t.args.max_logit, DOUBLES(10 + log(2)));
}

Test(forward, alibi_falls_with_the_distance_from_the_diagonal) {
  trial t = weights_trial(2, 3);
  t.args.alibi = filled(ig_tensor2(NULL, IG_F64, 1, 1), log(2));
  forward(&t);
  expect_values(t.args.o, DOUBLES(0.25, 0.5, 0.25, 1 / 7., 2 / 7., 4 / 7.));
  t.args.align = IG_ALIGN_TOP_LEFT;
  forward(&t);
  expect_values(t.args.o, DOUBLES(4 / 7., 2 / 7., 1 / 7., 0.25, 0.5, 0.25));
  t.args.q_start = 10;
  t.args.k_start = 6;
  forward(&t);
  expect_values(t.args.lse, DOUBLES(log(7 / 16.), log(7 / 32.)));
}

Test(forward, bias_alibi_and_sink_follow_their_sequence_and_head) {
  trial t = new_trial((sizes){2, 1, 1, 2, 1, 1, 1});
  t.args.q = filled(t.args.q, 0);
  t.args.align = IG_ALIGN_TOP_LEFT;
  t.args.q_start = 1;
  t.args.bias = listed(ig_tensor4(NULL, IG_F64, 2, 2, 1, 1), DOUBLES(10, 20, 30, 40));
  t.args.alibi = listed(ig_tensor2(NULL, IG_F64, 2, 2), DOUBLES(1, 2, 3, 4));
  forward(&t);
  expect_values(t.args.lse, DOUBLES(9, 18, 27, 36));
  t.args.bias.shape[1] = 1;
  t.args.alibi.shape[0] = 1;
  forward(&t);
  expect_values(t.args.lse, DOUBLES(9, 8, 29, 28));
  t.args.sink = listed(ig_tensor1(NULL, IG_F64, 2), DOUBLES(1000, 2000));
  forward(&t);
  expect_values(t.args.lse, DOUBLES(1000, 2000, 1000, 2000));
}

Test(forward, neighbouring_query_heads_share_a_kv_head) {
  trial t = new_trial((sizes){1, 1, 1, 6, 2, 1, 1});
  t.args.q = listed(t.args.q, DOUBLES(1, 2, 3, 4, 5, 6));
  t.args.k = listed(t.args.k, DOUBLES(1, 10));
  t.args.v = listed(t.args.v, DOUBLES(7, 8));
  forward(&t);
  expect_values(t.args.o, DOUBLES(7, 7, 7, 8, 8, 8));
  expect_values(t.args.lse, DOUBLES(1, 2, 3, 40, 50, 60));
}

Test(forward, a_sink_of_any_size_takes_its_share) {
  const struct {
    double sink, share_of_keys, lse;
  } cases[] = {{-INFINITY, 1, log(4)}, {log(12), 0.25, log(16)}, {100, 0, 100}, {1e30, 0, 1e30}};
  for (int i = 0; i < COUNT(cases); i++) {
    trial t = with_scores(DOUBLES(0, log(3)));
    t.args.sink = filled(ig_tensor1(NULL, IG_F64, 1), cases[i].sink);
    t.grads.d_sink = blank(t.args.sink);
    t.grads.d_o = filled(t.grads.d_o, 1);
    both_passes(&t);
    const double share = cases[i].share_of_keys;
    expect_values(t.args.o, DOUBLES(share / 4, 3 * share / 4));
    expect_values(t.args.lse, DOUBLES(cases[i].lse));
    expect_values(t.args.max_logit, DOUBLES(log(3)));
    expect_values(t.grads.d_sink, DOUBLES(-(1 - share) * share));

    t.args.seqlens_q = INTEGERS(IG_I32, 1);
    t.args.seqlens_k = INTEGERS(IG_I32, 0);
    both_passes(&t);
    expect_values(t.args.o, DOUBLES(0, 0));
    expect_values(t.args.lse, DOUBLES(cases[i].sink));
    expect_values(t.args.max_logit, DOUBLES(-INFINITY));
    expect_values(t.grads.d_sink, DOUBLES(0));
  }
}

Test(forward, huge_and_tiny_scores_do_not_overflow) {
  const double levels[] = {-1e300, -1e4, 1e4, 1e300};
  for (int i = 0; i < COUNT(levels); i++) {
    const double level = levels[i];
    const trial t = with_scores(DOUBLES(level - fabs(level), level, level));
    forward(&t);
    expect_values(t.args.o, DOUBLES(0, 0.5, 0.5));
    expect_values(t.args.lse, DOUBLES(level + log(2)));
  }
}

Test(forward, a_nan_score_is_not_lost) {
  for (int place = 0; place < 3; place++) {
    const trial t = with_scores(DOUBLES(1, 2, 3));
    set(t.args.k, place, NAN);
    set(t.args.lse, 0, 0);
    set(t.args.o, 0, 0);
    forward(&t);
    cr_expect(isnan(get(t.args.lse, 0)) && isnan(get(t.args.o, 0)), "key %d", place);
  }
}
