#include "tests/attention/support.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "support/element.h"

enum { FULL_REPORTS = 2, SHORT_REPORTS = 10, FULL_BYTES = 1800, SHORT_BYTES = 130 };
enum { HANG_SECONDS = 8 };

static igh_text hang_report;

static void report_hang(int signal_number) {
  (void)signal_number;
  _exit(write(STDERR_FILENO, hang_report.data, hang_report.length) < 0 ? 2 : 1);
}

static void require(bool right, const igh_attention *run, const igh_text *report) {
  igh_text name = {0};
  if (!right) igh_attention_describe(&run->c, &name);
  cr_assert(right, "%s%.*s", name.data, FULL_BYTES, report->data);
}

static void expect_top_k(const igh_attention *run, igh_pass pass) {
  igh_text name = {0};
  igh_say(&name, "top-k %s", igh_dtype_name(run->c.dtype));
  igt_expect(!run->c.top_k.slots || strstr(run->kernels[pass], name.data), run, "wrong kernels",
             &name);
}

static void expect_variant(const igh_attention *run, igh_pass pass) {
  bool is_empty = !run->c.sequences || !run->tensors[IGH_Q].count || !run->tensors[IGH_K].count;
  if (is_empty || igt_backend() == IG_CPU) return;
  if (run->c.top_k.ids) {
    expect_top_k(run, pass);
    return;
  }
  const igt_variant *variant = igt_variant_for(&run->c, pass);
  const char *kernels = run->kernels[pass];
  bool right = strstr(kernels, variant->name) &&
               (variant->family != IG_FAMILY_portable || !strstr(kernels, "sm90"));
  igh_text report = {0};
  igh_say(&report, "want %s\n", variant->name);
  igt_expect(right, run, "wrong kernels", &report);
}

void igt_call(igh_attention *run, igh_pass pass) {
  hang_report = (igh_text){0};
  igh_say(&hang_report, "HANG in the %s of ", pass == IGH_FORWARD ? "forward" : "backward");
  igh_attention_describe(&run->c, &hang_report);
  igh_text report = {0};
  require(igh_attention_call(run, pass, &report), run, &report);
  expect_variant(run, pass);
}

/* No test's kernels need a second on a GPU. On the host, a call has ended before the wait. */
void igt_wait(igh_attention *run) {
  igh_text report = {0};
  (void)signal(SIGALRM, report_hang);
  alarm(HANG_SECONDS);
  bool finished = igh_attention_wait(run, &report);
  alarm(0);
  require(finished, run, &report);
}

void igt_collect(igh_attention *run) {
  igh_text report = {0};
  igt_expect(igh_attention_collect(run, &report), run, "out of bounds", &report);
}

static void finish_from(igh_attention *run, igh_pass first) {
  for (igh_pass pass = first; pass <= (run->c.forward_only ? IGH_FORWARD : IGH_BACKWARD); pass++) {
    igt_call(run, pass);
    igt_wait(run);
  }
  igt_collect(run);
}

void igt_redo_backward(igh_attention *run) {
  igh_attention_reset(run, IGH_BACKWARD);
  finish_from(run, IGH_BACKWARD);
}

void igt_refill(igh_attention *run) {
  for (igh_operand operand = 0; operand < IGH_FIRST_OUTPUT; operand++) {
    if (operand == IGH_FIRST_DATA) igh_attention_find_sequences(run);
    igh_attention_fill(run, operand, &run->tensors[operand]);
    igh_tensor_upload(&run->tensors[operand]);
  }
  igh_attention_reset(run, IGH_FORWARD);
  igh_attention_reset(run, IGH_BACKWARD);
}

void igt_finish(igh_attention *run) { finish_from(run, IGH_FORWARD); }

igh_attention *igt_run(const igh_attention_case *c) {
  igh_attention *run = igh_attention_new(igt_backend(), c);
  igt_finish(run);
  return run;
}

void igt_expect(bool right, const igh_attention *run, const char *claim, const igh_text *report) {
  static int failures;
  if (right) return;
  igh_text name = {0};
  igh_attention_describe(&run->c, &name);
  failures++;
  int bytes = failures <= FULL_REPORTS ? FULL_BYTES : SHORT_BYTES;
  cr_expect_fail("%s (%s; %s): %s%.*s", claim, run->kernels[IGH_FORWARD],
                 run->kernels[IGH_BACKWARD], name.data, bytes, report->data);
  cr_assert(failures < FULL_REPORTS + SHORT_REPORTS, "too many failures to go on");
}

void igt_expect_identities(const igh_attention *run) {
  igh_text report = {0};
  igt_expect(igh_attention_keeps_identities(run, &report), run, "an identity fails", &report);
}

void igt_expect_accurate(igh_attention *run) {
  igt_expect_identities(run);
  igh_text report = {0};
  bool forward = igh_attention_judge_pass(run, IGH_FORWARD, &report);
  if (!forward && !run->c.forward_only) {
    igh_say(&report, "the backward, from the reference's O and LSE:\n");
    igh_attention_use_reference_forward(run);
    igt_redo_backward(run);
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

void igt_check_same(const igh_attention_case *c, const igh_attention *want) {
  igh_attention *got = igt_run(c);
  igt_expect_same_bits(got, want);
  igh_attention_free(got);
}

void igt_check_cut(igh_cut cut, void (*change)(igh_attention_case *)) {
  cr_assert(igh_cut_is_equivalent(&cut));
  igh_attention_case c = igh_cut_case(&cut);
  if (change) change(&c);
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  igh_cut_copy_inputs(&cut, run);
  igt_finish(run);
  igh_text report = {0};
  igh_cut_describe(&cut, &report);
  igt_expect(igh_cut_same_bits(&cut, run, &report), run, "a token's bits differ", &report);
  igh_attention_free(run);
}

igh_attention *igt_run_alone(const igh_attention *whole, int64_t sequence, int64_t head_k) {
  igh_attention_case c = whole->c;
  if (c.cu_seqlens_q || c.seqlens_q || c.seqlens_k) {
    c.seqlens_q = &whole->queries.spans[sequence].count;
    c.seqlens_k = &whole->keys.spans[sequence].count;
  }
  c.seq_q = igh_axis_extent(&whole->c, IGH_AXIS_QUERY);
  c.seq_k = igh_axis_extent(&whole->c, IGH_AXIS_KEY);
  c.cu_seqlens_q = c.cu_seqlens_k = NULL;
  c.heads_q /= c.heads_k;
  c.sequences = c.heads_k = 1;
  c.first_sequence += sequence;
  c.first_head_k += head_k;
  c.options.batch_start += sequence;
  c.options.head_start += head_k * c.heads_q;
  igh_attention *alone = igt_run(&c);
  igt_expect_same_sequences(alone, whole);
  return alone;
}

void igt_check_last_alone(const igh_attention *whole) {
  igh_attention *alone = igt_run_alone(whole, whole->c.sequences - 1, whole->c.heads_k - 1);
  igt_expect_accurate(alone);
  igh_attention_free(alone);
}

void igt_check_in_more_rows(igh_attention_case c, int64_t rows) {
  igh_attention *tight = igt_run(&c);
  igt_expect_accurate(tight);
  c.seq_q = c.seq_k = rows;
  igh_attention *roomy = igt_run(&c);
  igt_expect_same_sequences(roomy, tight);
  igh_attention_free(roomy);
  igh_attention_free(tight);
}
