/* The verdict of docs/internals/judge.md. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention_plain.h"
#include "support/element.h"
#include "support/vectors.h"

/* One row of an output at a time: the run's elements, and the plain ones rounded as those are. */
typedef struct {
  const igh_tensor *tensor;
  const double *plain;
  int64_t width;
  double relative, absolute; /* what storing a sum can add to its error */
  double *got, *rounded;
} row_reader;

static row_reader reader_new(const igh_tensor *tensor, const double *plain) {
  const int64_t width = tensor->view.ndim == 4 ? tensor->view.shape[3] : 1;
  return (row_reader){.tensor = tensor,
                      .plain = plain,
                      .width = width,
                      .relative = igh_epsilon(tensor->view.dtype) / 2 + 2 * FLT_EPSILON,
                      .absolute = fmax(igh_tiniest(tensor->view.dtype) / 2, FLT_MIN),
                      .got = igh_malloc(width, sizeof(double)),
                      .rounded = igh_malloc(width, sizeof(double))};
}

static void reader_free(const row_reader *row) {
  free(row->got);
  free(row->rounded);
}

static void read_row(const row_reader *row, int64_t first) {
  igh_load_many(row->tensor->view.dtype, row->tensor->host, first, row->width, row->got);
  igh_round_many(row->tensor->view.dtype, row->width, row->plain + first, row->rounded);
}

/* The floor of a sum, once that is stored. A sum without terms has to be exact. */
static double stored_floor(const row_reader *row, double want, double floor) {
  return floor == 0 ? 0 : floor + row->relative * (fabs(want) + floor) + row->absolute;
}

static bool is_near(ig_dtype dtype, double got, double want, double allowed) {
  if (got == want) return true;
  if (!isfinite(want)) return false;
  if (isinf(got)) return got == igh_round(dtype, want + copysign(allowed, got));
  return fabs(got - want) <= allowed;
}

static bool judge_elements(const igh_exact *exact, const igh_plain *plain, igh_operand operand,
                           const row_reader *row, igh_text *report) {
  const igh_tensor *tensor = &exact->run->tensors[operand];
  ig_dtype dtype = tensor->view.dtype;
  const double *want = exact->values[operand];
  const double *floors = plain->floors[operand];
  int64_t width = row->width;
  igh_mismatch wrong = igh_mismatch_of(exact->run, operand);
  /* A plain result beyond its own floor would widen the bound unnoticed. */
  igh_mismatch astray = wrong;
  astray.name = "the judge's plain result";
  for (int64_t first = 0; first < tensor->count; first += width) {
    read_row(row, first);
    double plain_error = 0;
    for (int64_t i = first; i < first + width; i++) {
      double rounded = row->rounded[i - first];
      double error = fabs(rounded - want[i]);
      double floor = stored_floor(row, want[i], floors[i]);
      if (!isfinite(error)) continue;
      plain_error = igh_max(plain_error, error);
      if (error > floor) igh_mismatch_add(&astray, (igh_sample){i, rounded, want[i], floor});
    }
    for (int64_t i = first; i < first + width; i++) {
      double floor = stored_floor(row, want[i], floors[i]);
      double allowed = floor == 0 ? 0 : 2 * plain_error + floor;
      double got = row->got[i - first];
      if (is_near(dtype, got, want[i], allowed)) continue;
      igh_mismatch_add(&wrong, (igh_sample){i, got, want[i], allowed});
    }
  }
  bool right = igh_mismatch_finish(&wrong, report);
  return igh_mismatch_finish(&astray, report) && right;
}

typedef struct {
  double error, allowed;
} row_rms;

/* Elements that are not finite are left to the bound on each element. */
static row_rms measure_row(const igh_exact *exact, const igh_plain *plain, igh_operand operand,
                           const row_reader *row, int64_t first) {
  const int64_t width = row->width;
  read_row(row, first);
  double errors = 0;
  double plain_errors = 0;
  double floors = 0;
  for (int64_t i = first; i < first + width; i++) {
    double want = exact->values[operand][i];
    double error = row->got[i - first] - want;
    double plain_error = row->rounded[i - first] - want;
    double floor = stored_floor(row, want, plain->rms_floors[operand][i]);
    if (!isfinite(error) || !isfinite(plain_error)) continue;
    errors += error * error;
    plain_errors += plain_error * plain_error;
    floors += floor * floor;
  }
  double root = sqrt((double)width);
  return (row_rms){sqrt(errors) / root, (2 * sqrt(plain_errors) + sqrt(floors)) / root};
}

static bool judge_rows(const igh_exact *exact, const igh_plain *plain, igh_operand operand,
                       const row_reader *reader, igh_text *report) {
  const igh_tensor *tensor = &exact->run->tensors[operand];
  int64_t width = reader->width;
  int64_t wrong = 0;
  int64_t worst_first = 0;
  row_rms worst = {0, 1};
  for (int64_t first = 0; first < tensor->count; first += width) {
    row_rms row = measure_row(exact, plain, operand, reader, first);
    if (!(row.error > row.allowed)) continue;
    wrong++;
    if (row.error * worst.allowed <= worst.error * row.allowed) continue;
    worst = row;
    worst_first = first;
  }
  if (!wrong) return true;
  int64_t position[4];
  igh_tensor_position(&tensor->view, worst_first, position);
  igh_say(report, "%s: too large an RMS error in %" PRId64 " of %" PRId64 " rows; worst",
          igh_operand_name(operand), wrong, tensor->count / width);
  for (int axis = 0; axis < tensor->view.ndim && axis < 3; axis++) {
    igh_say(report, " %s %" PRId64, igh_axis_name(igh_operand_axis(operand, axis)), position[axis]);
  }
  igh_say(report, ": %.3g, over %.3g\n", worst.error, worst.allowed);
  return false;
}

/* lse_low must bring the run's LSE to the true one, within LSE's floor. */
static void expect_rest_of_lse(const igh_exact *exact, const igh_plain *plain) {
  for (int64_t i = 0; i < exact->run->tensors[IGH_LSE_LOW].count; i++) {
    double rest = exact->values[IGH_LSE][i] - igh_tensor_get(&exact->run->tensors[IGH_LSE], i);
    if (isfinite(rest)) exact->values[IGH_LSE_LOW][i] += rest;
    plain->values[IGH_LSE_LOW][i] = exact->values[IGH_LSE_LOW][i];
    plain->floors[IGH_LSE_LOW][i] = plain->floors[IGH_LSE][i];
    plain->rms_floors[IGH_LSE_LOW][i] = plain->rms_floors[IGH_LSE][i];
  }
}

bool igh_attention_judge_pass(const igh_attention *run, igh_pass pass, igh_text *report) {
  if (pass == IGH_BACKWARD && run->c.forward_only) return true;
  igh_exact exact = igh_exact_new(run, pass);
  igh_plain plain = igh_plain_new(&exact, pass);
  bool right = true;
  for (int operand = igh_first_output(pass); operand < igh_outputs_end(pass); operand++) {
    if (!exact.values[operand]) continue;
    if (operand == IGH_LSE_LOW && exact.values[IGH_LSE]) expect_rest_of_lse(&exact, &plain);
    const row_reader reader = reader_new(&run->tensors[operand], plain.values[operand]);
    right &= judge_elements(&exact, &plain, operand, &reader, report) &&
             judge_rows(&exact, &plain, operand, &reader, report);
    reader_free(&reader);
  }
  igh_plain_free(&plain);
  igh_exact_free(&exact);
  return right;
}

bool igh_attention_judge(const igh_attention *run, igh_text *report) {
  return igh_attention_judge_pass(run, IGH_FORWARD, report) &&
         igh_attention_judge_pass(run, IGH_BACKWARD, report);
}
