/* A run in which no test runs fails, and a test walks the rows that it states. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/script/script.h"

/* Criterion would take a program that inherits BXFI_MAP for one of its workers. */
#define PRELUDE "unset BXFI_MAP IG_TEST_VARIANT; export IG_TEST_BACKEND=cpu;"

static outcome run_sample(const char *environment, const char *filter) {
  return run(PRELUDE "%s \"$PROGRAMS/tests/sample_suite\" --filter '%s'", environment, filter);
}

static void expect_outcome(outcome result, int status, const char *text) {
  cr_expect(result.status == status && strstr(result.text, text),
            "wanted status %d and '%s'; status %d:\n%s", status, text, result.status, result.text);
}

Test(suite, fails_if_no_test_runs) {
  expect_outcome(run_sample("", "skips/*"), 1, "no test ran");
  expect_outcome(run_sample("", "misspelt/*"), 1, "no test ran");
  expect_outcome(run_sample("", "fails/*"), 1, "Failing: 1");
  expect_outcome(run_sample("", "@(skips/*|sm90/walks_no_row)"), 0, "Passing: 1");
  expect_outcome(run(PRELUDE "\"$PROGRAMS/tests/sample_suite\" --list"), 0, "walk_a");
}

Test(suite, fails_if_the_variant_selects_no_row) {
  expect_outcome(run_sample("IG_TEST_VARIANT='f16 d65'", "*/walks_no_row"), 1, "names no row");
  expect_outcome(run_sample("IG_TEST_VARIANT='f32 d64'", "sm90/walk_a"), 1, "has no variant");
  expect_outcome(run_sample("IG_TEST_VARIANT='f32 d128'", "portable/walk_a"), 0,
                 "[portable f32 d128]");
}

Test(walk, follows_what_a_test_states_and_not_its_name) {
  static const char *const walks[][2] = {
      {"sm90/walk_a", "[sm90 bf16 d128][sm90 f16 d64]"},
      {"sm90/walk_b", "[sm90 bf16 d128][sm90 f16 d64]"},
      {"portable/walk_a", "[portable bf16 d128][portable f32 d64]"},
      {"portable/walk_b", "[portable bf16 d128][portable f32 d64]"}};
  for (int i = 0; i < 4; i++) expect_outcome(run_sample("", walks[i][0]), 0, walks[i][1]);
  expect_outcome(run_sample("", "sm90/states_no_walk"), 1, "must say what it walks");
}

/* ./run test in a tree that is built already, with a suite for each filter of the sample. */
static outcome run_command(const char *filters, const char *arguments) {
  return run(PRELUDE
             "set -f; mkdir -p build/any/tests; for filter in %s; do name=${filter%%%%/*};"
             "  echo \"add_test($name [[$PROGRAMS/tests/sample_suite]] --filter $filter"
             "    [[--tap=$PWD/build/any/tests/$name.tap]])\"; done >build/any/CTestTestfile.cmake;"
             "bash -euo pipefail -c 'root=$PWD; source \"$0/install.sh\"; source \"$0/test.sh\";"
             "  choose_preset() { echo any; }; configure() { :; }; build() { :; };"
             "  command_test \"$@\"' '" IGT_SCRIPTS "' %s",
             filters, arguments);
}

Test(command, fails_if_no_test_runs) {
  expect_outcome(run_command("skips/*", ""), 1, "run: no test ran");
  expect_outcome(run_command("skips/* sm90/walks_no_row", "skips"), 1, "run: no test ran");
  expect_outcome(run_command("skips/* sm90/walks_no_row", ""), 0, "1 passed, 0 failed");
  expect_outcome(run_command("fails/* sm90/walks_no_row", ""), 1, "1 passed, 1 failed");
}
