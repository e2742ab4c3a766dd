/* Makes and describes the tensors of a gather or scatter-add. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/rows.h"
#include "support/element.h"

const ig_dtype igh_float_types[IGH_FLOAT_TYPES] = {IG_F32, IG_F16, IG_BF16};

static igh_rows allocate(igh_rows_spec spec) {
  if (spec.table_type == 0) spec.table_type = IG_F32;
  if (spec.values_type == 0) spec.values_type = IG_F32;
  if (spec.id_type == 0) spec.id_type = IG_I64;
  if (spec.offsets_type == 0) spec.offsets_type = IG_I64;
  if (!spec.bagging) spec.bags = spec.count;
  const ig_dtype dots_type = spec.values_type == IG_F64 ? IG_F64 : IG_F32;
  const ig_tensor table = ig_tensor2(NULL, spec.table_type, spec.rows, spec.width);
  const ig_tensor values = ig_tensor2(NULL, spec.values_type, spec.bags, spec.width);
  const ig_tensor ids = spec.per_element ? ig_tensor2(NULL, spec.id_type, spec.count, spec.width)
                                         : ig_tensor1(NULL, spec.id_type, spec.count);
  igh_rows run = {.spec = spec,
                  .table = igh_tensor_new(spec.backend, table, &spec.table_layout),
                  .ids = igh_tensor_new(spec.backend, ids, &spec.ids_layout),
                  .values = igh_tensor_new(spec.backend, values, &spec.values_layout),
                  .dots = igh_tensor_new(spec.backend, ig_tensor1(NULL, dots_type, spec.count),
                                         &spec.dots_layout),
                  .faults = igh_tensor_new(spec.backend, ig_tensor1(NULL, IG_I32, 1), NULL)};
  if (spec.weighted) {
    run.weights =
        igh_tensor_new(spec.backend, ig_tensor1(NULL, IG_F32, spec.count), &spec.weights_layout);
  }
  if (spec.has_rng) {
    run.rng = igh_tensor_new(spec.backend, ig_tensor1(NULL, IG_I64, 2), &spec.rng_layout);
  }
  if (spec.bagging) {
    run.offsets = igh_tensor_new(spec.backend, ig_tensor1(NULL, spec.offsets_type, spec.bags + 1),
                                 &spec.offsets_layout);
  }
  igh_tensor_set(&run.faults, 0, 0);
  return run;
}

static int64_t draw_id(const igh_rows_spec *spec, igh_random *random) {
  if (spec->rows == 0) return 0;
  switch (spec->spread) {
    case IGH_ZIPF:
      return (int64_t)pow((double)spec->rows, igh_random_uniform(random)) - 1;
    case IGH_ONE_ID:
      return spec->rows / 2;
    case IGH_SOME_BAD:
      return igh_random_between(random, -2, spec->rows + 1);
    default:
      return igh_random_between(random, 0, spec->rows - 1);
  }
}

static int64_t draw_offset(const igh_rows_spec *spec, int64_t index, igh_random *random) {
  switch (spec->bagging) {
    case IGH_RAGGED_BAGS:
      return igh_random_between(random, 0, spec->count);
    case IGH_SKEWED_BAGS:
      return (int64_t)pow((double)spec->count + 2, igh_random_uniform(random)) - 1;
    case IGH_ONE_BAG:
      return index <= spec->bags / 2 ? 0 : spec->count;
    default:
      return index == 0 ? 0 : index * spec->count / spec->bags;
  }
}

static int ascending(const void *one, const void *other) {
  const int64_t difference = *(const int64_t *)one - *(const int64_t *)other;
  return (difference > 0) - (difference < 0);
}

static void draw_offsets(igh_rows *run, igh_random random) {
  const int64_t count = run->offsets.count;
  int64_t *offsets = igh_calloc(count, sizeof *offsets);
  for (int64_t i = 0; i < count; i++) offsets[i] = draw_offset(&run->spec, i, &random);
  qsort(offsets, (size_t)count, sizeof *offsets, ascending);
  for (int64_t i = 0; i < count; i++) igh_tensor_set(&run->offsets, i, (double)offsets[i]);
  free(offsets);
}

igh_rows igh_rows_new(igh_rows_spec spec) {
  igh_rows run = allocate(spec);
  igh_random random = {spec.seed};
  igh_tensor_randomise(&run.table, igh_random_fork(random, 1), 0, 1);
  igh_tensor_randomise(&run.values, igh_random_fork(random, 2), 0, 1);
  igh_tensor_randomise(&run.weights, igh_random_fork(random, 3), 0.5, 1);
  if (spec.bagging) draw_offsets(&run, igh_random_fork(random, 4));
  for (int64_t i = 0; i < run.ids.count; i++) {
    igh_tensor_set(&run.ids, i, (double)draw_id(&spec, &random));
  }
  for (int64_t i = 0; i < run.rng.count; i++) {
    igh_tensor_set(&run.rng, i, (double)igh_random_between(&random, INT32_MIN, INT32_MAX));
  }
  return run;
}

static void copy_mirror(igh_tensor *to, const igh_tensor *from) {
  if (to->count == 0) return;
  const int64_t repeats = to->count / from->count;
  for (int64_t i = 0; i < to->count; i++) igh_tensor_set(to, i, igh_tensor_get(from, i / repeats));
}

igh_rows igh_rows_copy(const igh_rows *from, igh_rows_spec spec) {
  igh_rows run = allocate(spec);
  copy_mirror(&run.table, &from->table);
  copy_mirror(&run.ids, &from->ids);
  copy_mirror(&run.values, &from->values);
  copy_mirror(&run.weights, &from->weights);
  copy_mirror(&run.rng, &from->rng);
  copy_mirror(&run.offsets, &from->offsets);
  copy_mirror(&run.faults, &from->faults);
  return run;
}

igh_rows_spec igh_rows_on_cpu(igh_rows_spec spec) {
  spec.backend = IG_CPU;
  spec.table_layout = spec.values_layout = spec.ids_layout = spec.weights_layout = (igh_layout){0};
  spec.rng_layout = spec.offsets_layout = spec.dots_layout = (igh_layout){0};
  return spec;
}

void igh_rows_free(igh_rows *run) {
  igh_tensor *tensors[] = {&run->table, &run->ids,     &run->values, &run->weights,
                           &run->rng,   &run->offsets, &run->dots,   &run->faults};
  for (size_t i = 0; i < sizeof tensors / sizeof tensors[0]; i++) igh_tensor_free(tensors[i]);
  igh_workspace_free(&run->workspace);
}

static void describe_tensor(const char *name, const ig_tensor *view, igh_text *text) {
  if (view->ndim == 0) return;
  igh_say(text, "  %s: %s [%" PRId64, name, igh_dtype_name(view->dtype), view->shape[0]);
  if (view->ndim == 2) igh_say(text, ", %" PRId64, view->shape[1]);
  igh_say(text, "], strides [%" PRId64, view->strides[0]);
  if (view->ndim == 2) igh_say(text, ", %" PRId64, view->strides[1]);
  igh_say(text, "], address %d mod 16\n", (int)((uintptr_t)view->data % 16));
}

void igh_rows_describe(const igh_rows *run, igh_text *text) {
  static const char *const spreads[IGH_SPREADS] = {"uniform", "Zipf", "equal", "partly bad"};
  const igh_rows_spec *spec = &run->spec;
  igh_say(text, "  %s ids, seed %" PRIu64 "%s%s", spreads[spec->spread], spec->seed,
          spec->mean ? ", mean" : "", spec->overwrite ? ", overwrite" : "");
  if (spec->bagging)
    igh_say(text, ", bags of kind %d%s", (int)spec->bagging,
            spec->bag_mean ? " and their means" : "");
  if (spec->stochastic_rounding) igh_say(text, ", stochastic rounding");
  if (spec->has_padding_id) igh_say(text, ", padding_id %" PRId64, spec->padding_id);
  igh_say(text, "\n  backend %d, max_sms %d%s, workspace dirt %d and offset %zu\n",
          (int)spec->backend, spec->max_sms, spec->no_fault_word ? ", no fault word" : "",
          (int)spec->workspace_dirt, spec->workspace_misalign);
  describe_tensor("table", &run->table.view, text);
  describe_tensor("ids", &run->ids.view, text);
  describe_tensor("values", &run->values.view, text);
  describe_tensor("weights", &run->weights.view, text);
  describe_tensor("rng", &run->rng.view, text);
  describe_tensor("offsets", &run->offsets.view, text);
  describe_tensor("dots", &run->dots.view, text);
}
