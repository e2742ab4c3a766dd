/* Runs the sliding-tile example, which lies one folder above this test. */
#include <criterion/criterion.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "isograd.h"

Test(examples, sliding_tile_lowers_its_loss_at_every_step) {
  char self[PATH_MAX] = {0};
  cr_assert_gt(readlink("/proc/self/exe", self, sizeof self - 1), 0);
  cr_assert_eq(chdir(dirname(self)), 0);
  // NOLINTNEXTLINE(cert-env33-c): a fixed command
  FILE *pipe = popen("../example-sliding-tile 2>&1", "r");
  cr_assert_not_null(pipe);
  char text[1024] = {0};
  cr_assert_gt(fread(text, 1, sizeof text - 1, pipe), 0);
  const int status = pclose(pipe);
  if (status != 0 && ig_preload() == IG_NO_DEVICE && strstr(text, "no GPU")) {
    cr_skip_test("IG_NO_DEVICE: needs a GPU");
  }
  cr_assert_eq(status, 0, "%s", text);
  int steps = 0;
  double last = 1e9;
  for (char *at = strstr(text, "loss "); at; at = strstr(at, "loss "), steps++) {
    const double loss = strtod(at + strlen("loss "), &at);
    cr_expect(loss > 0 && loss < last, "%s", text);
    last = loss;
  }
  cr_expect_eq(steps, 3, "%s", text);
}
