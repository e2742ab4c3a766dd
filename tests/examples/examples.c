/* Runs the examples, which lie one folder above this test. */
#include <criterion/criterion.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "isograd.h"

/* What a successful run prints. */
static char *output_of(const char *example) {
  char path[PATH_MAX] = {0};
  cr_assert_gt(readlink("/proc/self/exe", path, sizeof path - 1), 0);
  cr_assert_eq(chdir(dirname(path)), 0);
  cr_assert_gt(snprintf(path, sizeof path, "../example-%s 2>&1", example), 0);
  FILE *pipe = popen(path, "r");  // NOLINT(cert-env33-c): a fixed command
  cr_assert_not_null(pipe);
  static char text[1024];
  cr_assert_gt(fread(text, 1, sizeof text - 1, pipe), 0);
  const int status = pclose(pipe);
  if (status != 0 && ig_preload() == IG_NO_DEVICE && strstr(text, "no GPU")) {
    cr_skip_test("IG_NO_DEVICE: needs a GPU");
  }
  cr_assert_eq(status, 0, "%s", text);
  return text;
}

static void expect_verdict(const char *example, const char *verdict) {
  const char *text = output_of(example);
  cr_expect_not_null(strstr(text, verdict), "%s", text);
}

Test(examples, attention_matches_finite_differences) {
  expect_verdict("attention", "the gradients match");
}

Test(examples, attention_in_a_graph_matches_direct_calls) {
#ifndef IGT_REAL_GPU
  cr_skip_test("CUDA graphs need the cuda preset, and a GPU");
#endif
  expect_verdict("attention-graph", "three replays match");
}

Test(examples, the_embedding_matches_plain_loops) {
  expect_verdict("embedding", "the lookup and its gradient match");
}

Test(examples, the_moe_layer_matches_plain_loops) {
  expect_verdict("moe", "the layer and its gradients match");
}

Test(examples, a_shared_prompt_matches_a_batch_that_repeats_it) {
  expect_verdict("shared-prompt", "O is equal, and the prompt has the sum of its gradients");
}

static void expect_falling_loss(const char *example) {
  char *text = output_of(example);
  int steps = 0;
  double last = 1e9;
  for (char *at = strstr(text, "loss "); at; at = strstr(at, "loss "), steps++) {
    const double loss = strtod(at + strlen("loss "), &at);
    cr_expect(loss > 0 && loss < last, "%s", text);
    last = loss;
  }
  cr_expect_eq(steps, 3, "%s", text);
}

Test(examples, sliding_tile_lowers_its_loss_at_every_step) { expect_falling_loss("sliding-tile"); }

Test(examples, top_k_lowers_its_loss_at_every_step) { expect_falling_loss("top-k"); }

Test(examples, top_k_weights_sum_to_the_heads) { expect_verdict("top-k", "weights sum to 4.000"); }

Test(examples, a_tree_lowers_its_loss_at_every_step) { expect_falling_loss("tree"); }
