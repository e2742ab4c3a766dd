/* A test for each folder of fuzz/corpus: its target finds nothing in any of the inputs. */
#define _GNU_SOURCE
#include <criterion/criterion.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fuzz/targets/session.h"

static void replay(char *program, char *folder) {
  char *arguments[] = {program, folder, NULL};
  pid_t child = 0;
  int status = 0;
  cr_assert_eq(posix_spawn(&child, program, NULL, NULL, arguments, environ), 0, "%s", program);
  cr_assert_eq(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == IGF_NO_DEVICE_STATUS) {
    cr_skip_test("IG_CUDA has no device here");
  }
  cr_assert_eq(status, 0, "%s %s failed", program, folder);
}

#define REPLAY(name) \
  Test(corpus, name) { replay(IGT_BUILD "/replay_" #name, IGT_CORPORA "/" #name); }
IGT_TESTS
