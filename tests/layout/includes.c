/* The check of the dependency rule, on a small tree with the real table. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/script/script.h"

static outcome check(const char *file, const char *include) {
  return run("rm -rf tree && mkdir -p tree && cd tree && cp -r '" IGT_ROOT
             "/docs' . && "
             "for f in %s core/base/a.h core/portable/a.h fuzz/harness/a.h fuzz/sim/a.h "
             "fwd/common/a.h bwd/ograd_dot_o/plan.h bwd/ograd_dot_o/a.h support/a.h; do "
             "mkdir -p \"$(dirname \"$f\")\" && touch \"$f\"; done && echo '#include %s' >%s && "
             "python3 '" IGT_ROOT "/scripts/check_includes.py' %s",
             file, include, file, file);
}

Test(layout, a_folder_may_use_what_its_row_leads_to) {
  static const char *const uses[][2] = {{"fwd/portable/x.c", "\"core/base/a.h\""},
                                        {"bwd/sm90/x.c", "\"bwd/ograd_dot_o/plan.h\""},
                                        {"drivers/train/x.c", "\"support/a.h\""},
                                        {"core/base/x.c", "<stdio.h>"},
                                        {"tests/api/x.c", "\"fuzz/sim/a.h\""}};
  for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) {
    const outcome result = check(uses[i][0], uses[i][1]);
    cr_expect_eq(result.status, 0, "%s", result.text);
  }
}

Test(layout, any_other_include_is_a_finding) {
  static const char *const uses[][2] = {{"drivers/train/x.c", "\"fuzz/harness/a.h\""},
                                        {"drivers/train/x.c", "\"../../core/base/a.h\""},
                                        {"core/device/x.cuh", "\"fuzz/sim/a.h\""},
                                        {"core/sm90_wide/x.cuh", "<core/portable/a.h>"},
                                        {"bwd/sm90/x.c", "\"fwd/common/a.h\""},
                                        {"bwd/sm90/x.c", "\"bwd/ograd_dot_o/a.h\""},
                                        {"bwd/sm90/x.c", "\"core/portable/a.h\""}};
  for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) {
    const outcome result = check(uses[i][0], uses[i][1]);
    cr_expect(result.status == 1 && strstr(result.text, "may not use"), "%s with %s: %s",
              uses[i][0], uses[i][1], result.text);
  }
  const outcome stray = check("core/x.c", "<stdio.h>");
  cr_expect(stray.status == 1 && strstr(stray.text, "no row"), "%s", stray.text);
}
