#include "script.h"

#include <criterion/criterion.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void set_environment(void) {
  static const char *const settings[][2] = {
      /* The tests already run side by side, on fewer cores than they have ranks. */
      {"OMP_NUM_THREADS", "1"},
      {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
      {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
      {"OMPI_MCA_hwloc_base_binding_policy", "none"},
      {"OMPI_MCA_mpi_yield_when_idle", "1"},
      /* In a container: as root, through shared memory alone, and without ptrace. */
      {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
      {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
      {"OMPI_MCA_pml", "ob1"},
      {"OMPI_MCA_btl", "self,vader"},
      {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
      /* The output is then the program's own. */
      {"OMPI_MCA_orte_execute_quiet", "1"},
  };
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
    setenv(settings[i][0], settings[i][1], 1);
  }
  char self[PATH_MAX] = {0};
  cr_assert_gt(readlink("/proc/self/exe", self, sizeof self - 1), 0);
  setenv("PROGRAMS", dirname(dirname(self)), 1);
}

outcome run(const char *format, ...) {
  char script[2048];
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(script, sizeof script, format, arguments);
  va_end(arguments);
  cr_assert_lt(length, (int)sizeof script);
  set_environment();
  setenv("SCRIPT", script, 1);
  // NOLINTNEXTLINE(cert-env33-c): the scripts are the tests' own
  FILE *pipe = popen(
      "exec 2>&1 </dev/null; train() { \"$PROGRAMS/isograd-train\" \"$@\"; };"
      "ranks() { n=$1 program=$PROGRAMS/$2; shift 2;"
      "  TMPDIR=$scratch timeout 300 mpirun -n \"$n\" \"$program\" \"$@\"; };"
      "scratch=$(mktemp -d) && trap 'rm -r \"$scratch\"' EXIT &&"
      "cd \"$scratch\" && eval \"$SCRIPT\"",
      "r");
  cr_assert_not_null(pipe);
  outcome result = {0};
  cr_assert_lt(fread(result.text, 1, sizeof result.text - 1, pipe), sizeof result.text - 1);
  const int status = pclose(pipe);
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  return result;
}

const char *after(const outcome *result, const char *label) {
  const char *found = strstr(result->text, label);
  cr_assert_not_null(found, "no '%s' in:\n%s", label, result->text);
  return found + strlen(label);
}

double number_after(const outcome *result, const char *label) {
  return strtod(after(result, label), NULL);
}

void expect_refusal(const char *script, const char *reason) {
  const outcome result = run("%s", script);
  const char *line_end = strchr(result.text, '\n');
  cr_expect(result.status == 1 && strstr(result.text, reason) && line_end && !line_end[1],
            "%s\nwanted one line with '%s'; status %d:\n%s", script, reason, result.status,
            result.text);
}
