/* Runs a call on an ig_rows, and checks that it wrote nothing but its output. */
#include "fuzz/harness/rows.h"

#include <stdlib.h>
#include <string.h>

void igh_rows_upload(igh_rows *run) {
  igh_tensor_upload(&run->table);
  igh_tensor_upload(&run->ids);
  igh_tensor_upload(&run->values);
  igh_tensor_upload(&run->weights);
  igh_tensor_upload(&run->rng);
  igh_tensor_upload(&run->offsets);
  igh_tensor_upload(&run->dots);
  igh_tensor_upload(&run->faults);
}

ig_rows igh_rows_args(const igh_rows *run) {
  return (ig_rows){.size = sizeof(ig_rows),
                   .table = run->table.view,
                   .ids = run->ids.view,
                   .values = run->values.view,
                   .weights = run->weights.view,
                   .has_padding_id = run->spec.has_padding_id,
                   .mean = run->spec.mean,
                   .overwrite = run->spec.overwrite,
                   .padding_id = run->spec.padding_id,
                   .stochastic_rounding = run->spec.stochastic_rounding,
                   .seed = run->spec.seed,
                   .offset = ~run->spec.seed,
                   .rng = run->rng.view,
                   .bag_mean = run->spec.bag_mean,
                   .offsets = run->offsets.view};
}

ig_context igh_rows_context(igh_rows *run, igh_rows_operation operation) {
  const igh_rows_spec *spec = &run->spec;
  ig_context context = {.size = sizeof context,
                        .backend = spec->backend,
                        .max_sms = spec->max_sms,
                        .faults = spec->no_fault_word ? NULL : run->faults.view.data};
  const ig_rows args = igh_rows_args(run);
  /* These promise to need none. */
  if (operation == IGH_GATHER_DOT || (operation == IGH_GATHER && !spec->bagging)) return context;
  const ig_status status =
      (operation == IGH_GATHER ? ig_gather_workspace : ig_scatter_add_workspace)(
          &context, &args, &context.workspace_bytes);
  if (status != IG_OK) return context;
  igh_workspace_free(&run->workspace);
  run->workspace =
      igh_workspace_new(spec->backend, context.workspace_bytes, spec->workspace_misalign);
  igh_workspace_soil(&run->workspace, spec->workspace_dirt, spec->seed);
  context.workspace = run->workspace.data;
  return context;
}

ig_status igh_rows_call(const igh_rows *run, igh_rows_operation operation,
                        const ig_context *context) {
  const ig_rows args = igh_rows_args(run);
  if (operation == IGH_GATHER_DOT) return ig_gather_dot(context, &args, &run->dots.view);
  return (operation == IGH_GATHER ? ig_gather : ig_scatter_add)(context, &args);
}

static bool fetch(igh_tensor *tensor, const char *name, bool written, igh_text *report) {
  const size_t kept = written ? 0 : igh_tensor_bytes(tensor);
  void *before = igh_calloc((int64_t)kept, 1);
  if (kept) memcpy(before, tensor->host, kept);
  const bool intact = igh_tensor_download(tensor);
  const bool unchanged = !kept || !memcmp(before, tensor->host, kept);
  free(before);
  if (!intact) igh_say(report, "%s: bytes round or between its elements were written\n", name);
  if (!unchanged) igh_say(report, "%s: an input was written\n", name);
  return intact && unchanged;
}

bool igh_rows_collect(igh_rows *run, igh_rows_operation operation, igh_text *report) {
  const char *error = igh_memory_of(run->spec.backend)->sync();
  if (error) {
    igh_say(report, "a kernel failed: %s\n", error);
    return false;
  }
  bool right = igh_workspace_is_intact(&run->workspace);
  if (!right) igh_say(report, "workspace: bytes round it were written\n");
  right &= fetch(&run->table, "table", operation == IGH_SCATTER_ADD, report);
  right &= fetch(&run->values, "values", operation == IGH_GATHER, report);
  right &= fetch(&run->dots, "dots", operation == IGH_GATHER_DOT, report);
  right &= fetch(&run->offsets, "offsets", false, report);
  right &= fetch(&run->ids, "ids", false, report);
  right &= fetch(&run->weights, "weights", false, report);
  right &= fetch(&run->rng, "rng", false, report);
  return fetch(&run->faults, "fault word", !run->spec.no_fault_word, report) && right;
}

bool igh_rows_run(igh_rows *run, igh_rows_operation operation, igh_text *report) {
  if (operation != IGH_SCATTER_ADD || run->spec.overwrite) {
    igh_tensor *output = igh_rows_output(run, operation);
    memset(output->host, IGH_POISON, igh_tensor_bytes(output));
  }
  igh_rows_upload(run);
  const ig_context context = igh_rows_context(run, operation);
  const ig_status status = igh_rows_call(run, operation, &context);
  if (status == IG_OK) return igh_rows_collect(run, operation, report);
  igh_say(report, "refused with %s: %s\n", ig_status_name(status), ig_last_error());
  return false;
}

uint32_t igh_rows_faults(const igh_rows *run) { return (uint32_t)igh_tensor_get(&run->faults, 0); }
