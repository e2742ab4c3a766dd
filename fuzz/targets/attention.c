/* Attention forward and backward: in bounds, accurate, and the same bits wherever promised. */
#include <inttypes.h>
#include <string.h>

#include "fuzz/harness/attention_exact.h"
#include "fuzz/targets/attention_draw.h"
#include "fuzz/targets/target.h"

static void describe(const char *title, const igf_attention *call) {
  igh_say(igf_call(), "%s: %s ", title, call->backend == IG_CUDA ? "IG_CUDA" : "IG_CUDA_PORTABLE");
#ifdef IG_SIMULATED
  igh_say(igf_call(), "simulator{seed=%" PRIu64 " sms=%d arch=%d} ", call->schedule, call->sms,
          call->arch);
#endif
  igh_attention_describe(&call->c, igf_call());
}

static igh_attention *run_call(const char *title, const igf_attention *call) {
  describe(title, call);
  igf_machine(call->schedule, call->sms, call->arch);
  igh_attention *run = igh_attention_new(call->backend, &call->c);
  igh_text report = {0};
  bool right = igh_attention_call(run, IGH_FORWARD, &report) &&
               (call->c.forward_only || igh_attention_call(run, IGH_BACKWARD, &report)) &&
               igh_attention_wait(run, &report) && igh_attention_collect(run, &report);
  if (!right) igf_fail(report.data);
  return run;
}

static bool exports_the_reference_mask(const igh_attention *run, igf_input *input,
                                       igh_text *report) {
  igh_exact exact = igh_exact_new(run, IGH_FORWARD);
  const ig_tensor shape =
      ig_tensor4(NULL, IG_U8, run->c.sequences, run->c.heads_q, exact.max_queries, exact.max_keys);
  const igh_layout layout = igf_layout(input, &shape, IGF_DISTINCT);
  igh_say(igf_call(), "dropout mask:");
  igh_layout_describe(&layout, igf_call());
  igh_say(igf_call(), "\n");
  igh_tensor keep = igh_tensor_new(run->context.backend, shape, &layout);
  ig_status status = ig_attention_dropout_mask(&run->context, &run->attention, &keep.view);
  bool right = igh_attention_wait(run, report) && igh_tensor_download(&keep) && status == IG_OK &&
               !memcmp(keep.host, exact.keep, (size_t)keep.count);
  if (!right) {
    igh_say(report, "dropout mask (%s): not the reference's, or written outside its elements\n",
            ig_status_name(status));
  }
  igh_tensor_free(&keep);
  igh_exact_free(&exact);
  return right;
}

static bool keeps_its_bits(const igf_attention *first, const igh_attention *first_run,
                           igf_input *input, igh_text *report) {
  const igh_attention_case *c = &first->c;
  bool moves = igf_one_in(input, 3) && c->sequences && c->heads_q && !igf_has_zero_strides(c);
  igf_attention call = {0};
  if (moves) igf_draw_other_batch(input, &call, first, first_run);
  if (!moves) igf_draw_rerun(input, &call, first);
  igh_attention *run = run_call(moves ? "in another batch" : "again", &call);
  igh_say(report, "the two calls differ in bits\n");
  bool same = false;
  if (!moves) {
    same = igh_attention_same_bits(run, first_run, report);
  } else if (call.c.sequences > c->sequences) {
    same = igh_attention_same_sequences(first_run, run, report);
  } else {
    same = igh_attention_same_sequences(run, first_run, report);
  }
  igh_attention_free(run);
  return same;
}

void igf_target(igf_input *input) {
  igf_attention call = {0};
  igf_draw_call(input, &call);
  igh_attention *run = run_call("attention", &call);
  if (run->tensors[IGH_Q].count) igf_launched();
  igh_text report = {0};
  if (!igh_attention_keeps_identities(run, &report)) igf_fail(report.data);
  if (!igh_attention_judge(run, &report)) igf_fail(report.data);
  if (call.c.options.dropout > 0 && !exports_the_reference_mask(run, input, &report)) {
    igf_fail(report.data);
  }
  if (!keeps_its_bits(&call, run, input, &report)) igf_fail(report.data);
  igh_attention_free(run);
}
