/* Judges a gather or scatter-add against the reference, or against another run. */
#include <math.h>
#include <string.h>

#include "fuzz/harness/mismatch.h"
#include "fuzz/harness/rows.h"
#include "support/element.h"

static igh_rows reference_of(const igh_rows *run) {
  igh_rows_spec spec = igh_rows_on_cpu(run->spec);
  spec.table_type = spec.values_type = IG_F64;
  spec.stochastic_rounding = false;
  return igh_rows_copy(run, spec);
}

static void drop_signs(igh_tensor *tensor) {
  for (int64_t i = 0; i < tensor->count; i++) {
    igh_tensor_set(tensor, i, fabs(igh_tensor_get(tensor, i)));
  }
}

static igh_mismatch no_mismatch(const igh_tensor *got) {
  return (igh_mismatch){"the output", {"row", "column"}, got->view};
}

/* The furthest that a value may be rounded in the direction of `sign`. */
static double rounded(ig_dtype type, double value, bool by_chance, double sign) {
  if (!by_chance || value == 0) return igh_round(type, value);
  const double step = fmax(ldexp(igh_epsilon(type), ilogb(value)), igh_tiniest(type));
  return sign * ceil(sign * value / step) * step;
}

static bool is_close(const igh_tensor *got, const igh_tensor *want, const igh_tensor *magnitude,
                     double epsilons, bool by_chance, igh_text *report) {
  const ig_dtype type = got->view.dtype;
  igh_mismatch mismatch = no_mismatch(got);
  for (int64_t i = 0; i < got->count; i++) {
    const igh_sample sample = {i, igh_tensor_get(got, i), igh_tensor_get(want, i),
                               epsilons * igh_epsilon(IG_F32) * igh_tensor_get(magnitude, i)};
    const bool within = sample.got >= rounded(type, sample.want - sample.allowed, by_chance, -1) &&
                        sample.got <= rounded(type, sample.want + sample.allowed, by_chance, 1);
    if (!within) igh_mismatch_add(&mismatch, sample);
  }
  return igh_mismatch_finish(&mismatch, report);
}

bool igh_rows_same_faults(const igh_rows *got, const igh_rows *want, igh_text *report) {
  if (igh_rows_faults(got) == igh_rows_faults(want)) return true;
  igh_say(report, "the fault word is %u, not %u\n", igh_rows_faults(got), igh_rows_faults(want));
  return false;
}

bool igh_rows_check(igh_rows *run, igh_rows_operation operation, double epsilons,
                    igh_text *report) {
  igh_rows_upload(run); /* settles the mirrors of broadcast tensors */
  igh_rows want = reference_of(run);
  igh_rows magnitude = reference_of(run);
  drop_signs(&magnitude.table);
  drop_signs(&magnitude.values);
  drop_signs(&magnitude.weights);
  const bool by_chance = run->spec.stochastic_rounding && operation == IGH_SCATTER_ADD;
  const bool right =
      igh_rows_run(&want, operation, report) && igh_rows_run(&magnitude, operation, report) &&
      igh_rows_run(run, operation, report) &&
      is_close(igh_rows_output(run, operation), igh_rows_output(&want, operation),
               igh_rows_output(&magnitude, operation), epsilons, by_chance, report) &&
      igh_rows_same_faults(run, &want, report);
  igh_rows_free(&want);
  igh_rows_free(&magnitude);
  return right;
}

bool igh_rows_same_bits(const igh_tensor *got, const igh_tensor *want, igh_text *report) {
  const int64_t first = igh_tensor_first_difference(got, want);
  if (first < 0) return true;
  const size_t size = igh_dtype_bytes(got->view.dtype);
  igh_mismatch mismatch = no_mismatch(got);
  for (int64_t i = first; i < got->count; i++) {
    const size_t at = (size_t)i * size;
    if (!memcmp((const char *)got->host + at, (const char *)want->host + at, size)) continue;
    igh_mismatch_add(&mismatch, (igh_sample){i, igh_tensor_get(got, i), igh_tensor_get(want, i)});
  }
  return igh_mismatch_finish(&mismatch, report);
}
