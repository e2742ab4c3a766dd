#include "tests/attention/support.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FULL_REPORTS = 2, SHORT_REPORTS = 10, FULL_BYTES = 1800, SHORT_BYTES = 130 };

#define ROW(...) IGT_VARIANT(__VA_ARGS__),
const igt_variant igt_variants[IGT_VARIANTS] = {IG_ATTENTION_VARIANTS(ROW)};

static igh_text hang_report;

static void report_hang(int signal_number) {
  (void)signal_number;
  _exit(write(STDERR_FILENO, hang_report.data, hang_report.length) < 0 ? 2 : 1);
}

/* No test's kernels need a second on a GPU; on the host the suite's timeout is the limit. */
static unsigned hang_seconds(void) {
#ifdef IGT_REAL_GPU
  if (igt_backend() != IG_CPU) return 8;
#endif
  return 0;
}

ig_backend igt_backend(void) {
  const char *name = getenv("IG_TEST_BACKEND");
  if (!name || !strcmp(name, "cuda")) return IG_CUDA;
  if (!strcmp(name, "portable")) return IG_CUDA_PORTABLE;
  cr_assert(!strcmp(name, "cpu"), "IG_TEST_BACKEND is %s, not cuda, portable or cpu", name);
  return IG_CPU;
}

void igt_begin(void) {
  if (igt_backend() != IG_CPU && !igh_has_device()) cr_skip_test("IG_NO_DEVICE: needs a GPU");
  (void)signal(SIGALRM, report_hang);
}

void igt_begin_large(void) {
#ifdef IG_SIMULATED
  if (igt_backend() != IG_CPU) cr_skip_test("too large for the simulator");
#endif
  igt_begin();
}

igh_attention_case igt_case(const igt_variant *variant, int64_t seq_q, int64_t seq_k) {
  return (igh_attention_case){.dtype = variant->dtype,
                              .sequences = 1,
                              .seq_q = seq_q,
                              .seq_k = seq_k,
                              .heads_q = 1,
                              .heads_k = 1,
                              .dim = variant->dim};
}

static void require(bool right, const igh_attention *run, const igh_text *report) {
  igh_text name = {0};
  if (!right) igh_attention_describe(&run->c, &name);
  cr_assert(right, "%s%.*s", name.data, FULL_BYTES, report->data);
}

void igt_call(igh_attention *run, igh_pass pass) {
  hang_report = (igh_text){0};
  igh_say(&hang_report, "HANG in the %s of ", pass == IGH_FORWARD ? "forward" : "backward");
  igh_attention_describe(&run->c, &hang_report);
  igh_text report = {0};
  require(igh_attention_call(run, pass, &report), run, &report);
}

void igt_wait(igh_attention *run) {
  igh_text report = {0};
  alarm(hang_seconds());
  bool finished = igh_attention_wait(run, &report);
  alarm(0);
  require(finished, run, &report);
}

static void finish_from(igh_attention *run, igh_pass first) {
  for (igh_pass pass = first; pass <= (run->c.forward_only ? IGH_FORWARD : IGH_BACKWARD); pass++) {
    igt_call(run, pass);
    igt_wait(run);
  }
  igh_text report = {0};
  igt_expect(igh_attention_collect(run, &report), run, "out of bounds", &report);
}

void igt_finish(igh_attention *run) { finish_from(run, IGH_FORWARD); }

igh_attention *igt_run(const igh_attention_case *c) {
  igh_attention *run = igh_attention_new(igt_backend(), c);
  igt_finish(run);
  return run;
}

void igt_expect(bool right, const igh_attention *run, const char *claim, const igh_text *report) {
  static int failures;
  igh_text name = {0};
  if (!right) igh_attention_describe(&run->c, &name);
  failures += !right;
  int bytes = failures <= FULL_REPORTS ? FULL_BYTES : SHORT_BYTES;
  cr_expect(right, "%s: %s%.*s", claim, name.data, bytes, report->data);
  cr_assert(failures < FULL_REPORTS + SHORT_REPORTS, "too many failures to go on");
}

void igt_expect_accurate(igh_attention *run) {
  igh_text report = {0};
  bool forward = igh_attention_judge_pass(run, IGH_FORWARD, &report);
  if (!forward && !run->c.forward_only) {
    igh_say(&report, "the backward, from the reference's O and LSE:\n");
    igh_attention_use_reference_forward(run);
    igh_attention_reset(run, IGH_BACKWARD);
    finish_from(run, IGH_BACKWARD);
  }
  bool backward = igh_attention_judge_pass(run, IGH_BACKWARD, &report);
  if (!forward && backward) igh_say(&report, "right\n");
  const char *claim = backward ? "forward wrong" : "both passes wrong";
  igt_expect(forward && backward, run, forward ? "backward wrong" : claim, &report);
}

void igt_expect_same_bits(const igh_attention *got, const igh_attention *want) {
  igh_text report = {0};
  igt_expect(igh_attention_same_bits(got, want, &report), got, "bits differ", &report);
}

void igt_expect_same_sequences(const igh_attention *part, const igh_attention *whole) {
  igh_text report = {0};
  igt_expect(igh_attention_same_sequences(part, whole, &report), part, "bits differ in a batch",
             &report);
}

void igt_check(const igh_attention_case *c) {
  igh_attention *run = igt_run(c);
  igt_expect_accurate(run);
  igh_attention_free(run);
}
