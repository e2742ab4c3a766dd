/* Runs the drivers as a user does: from a shell, in a scratch folder of their own. */
#ifndef TESTS_SCRIPT_H
#define TESTS_SCRIPT_H

typedef struct {
  int status;
  char text[1 << 14]; /* stdout and stderr */
} outcome;

/* In the script, $PROGRAMS is the build folder, `train` is isograd-train, and `ranks N PROGRAM ...`
 * starts one of the build's programs under mpirun. */
__attribute__((format(printf, 1, 2))) outcome run(const char *format, ...);

/* The output from the end of a label on. A test fails if there is no such label. */
const char *after(const outcome *result, const char *label);
double number_after(const outcome *result, const char *label);

/* Status 1, and one line that gives the reason. */
void expect_refusal(const char *script, const char *reason);

#endif
