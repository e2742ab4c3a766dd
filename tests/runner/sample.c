/* A suite for runner.c to run. */
#include <stdio.h>

#include "tests/attention/variants.h"

static void skip(void) { cr_skip_test("on purpose"); }

Test(skips, in_its_body) { skip(); }
Test(skips, before_its_body, .init = skip) { cr_assert_fail("it was skipped"); }
Test(fails, always) { cr_assert_fail("on purpose"); }

IGT_TEST(walks_no_row) { cr_expect_eq(igt_backend(), IG_CPU); }

static void print_rows(void) {
  IGT_EACH_VARIANT(variant) { printf("[%s]", variant->name); }
  cr_assert_eq(fflush(stdout), 0);
}

/* The names of these two differ by one in one letter. */
IGT_TEST(walk_a) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F32));
  print_rows();
}

IGT_TEST(walk_b) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F32));
  print_rows();
}

IGT_TEST(states_no_walk) { print_rows(); }
