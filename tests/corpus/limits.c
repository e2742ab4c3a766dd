/* Where a fuzzer that starts from a corpus stops. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "tests/script/script.h"

enum { FILES = 100 }; /* they take several seconds */

static outcome fuzz(const char *limit) {
  if (!IGT_HAS_LIBFUZZER) cr_skip_test("needs the fuzz preset");
  const outcome result =
      run("mkdir corpus && find '" IGT_CORPORA
          "/rows' -type f | sort | head -n %d |"
          "  xargs -d '\\n' cp -t corpus &&"
          "\"$PROGRAMS/fuzz_rows\" -seed=1 -verbosity=0 -print_funcs=0 %s corpus",
          FILES, limit);
  cr_assert_eq(result.status, 0, "%s", result.text);
  return result;
}

/* libFuzzer also tries the empty input. */
Test(limits, a_corpus_that_outlasts_the_seconds_is_followed_by_new_inputs) {
  const outcome result = fuzz("--seconds=1");
  const char *counts = after(&result, "rows on the ");
  cr_expect_gt(strtol(strchr(counts, ':') + 1, NULL, 10), FILES + 1, "%s", result.text);
}

Test(limits, a_count_is_reached_within_the_corpus) {
  const outcome result = fuzz("--launches=3");
  cr_expect_eq(number_after(&result, " inputs, "), 3, "%s", result.text);
}
