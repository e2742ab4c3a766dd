/* Logits that jump from one key tile to the next, so that a row's shift proves too low. */
#include "tests/attention/values.h"

enum { QUERIES = 70, KEYS = 3 * IGT_KEY_TILE + 5, JUMPING_EVERY = 5 };

/* Column 0 carries the jumps, which only some rows see. The last keys have the largest logits. */
static igh_attention *run_with_jump(igh_attention_case c, double jump) {
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  igh_tensor *q = &run->tensors[IGH_Q];
  igh_tensor *k = &run->tensors[IGH_K];
  for (int64_t i = 0; i < QUERIES; i++) {
    igh_tensor_set(q, i * c.dim, i % JUMPING_EVERY == 0 ? jump / c.options.scale : 0);
  }
  const int64_t last_tile = KEYS / IGT_KEY_TILE;
  for (int64_t j = 0; j < KEYS; j++) {
    const int64_t tile = j / IGT_KEY_TILE;
    igh_tensor_set(k, j * c.dim, (double)(tile - last_tile));
  }
  igh_tensor_upload(q);
  igh_tensor_upload(k);
  igt_finish(run);
  return run;
}

static void expect_other_rows_alike(const igh_attention *run, const igh_attention *calm) {
  const int64_t dim = run->c.dim;
  for (int64_t i = 0; i < QUERIES; i++) {
    if (i % JUMPING_EVERY == 0) continue;
    igt_expect_values(run, IGH_LSE, i, 1, igh_tensor_get(&calm->tensors[IGH_LSE], i), 0);
    for (int64_t at = i * dim; at < (i + 1) * dim; at++) {
      igt_expect_values(run, IGH_O, at, 1, igh_tensor_get(&calm->tensors[IGH_O], at), 0);
    }
  }
}

/* A jump of 5 soon moves a shift in f16, 12 does in bf16 too, and 100 is past f32's range. */
static void check_jumps(igh_attention_case c) {
  static const double jumps[] = {5, 12, 100};
  c.forward_only = true;
  igh_attention *calm = run_with_jump(c, 0);
  for (size_t i = 0; i < IGT_COUNT(jumps); i++) {
    igh_attention *run = run_with_jump(c, jumps[i]);
    igt_expect_accurate(run);
    expect_other_rows_alike(run, calm);
    igh_attention_free(run);
  }
  igh_attention_free(calm);
}

IGT_TEST(a_row_whose_logits_jump_is_right_and_changes_no_other) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, QUERIES, KEYS);
    c.options.scale = 0.125;
    IGT_EACH_TIER(tier) { check_jumps(igt_in_tier(c, tier)); }
    c.options.softcap = 400;
    check_jumps(c);
    c.options.softcap = 0;
    c.options.scale = -0.125;
    c.options.mask = IG_MASK_WINDOW;
    c.options.window_left = KEYS - QUERIES;
    check_jumps(c);
  }
}
