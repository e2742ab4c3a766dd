/* Attention forward and backward: in bounds, accurate, and the same bits wherever promised. */
#include <inttypes.h>
#include <string.h>

#include "fuzz/harness/attention_exact.h"
#include "fuzz/targets/attention_cuts.h"
#include "fuzz/targets/attention_sequences.h"
#include "fuzz/targets/bits.h"
#include "fuzz/targets/target.h"

static void describe(const char *title, const igf_attention *call) {
  igh_say(igf_call(), "%s: %s ", title, call->backend == IG_CUDA ? "IG_CUDA" : "IG_CUDA_PORTABLE");
#ifdef IG_SIMULATED
  igh_say(igf_call(), "simulator{seed=%" PRIu64 " sms=%d arch=%d} ", call->schedule, call->sms,
          call->arch);
#endif
  igh_attention_describe(&call->c, igf_call());
}

static igh_attention *prepare(const char *title, const igf_attention *call) {
  describe(title, call);
  igf_machine(call->schedule, call->sms, call->arch);
  return igh_attention_new(call->backend, &call->c);
}

static void finish(igh_attention *run) {
  igh_text report = {0};
  bool right = igh_attention_call(run, IGH_FORWARD, &report) &&
               (run->c.forward_only || igh_attention_call(run, IGH_BACKWARD, &report)) &&
               igh_attention_wait(run, &report) && igh_attention_collect(run, &report);
  if (!right) igf_fail(report.data);
  igh_say(igf_call(), "  took %s; %s\n", run->kernels[IGH_FORWARD],
          run->c.forward_only ? "no backward" : run->kernels[IGH_BACKWARD]);
}

static igh_attention *run_call(const char *title, const igf_attention *call) {
  igh_attention *run = prepare(title, call);
  finish(run);
  return run;
}

static ig_tensor dropout_mask_shape(const igh_attention *run) {
  const igh_attention_case *c = &run->c;
  return ig_tensor4(NULL, IG_U8, c->sequences, c->heads_q, igh_axis_extent(c, IGH_AXIS_QUERY),
                    igh_axis_extent(c, IGH_AXIS_KEY));
}

static igh_tensor draw_dropout_mask(igf_input *input, const igh_attention *run) {
  const ig_tensor shape = dropout_mask_shape(run);
  const igh_layout layout = igf_layout(input, &shape, IGF_DISTINCT);
  igh_say(igf_call(), "dropout mask:");
  igh_layout_describe(&layout, igf_call());
  igh_say(igf_call(), "\n");
  return igh_tensor_new(run->context.backend, shape, &layout);
}

static bool exports_the_reference_mask(const igh_attention *run, igf_input *input,
                                       igh_text *report) {
  igh_exact exact = igh_exact_new(run, IGH_FORWARD);
  igh_tensor keep = draw_dropout_mask(input, run);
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

/* True if the second call has another batch. */
static bool draw_second(igf_input *input, igf_attention *call, const igf_attention *first,
                        const igh_attention *first_run) {
  const int64_t thirds = igf_sums_a_group(&first->c) ? 2 : 1;
  bool moves = igf_between(input, 1, 3) > 3 - thirds && igf_can_move(&first->c);
  igf_draw_rerun(input, call, first, moves ? first_run : NULL);
  return moves;
}

static bool keeps_its_bits(const igf_attention *first, const igh_attention *first_run,
                           igf_input *input, igh_text *report) {
  const igh_attention_case *c = &first->c;
  igf_attention call = {0};
  bool moves = draw_second(input, &call, first, first_run);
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

static void check_cut(igf_input *input, const igf_attention *first, igh_cut *cut) {
  /* Only the cut that is running is described, so that a finding's text has room for it. */
  const size_t described = igf_call()->length;
  igf_attention call = {0};
  igf_draw_cut_call(input, &call, first, cut);
  igh_cut_describe(cut, igf_call());
  igh_attention *run = prepare("chunks", &call);
  igh_cut_copy_inputs(cut, run);
  finish(run);
  igh_text report = {0};
  igh_say(&report, "the chunks (%s) differ in bits from the whole (%s)\n",
          run->kernels[IGH_FORWARD], cut->whole->kernels[IGH_FORWARD]);
  if (!igh_cut_same_bits(cut, run, &report)) igf_fail(report.data);
  igh_attention_free(run);
  igf_call()->data[igf_call()->length = described] = '\0';
}

static void check_cuts(const igf_attention *first, const igh_attention *first_run) {
  uint8_t bytes[1024];
  igh_random random = {first->cut_seed};
  for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)igh_random_bits(&random);
  igf_input input = {bytes, sizeof bytes};
  igh_cut cuts[IGF_MOST_CUTS];
  const int count = igf_draw_cuts(&input, first_run, cuts);
  for (int i = 0; i < count; i++) check_cut(&input, first, &cuts[i]);
  if (count) igf_count_cut();
}

static void wait_for(const igh_attention *run) {
  igh_text report = {0};
  if (!igh_attention_wait(run, &report)) igf_fail(report.data);
}

static void print_passes(const char *title, igh_attention *run) {
  for (int pass = 0; pass < (run->c.forward_only ? 1 : IGH_PASSES); pass++) {
    igh_text name = {0};
    igh_text report = {0};
    igh_say(&name, "%s %s", title, pass == IGH_FORWARD ? "forward" : "backward");
    if (!igh_attention_call(run, pass, &report)) {
      igf_print_refusal(name.data);
      return;
    }
    wait_for(run);
    for (int operand = igh_first_output(pass); operand < igh_outputs_end(pass); operand++) {
      igf_print_bits(name.data, igh_operand_name(operand), &run->tensors[operand]);
    }
    igf_print_bits(name.data, "faults", &run->faults);
  }
}

static void print_dropout_mask(const char *name, const igh_attention *run, igh_tensor keep) {
  if (ig_attention_dropout_mask(&run->context, &run->attention, &keep.view) == IG_OK) {
    wait_for(run);
    igf_print_bits(name, "keep", &keep);
  } else {
    igf_print_refusal(name);
  }
  igh_tensor_free(&keep);
}

static void print_reference_bits(igh_attention_case c) {
  /* Only the device's memory can hold the longest strides. */
  for (int operand = 0; operand < IGH_OPERANDS; operand++) c.operands[operand].layout.far_bytes = 0;
  igh_attention *run = igh_attention_new(IG_CPU, &c);
  print_passes("reference", run);
  if (c.options.dropout > 0) {
    print_dropout_mask("reference dropout mask", run,
                       igh_tensor_new(IG_CPU, dropout_mask_shape(run), NULL));
  }
  igh_attention_free(run);
}

/* It draws what the checks draw, in their order, so an input means the same calls to both. */
static void print_bits(igf_input *input, const igf_attention *first) {
  igh_attention *first_run = prepare("attention", first);
  print_passes("first", first_run);
  if (first_run->tensors[IGH_Q].count) igf_launched();
  if (first->c.options.dropout > 0) {
    print_dropout_mask("dropout mask", first_run, draw_dropout_mask(input, first_run));
  }
  igf_attention second = {0};
  draw_second(input, &second, first, first_run);
  igh_attention *second_run = prepare("second call", &second);
  print_passes("second", second_run);
  igh_attention_free(second_run);
  igh_attention_free(first_run);
  print_reference_bits(first->c);
}

void igf_target(igf_input *input) {
  igf_attention call = {0};
  igf_draw_call(input, &call);
  if (igf_prints_bits()) {
    print_bits(input, &call);
    return;
  }
  igh_attention *run = run_call("attention", &call);
  if (run->tensors[IGH_Q].count) igf_launched();
  igh_text report = {0};
  if (!igh_attention_keeps_identities(run, &report)) igf_fail(report.data);
  if (!igh_attention_judge(run, &report)) igf_fail(report.data);
  if (call.c.options.dropout > 0 && !exports_the_reference_mask(run, input, &report)) {
    igf_fail(report.data);
  }
  check_cuts(&call, run);
  if (!keeps_its_bits(&call, run, input, &report)) igf_fail(report.data);
  igh_attention_free(run);
}
