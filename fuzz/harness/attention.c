/* Building and running a case. */
#include "fuzz/harness/attention.h"

#include <stdio.h>
#include <stdlib.h>

#include "fuzz/harness/attention_ids.h"
#include "support/element.h"

static const char *const pass_names[IGH_PASSES] = {"forward", "backward"};

/* `first` is IGH_Q or IGH_DQ, which its two fellows follow. */
static void interleave(igh_attention *run, igh_operand first, igh_interleave how) {
  int count = how == IGH_PACKED_QKV ? 3 : 2;
  first += 3 - count;
  ig_tensor shapes[3];
  for (int i = 0; i < count; i++) shapes[i] = igh_operand_shape(&run->c, first + i);
  if (how == IGH_SEPARATE || how == IGH_V_IN_K || !shapes[0].ndim) return;
  int axis = how == IGH_V_AFTER_K ? 3 : 2;
  for (int i = 1; i < count; i++) {
    for (int other = 0; other < 4; other++) {
      if (other == axis || shapes[i].shape[other] == shapes[0].shape[other]) continue;
      igh_die("attention case", "interleaved tensors must agree on their other axes");
    }
  }
  igh_tensor_new_interleaved(run->context.backend, shapes, count, axis,
                             &run->c.operands[first].layout, &run->tensors[first]);
}

static void set_up(igh_attention *run, igh_operand operand) {
  igh_attention_fill(run, operand, &run->tensors[operand]);
  if (run->c.blank_keys && (operand == IGH_K || operand == IGH_V)) return;
  igh_tensor_upload(&run->tensors[operand]);
}

igh_attention *igh_attention_new(ig_backend backend, const igh_attention_case *c) {
  if (c->sums_dv && (c->inputs != IGH_V_IN_K || c->gradients != IGH_SEPARATE)) {
    igh_die("attention case", "sums_dv needs V in K's memory, and separate gradients");
  }
  igh_attention *run = igh_calloc(1, sizeof *run);
  run->c = *c;
  run->faults = igh_tensor_new(backend, ig_tensor1(NULL, IG_I32, 1), NULL);
  igh_tensor_set(&run->faults, 0, 0);
  igh_tensor_upload(&run->faults);
  run->context = (ig_context){.size = sizeof(ig_context),
                              .backend = backend,
                              .max_sms = c->max_sms,
                              .faults = run->faults.view.data};
  run->attention = c->options;
  run->attention.size = sizeof(ig_attention);
  run->grads = (ig_attention_grads){.size = sizeof run->grads, .accumulate = c->accumulate};

  interleave(run, IGH_Q, c->inputs);
  interleave(run, IGH_DQ, c->gradients);
  for (igh_operand operand = 0; operand < IGH_OPERANDS; operand++) {
    igh_tensor *tensor = &run->tensors[operand];
    if (!tensor->storage) {
      *tensor =
          igh_tensor_new(backend, igh_operand_shape(c, operand), &c->operands[operand].layout);
    }
    *igh_operand_field(&run->attention, &run->grads, operand) = tensor->view;
    if (operand == IGH_FIRST_DATA) igh_attention_find_sequences(run);
    if (operand < IGH_FIRST_OUTPUT || (operand >= IGH_FIRST_GRADIENT && c->accumulate)) {
      set_up(run, operand);
    }
  }
  if (c->inputs == IGH_V_IN_K) run->attention.v = igh_value_columns(c, run->attention.k);
  if (c->sums_dv) run->grads.dv = igh_value_columns(c, run->grads.dk);
  return run;
}

void igh_attention_free(igh_attention *run) {
  for (int operand = 0; operand < IGH_OPERANDS; operand++) igh_tensor_free(&run->tensors[operand]);
  for (int pass = 0; pass < IGH_PASSES; pass++) igh_workspace_free(&run->workspaces[pass]);
  igh_tensor_free(&run->faults);
  free(run->queries.spans);
  free(run->queries.owners);
  free(run->keys.spans);
  free(run->keys.owners);
  free(run->page_map.stored);
  free(run->page_map.next_user);
  free(run->page_map.first_user);
  free(run);
}

void igh_attention_reset(igh_attention *run, igh_pass pass) {
  for (int operand = igh_first_output(pass); operand < igh_outputs_end(pass); operand++) {
    if (pass == IGH_BACKWARD && run->c.accumulate) {
      set_up(run, operand);
    } else {
      igh_tensor_poison(&run->tensors[operand]);
    }
  }
  igh_workspace_soil(&run->workspaces[pass], run->c.dirt, run->c.data_seed);
}

static ig_status make_workspace(igh_attention *run, igh_pass pass) {
  size_t bytes = 0;
  ig_attention forward = run->attention;
  if (run->c.has_no_room_for_splits) forward.kv_splits = 1;
  ig_status status =
      pass == IGH_FORWARD
          ? ig_attention_forward_workspace(&run->context, &forward, &bytes)
          : ig_attention_backward_workspace(&run->context, &run->attention, &run->grads, &bytes);
  if (status != IG_OK) return status;
  run->workspaces[pass] = igh_workspace_new(run->context.backend, bytes, run->c.workspace_misalign);
  igh_workspace_soil(&run->workspaces[pass], run->c.dirt, run->c.data_seed);
  return IG_OK;
}

static ig_status enqueue(const igh_attention *run, igh_pass pass) {
  ig_context context = run->context;
  context.workspace = run->workspaces[pass].data;
  context.workspace_bytes = run->workspaces[pass].bytes;
  return pass == IGH_FORWARD ? ig_attention_forward(&context, &run->attention)
                             : ig_attention_backward(&context, &run->attention, &run->grads);
}

bool igh_attention_call(igh_attention *run, igh_pass pass, igh_text *report) {
  run->status = run->workspaces[pass].data ? IG_OK : make_workspace(run, pass);
  if (run->status == IG_OK) {
    run->status = enqueue(run, pass);
    (void)snprintf(run->kernels[pass], sizeof run->kernels[pass], "%s", ig_last_kernels());
  }
  if (run->status == IG_OK) return true;
  igh_say(report, "%s: %s: %s\n", pass_names[pass], ig_status_name(run->status), ig_last_error());
  return false;
}

bool igh_attention_wait(const igh_attention *run, igh_text *report) {
  const char *error = igh_memory_of(run->context.backend)->sync();
  igh_pass latest = run->workspaces[IGH_BACKWARD].data ? IGH_BACKWARD : IGH_FORWARD;
  if (error) igh_say(report, "%s (%s): %s\n", pass_names[latest], run->kernels[latest], error);
  return !error;
}

static bool collect_tensor(igh_tensor *tensor, igh_operand operand, igh_text *report) {
  bool unchanged = true;
  const bool intact = operand >= IGH_FIRST_OUTPUT ? igh_tensor_download(tensor)
                                                  : igh_tensor_download_input(tensor, &unchanged);
  if (!intact) igh_say(report, "%s: written outside its elements\n", igh_operand_name(operand));
  if (!unchanged) igh_say(report, "%s: an input was written\n", igh_operand_name(operand));
  return intact && unchanged;
}

bool igh_attention_collect(igh_attention *run, igh_text *report) {
  bool right = true;
  for (igh_operand operand = 0; operand < IGH_OPERANDS; operand++) {
    right &= collect_tensor(&run->tensors[operand], operand, report);
  }
  for (int pass = 0; pass < IGH_PASSES; pass++) {
    if (igh_workspace_is_intact(&run->workspaces[pass])) continue;
    igh_say(report, "%s: written outside the workspace\n", pass_names[pass]);
    right = false;
  }
  int expected = (run->has_bad_length ? IG_FAULT_BAD_LENGTH : 0) |
                 (run->has_bad_page || igh_has_bad_id(run) ? IG_FAULT_BAD_ID : 0);
  if (!igh_tensor_download(&run->faults) || igh_tensor_get(&run->faults, 0) != expected) {
    igh_say(report, "faults: %g, want %d and intact guards\n", igh_tensor_get(&run->faults, 0),
            expected);
    right = false;
  }
  return right;
}

bool igh_attention_run(igh_attention *run, igh_text *report) {
  int passes = run->c.forward_only ? 1 : IGH_PASSES;
  for (int pass = 0; pass < passes; pass++) {
    if (!igh_attention_call(run, pass, report) || !igh_attention_wait(run, report)) return false;
  }
  return igh_attention_collect(run, report);
}
