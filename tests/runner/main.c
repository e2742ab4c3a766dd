/* The main of every suite. Criterion's own succeeds when no test has run. */
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <criterion/stats.h>
#include <stdio.h>
#include <stdlib.h>

static size_t passed;

ReportHook(POST_ALL)(struct criterion_global_stats *stats) { passed = stats->tests_passed; }

/* Criterion finds main by its name, to start its workers. */
__attribute__((visibility("default"))) int main(int argc, char *argv[]) {
  struct criterion_test_set *tests = criterion_initialize();
  bool succeeded = true;
  if (criterion_handle_args(argc, argv, true)) {
    succeeded = criterion_run_all_tests(tests);
    if (succeeded && !passed) {
      (void)fputs("no test ran: each was skipped or filtered out\n", stderr);
      succeeded = false;
    }
  }
  criterion_finalize(tests);
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
