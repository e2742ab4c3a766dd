/* ./run bits, on this build's library and on altered_library.c. */
#include <criterion/criterion.h>
#include <string.h>

#include "isograd.h"
#include "tests/script/script.h"

#define REAL "\"$PROGRAMS\""
#define BITS "'" IGT_ROOT "/run' bits "

/* About half of the inputs show a given change, and a rebuilt corpus begins with other ones. So a
 * test that looks for such a change takes many. */
enum { FEW = 8, MANY = 32 };

/* The corpus is the first `inputs` of each target. The folder `altered` brings the programs too, so
 * that nothing is built whichever library is the new one. */
static outcome compare(int inputs, const char *targets, const char *old, const char *new) {
  if (ig_preload() != IG_OK) cr_skip_test("IG_CUDA has no device here");
  return run(
      "mkdir altered && ln -s \"$PROGRAMS\"/replay_* \"$PROGRAMS/tests/bits/libisograd.so\" "
      "altered;"
      "mkdir 'not one' && echo text >'not one/libisograd.so';"
      "for target in %s; do mkdir -p corpus/$target;"
      "  find '" IGT_ROOT
      "/fuzz/corpus/'$target -type f | sort | head -n %d |"
      "    xargs -d '\\n' cp -t corpus/$target;"
      "done;" BITS "%s %s --corpus corpus",
      targets, inputs, old, new);
}

static void expect(const outcome *result, int status, const char *words) {
  cr_expect(result->status == status && strstr(result->text, words),
            "wanted status %d and '%s'; status %d:\n%s", status, words, result->status,
            result->text);
}

Test(bits, a_library_has_its_own_bits) {
  const outcome result = compare(FEW, "attention canvas merge rows", REAL, REAL);
  expect(&result, 0, ": 0 changed\n");
  cr_expect_null(strstr(result.text, "not comparable"), "%s", result.text);
}

Test(bits, one_flipped_bit_is_named) {
  const outcome result = compare(MANY, "rows", REAL, "altered");
  expect(&result, 1, "changed rows/");
  expect(&result, 1, ": reference: values\n");
  expect(&result, 1, "32 inputs compared");
}

Test(bits, only_the_changed_pass_is_named) {
  const outcome result = compare(MANY, "attention", "altered", REAL);
  expect(&result, 1, "first backward: dq");
  cr_expect(!strstr(result.text, "forward") && !strstr(result.text, "reference"), "%s",
            result.text);
}

Test(bits, a_call_that_the_old_library_refuses_is_not_comparable) {
  const outcome result = compare(FEW, "canvas merge", "altered", REAL);
  expect(&result, 0, "24 calls of 8 inputs are not comparable");
}

Test(bits, a_call_that_only_the_new_library_refuses_is_a_change) {
  const outcome result = compare(FEW, "merge", REAL, "altered");
  expect(&result, 1, "merge: now refused");
}

Test(bits, an_output_that_only_the_old_library_gives_is_a_change) {
  const outcome result =
      run("printf 'a\\tcall\\to\\t1\\n' | tee old >new; printf 'b\\tcall\\tlse\\t2\\n' >>old;"
          "awk -f '" IGT_ROOT "/scripts/compare_bits.awk' old new");
  expect(&result, 1, "changed b: call: lse is missing");
}

/* The build would make the old library the new one. */
Test(bits, the_folder_that_would_be_rebuilt_is_refused) {
  const outcome result = run("mkdir -p tree/build/sim && cp -r '" IGT_ROOT "/run' '" IGT_ROOT
                             "/scripts' tree && "
                             "touch tree/build/sim/libisograd.so && IG_PRESET=sim tree/run bits "
                             "tree/build/sim --corpus '" IGT_ROOT "/fuzz/corpus'");
  expect(&result, 2, "would rebuild");
}

Test(bits, comparing_nothing_fails) {
  const outcome result = compare(FEW, "merge", "altered", REAL);
  expect(&result, 2, "nothing was compared");
}

Test(bits, a_library_that_does_not_load_is_not_taken_for_equal) {
  const outcome result = compare(FEW, "canvas", "'not one'", REAL);
  expect(&result, 2, "could not load");
}

Test(bits, bad_arguments_are_named) {
  static const char *const cases[][2] = {{"", "takes OLD"},
                                         {"a b c", "takes OLD"},
                                         {"no-such-commit", "'no-such-commit' is neither a commit"},
                                         {REAL " .", "'.' is neither a commit"},
                                         {REAL " --corpus nowhere", "--corpus takes a folder"},
                                         {REAL " --corpus .", "has none of these folders"},
                                         {REAL " --fast", "unknown option '--fast'"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    const outcome result = run(BITS "%s", cases[i][0]);
    expect(&result, 2, cases[i][1]);
  }
}
