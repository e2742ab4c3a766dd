/* A target under libFuzzer, which takes its usual flags besides those of session.h. */
#include <stdlib.h>

#include "fuzz/harness/text.h"
#include "fuzz/targets/session.h"
#include "support/memory.h"
#include "support/random.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static bool is_at_limit;

/* Puts defaults ahead of the user's flags, which then override them. */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
  enum { DEFAULTS = 4 };
  static igh_text defaults[DEFAULTS];
  static char **arguments;
  igf_session_start(IGF_TARGET, *argc, *argv);
  igh_say(&defaults[0], "-max_len=%d", IGF_DRAWN_INPUT_BYTES);
  igh_say(&defaults[1], "-timeout=%d", IGF_TIMEOUT_SECONDS);
  igh_say(&defaults[2], "-exact_artifact_path=%s", igf_session_finding_path());
  igh_say(&defaults[3], "-detect_leaks=0"); /* at exit only: it runs inputs twice */
  arguments = igh_calloc(*argc + DEFAULTS + 1, sizeof *arguments);
  arguments[0] = (*argv)[0];
  for (int i = 0; i < DEFAULTS; i++) arguments[1 + i] = defaults[i].data;
  for (int i = 1; i < *argc; i++) arguments[DEFAULTS + i] = (*argv)[i];
  *argc += DEFAULTS;
  *argv = arguments;
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!is_at_limit) is_at_limit = !igf_session_try(data, size, NULL);
  return 0;
}

/* Inputs are slow, and a GPU's kernels report no coverage. Mutation alone would stay near the
 * first inputs for minutes, so half are drawn afresh. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  /* libFuzzer takes an exit within an input for a crash, and its own stop skips the leak check. */
  if (is_at_limit) exit(EXIT_SUCCESS);
  /* It comes here only after its corpus, which alone could take all the time. */
  igf_session_start_clock();
  igh_random random = {seed};
  if (size > most / 2 && igh_random_between(&random, 0, 1)) {
    return LLVMFuzzerMutate(data, size, most);
  }
  for (size_t i = 0; i < most; i++) data[i] = (uint8_t)igh_random_bits(&random);
  return most;
}
