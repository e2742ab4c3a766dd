/* Whole runs of the trainer. */
#ifndef TESTS_TRAIN_TRAINING_H
#define TESTS_TRAIN_TRAINING_H

#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "gpu.h"
#include "tests/script/script.h"

#define TINY_FLAGS " --backend cpu --layers 1 --width 16 --context 8 --batch 4 --steps 5 "
#define TINY "train" TINY_FLAGS
#define EVERY_OPTION " --heads 4 --kv-heads 2 --sinks --dropout 0.1 --documents "

/* The script must succeed, and end with the trainer's last line. */
static inline outcome run_training(const char *script) {
  const outcome result = run("%s", script);
  regex_t last_line;
  regcomp(&last_line, "\nfinal loss [0-9]+\\.[0-9]+ weights [0-9a-f]{16}\n$", REG_EXTENDED);
  cr_assert(result.status == 0 && regexec(&last_line, result.text, 0, NULL, 0) == 0,
            "%s\nstatus %d:\n%s", script, result.status, result.text);
  regfree(&last_line);
  return result;
}

/* The same sample, last loss and weights. */
static inline void expect_same_end(const char *one_script, const char *other_script) {
  const outcome one = run_training(one_script);
  const outcome other = run_training(other_script);
  cr_expect_str_eq(after(&one, "sample:"), after(&other, "sample:"), "%s\n%s\n%s\n%s", one_script,
                   one.text, other_script, other.text);
}

/* For runs of 8 steps. */
static inline void expect_close_losses(const char *one_script, const char *other_script,
                                       double tolerance) {
  const outcome one = run_training(one_script);
  const outcome other = run_training(other_script);
  for (int step = 1; step <= 8; step++) {
    char label[32];
    (void)snprintf(label, sizeof label, "step %d/8  loss ", step);
    cr_assert(fabs(number_after(&one, label) - number_after(&other, label)) < tolerance, "%s\n%s",
              one.text, other.text);
  }
}

#endif
