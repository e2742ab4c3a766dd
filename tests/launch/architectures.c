/* What the build makes of an architecture list. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/script/script.h"

static outcome resolve(const char *wanted, const char *toolkit, const char *gpus) {
  return run("'" IGT_CMAKE
             "' '-DWANTED=%s' -DTOOLKIT=%s '-DCMAKE_CUDA_ARCHITECTURES_NATIVE=%s' "
             "-P '" IGT_RESOLVE "' >out 2>&1; status=$?; tr -s ' \\n' ' ' <out; exit $status",
             wanted, toolkit, gpus);
}

static void expect_list(outcome result, const char *list) {
  result.text[strcspn(result.text, " ")] = '\0';
  cr_expect_eq(result.status, 0, "no list, where %s is expected", list);
  cr_expect_str_eq(result.text, list);
}

static void expect_error(outcome result, const char *reason) {
  cr_expect(result.status != 0 && strstr(result.text, reason), "wanted '%s' in: %s", reason,
            result.text);
}

Test(architectures, a_release_has_machine_code_for_each_gpu_that_the_toolkit_knows) {
  expect_list(resolve("release", "12.4.131", ""), "80;89-real;90-real");
  expect_list(resolve("release", "12.6.85", ""), "80;89-real;90-real");
  expect_list(resolve("release", "12.8.61", ""), "80;89-real;90-real;100-real;120-real");
  expect_list(resolve("release", "13.0.88", ""), "80;89-real;90-real;100-real;120-real");
}

Test(architectures, hopper_is_never_left_to_ptx) {
  static const char *const lists[][2] = {{"80", "80;90-real"},
                                         {"80;86", "80;86;90-real"},
                                         {"80-virtual", "80-virtual;90-real"},
                                         {"80-real;89;120", "80-real;89;120;90-real"},
                                         {"90-virtual", "90-virtual;90-real"}};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
    expect_list(resolve(lists[i][0], "13.0", ""), lists[i][1]);
  }
}

Test(architectures, other_lists_stay_as_they_are) {
  static const char *const lists[] = {"80;90-real", "90",  "80;90a",     "89-real",
                                      "120",        "OFF", "80-real;100"};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
    expect_list(resolve(lists[i], "13.0", ""), lists[i]);
  }
  expect_list(resolve("native", "13.0", "89-real"), "89-real");
}

Test(architectures, a_list_that_cannot_be_built_is_named) {
  expect_error(resolve("75", "13.0", ""), "has 75, and the kernels need sm_80");
  expect_error(resolve("80;70-virtual", "12.4", ""), "has 70-virtual, and the kernels need sm_80");
  expect_error(resolve("native", "13.0", "75-real;90-real"), "has 75-real, and the kernels need");
  expect_error(resolve("native", "13.0", "No CUDA devices found.-real"), "CUDA finds no GPU");
  expect_error(resolve("all", "13.0", ""), "has 'all'. Give release, native, or a list");
  expect_error(resolve("sm_90", "13.0", ""), "has 'sm_90'");
  expect_error(resolve("", "13.0", ""), "list is empty");
  expect_error(resolve("release", "12.3.107", ""), "needs CUDA 12.4 or later");
}
