/* A call that cannot be served ends the program, with a line that names the cause. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/llmc/support.h"

/* Each of these calls is refused before anything reads its pointers. */
static float unread[3][1 << 12];
static const igt_shim *const shim = &igt_shim_BF16;

static void uneven_heads(void) { shim->forward(unread[0], NULL, unread[1], 1, 1, 5, 64, NULL); }
static void no_heads(void) { shim->forward(unread[0], NULL, unread[1], 1, 1, 0, 64, NULL); }
static void wide_heads(void) { shim->forward(unread[0], NULL, unread[1], 1, 1, 1, 520, NULL); }
static void no_stats(void) {
  shim->backward(unread[0], unread[1], unread[2], unread[1], NULL, 1, 1, 1, 64, NULL);
}

static void encode(const int *tokens, int B, int T) {
  shim->encoder_backward(unread[0], unread[1], unread[2], tokens, tokens, B, T, 8, 0, NULL);
}
static void negative_token(void) { encode((int[]){3, -1}, 1, 2); }
static void no_tokens(void) { encode(NULL, 1, 2); }
static void negative_sizes(void) { encode((int[]){3, 1}, -1, -2); }

static void expect_exit(void (*call)(void), const char *caller, const char *words) {
  FILE *errors = tmpfile();
  cr_assert_not_null(errors);
  const pid_t child = fork();
  if (child == 0) {
    dup2(fileno(errors), STDERR_FILENO);
    call();
    _exit(0);
  }
  int status = 0;
  cr_assert_eq(waitpid(child, &status, 0), child);
  char line[1024] = "";
  rewind(errors);
  cr_expect_not_null(fgets(line, sizeof line, errors));
  cr_expect(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE, "status %d", status);
  cr_expect(strstr(line, caller) && strstr(line, words), "want '%s' in: %s", words, line);
  (void)fclose(errors);
}

Test(llmc_failures, attention_names_the_cause) {
  const char *forward = "isograd: attention_forward_cudnn: ";
  expect_exit(uneven_heads, forward, "C is 64 and NH is 5");
  expect_exit(no_heads, forward, "C is 64 and NH is 0");
  expect_exit(wide_heads, forward, "520");
  expect_exit(no_stats, "isograd: attention_backward_cudnn: ", "stats is null");
}

Test(llmc_failures, the_encoder_names_the_cause) {
  const char *encoder = "isograd: isograd_encoder_backward: ";
  expect_exit(negative_token, encoder, "inputs_cpu[1] is -1");
  expect_exit(no_tokens, encoder, "inputs_cpu is null");
  expect_exit(negative_sizes, encoder, "B is -1 and T is -2");
}
