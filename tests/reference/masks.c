/* Which keys each query sees. */
#include <string.h>

#include "tests/reference/trial.h"

SUITE(masks);

/* `picture` has a word for each query and in it an x for each visible key. */
static void expect_picture(ig_attention options, const char *picture) {
  const int64_t keys = (int64_t)strcspn(picture, " ");
  const int64_t queries = ((int64_t)strlen(picture) + 1) / (keys + 1);
  trial t = weights_trial(queries, keys);
  options.size = sizeof options;
  options.q = t.args.q;
  options.k = t.args.k;
  options.v = t.args.v;
  options.o = t.args.o;
  options.lse = t.args.lse;
  t.args = options;
  both_passes(&t);
  for (int64_t i = 0; i < queries; i++) {
    const char *row = picture + i * (keys + 1);
    double seen = 0;
    for (int64_t j = 0; j < keys; j++) seen += row[j] == 'x';
    cr_assert(near(get(t.args.lse, i), log(seen)), "%s: lse of query %ld", picture, i);
    cr_assert(seen > 0 || get(t.grads.dq, i) == 0, "%s: dq of query %ld", picture, i);
    for (int64_t j = 0; j < keys; j++) {
      cr_assert(near(get(t.args.o, i * keys + j), row[j] == 'x' ? 1 / seen : 0),
                "%s: query %ld, key %ld", picture, i, j);
    }
  }
}

static ig_attention window(int64_t left, int64_t right) {
  return (ig_attention){.mask = IG_MASK_WINDOW, .window_left = left, .window_right = right};
}

Test(masks, causal_ends_at_the_chosen_corner) {
  ig_attention causal = {.mask = IG_MASK_CAUSAL};
  expect_picture((ig_attention){0}, "xxx xxx");
  expect_picture(causal, "xxxx. xxxxx");
  expect_picture(causal, ".. .. .. x. xx");
  causal.align = IG_ALIGN_TOP_LEFT;
  expect_picture(causal, "x.... xx...");
  expect_picture(causal, "x. xx xx xx xx");
}

Test(masks, a_window_includes_both_ends) {
  expect_picture(window(2, 0), "x..... xx.... xxx... .xxx.. ..xxx. ...xxx");
  expect_picture(window(0, 0), "..x.. ...x. ....x");
  expect_picture(window(1, 2), ".xxxx. ..xxxx ...xxx ....xx");
  expect_picture(window(-1, 1), ".. x. xx xx");
  expect_picture(window(0, -1), ".xxx ..xx ...x");
  expect_picture(window(INT64_MAX, INT64_MAX), "xxx xxx");
  expect_picture(window(INT64_MIN, INT64_MIN), "xxx xxx");
}

Test(masks, sink_tokens_escape_only_the_left_edge) {
  ig_attention options = window(0, 0);
  options.sink_tokens = 2;
  expect_picture(options, "x.... xx... xxx.. xx.x. xx..x");
  options.sink_tokens = INT64_MAX;
  expect_picture(options, "x.. xx. xxx");
}

Test(masks, starts_place_a_call_in_a_larger_problem) {
  ig_attention options = window(1, 0);
  options.align = IG_ALIGN_TOP_LEFT;
  options.q_start = 5;
  options.k_start = 2;
  expect_picture(options, "..xx.. ...xx.");
  options.sink_tokens = 3;
  expect_picture(options, "x.xx.. x..xx.");
  options.k_start = 6;
  expect_picture(options, "... x.. xx.");
}

Test(masks, a_block_mask_holds_on_top_of_causal) {
  ig_attention options = {
      .block_mask = listed(ig_tensor4(NULL, IG_U8, 1, 1, 2, 3), DOUBLES(255, 0, 1, 0, 7, 1)),
      .block_q = 3,
      .block_k = 2};
  expect_picture(options, "xx..x xx..x xx..x ..xxx ..xxx");
  options.mask = IG_MASK_CAUSAL;
  expect_picture(options, "x.... xx... xx... ..xx. ..xxx");
}

Test(masks, key_ranges_show_a_key_to_one_run_of_queries_or_two) {
  ig_attention options = {.key_ranges = listed(ig_tensor4(NULL, IG_I32, 1, 1, 4, 2),
                                               DOUBLES(INT32_MIN, 1, 3, 1, 2, INT32_MAX, 2, 3))};
  expect_picture(options, "x... .... ..xx ..x.");
  options.mask = IG_MASK_CAUSAL;
  expect_picture(options, "x... .... ..x. ..x.");
  options.align = IG_ALIGN_TOP_LEFT;
  options.q_start = 1;
  expect_picture(options, "x... .... ..xx ..x.");
  const ig_tensor two =
      listed(ig_tensor4(NULL, IG_I32, 1, 1, 2, 4), DOUBLES(3, 4, 0, 1, 0, 2, 1, 3));
  expect_picture((ig_attention){.key_ranges = two}, "xx .x .x x.");
}

Test(masks, a_bias_of_minus_infinity_hides_a_key) {
  const double off = -INFINITY;
  const ig_tensor like = ig_tensor4(NULL, IG_F64, 1, 1, 3, 2);
  expect_picture((ig_attention){.bias = listed(like, DOUBLES(off, 0, off, off, 0, 0))}, ".x .. xx");
}

/* Longer than the reference's tiles, where it skips hidden rows unseen. A bias skips nothing. */
Test(masks, a_window_equals_the_bias_that_draws_it) {
  igh_random random = {3};
  for (int round = 0; round < 100; round++) {
    const int64_t queries = igh_random_between(&random, 1, 60);
    const int64_t keys = igh_random_between(&random, 1, 60);
    const int64_t left = igh_random_between(&random, 0, 20);
    const int64_t right = igh_random_between(&random, 0, 20);
    const int64_t sink_tokens = round % 2 ? igh_random_between(&random, 0, 20) : 0;
    trial biased = new_trial((sizes){1, queries, keys, 1, 1, 2, 2});
    trial masked = renewed(biased);
    masked.args.mask = IG_MASK_WINDOW;
    masked.args.window_left = left;
    masked.args.window_right = right;
    masked.args.sink_tokens = sink_tokens;
    biased.args.bias = filled(ig_tensor4(NULL, IG_F64, 1, 1, queries, keys), -INFINITY);
    for (int64_t i = 0; i < queries; i++) {
      const int64_t diagonal = keys - queries + i;
      for (int64_t j = 0; j < keys && j <= diagonal + right; j++) {
        if (j < sink_tokens || j >= diagonal - left) set(biased.args.bias, i * keys + j, 0);
      }
    }
    both_passes(&masked);
    both_passes(&biased);
    cr_assert(same_outputs(masked, biased), "round %d", round);
  }
}
