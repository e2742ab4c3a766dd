#include "fuzz/harness/attention_rms.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/element.h"
#include "support/memory.h"
#include "support/vectors.h"

enum { CLASSES_A_SIGN = 512, CLASSES = 2 * CLASSES_A_SIGN, CLASS_BITS_A_PLACE = 2 };

struct igh_rms_row {
  int64_t width;
  int class_shift;
  int16_t slots[CLASSES]; /* a class's row of `alike`, counted from 1; 0 while it is empty */
  int16_t classes[CLASSES];
  int used;
  double *alike;  /* by class, the sum of its terms' errors; only `used` rows are set */
  double *common; /* the sum of the errors that have one sign */
  double squares; /* of each term's error */
  double peak;    /* the largest square of a partial sum */
  double certain; /* errors that count in full */
};

igh_rms_row *igh_rms_row_new(ig_dtype dtype, int64_t width) {
  igh_rms_row *row = igh_calloc(1, sizeof *row);
  row->width = width;
  row->class_shift = ilogb(igh_epsilon(dtype) / igh_epsilon(IG_F64)) - CLASS_BITS_A_PLACE;
  row->alike = igh_malloc(CLASSES * width, sizeof *row->alike);
  row->common = igh_calloc(width, sizeof *row->common);
  return row;
}

void igh_rms_row_free(igh_rms_row *row) {
  free(row->alike);
  free(row->common);
  free(row);
}

static inline double square_of(const double *values, int64_t width) {
  igh_four squares = {0};
  int64_t x = 0;
  for (; x + 8 <= width; x += 8) {
    const igh_four low = IGH_FOUR_AT(values + x);
    const igh_four high = IGH_FOUR_AT(values + x + 4);
    squares += low * low + high * high;
  }
  double square = IGH_FOUR_SUM(squares);
  for (; x < width; x++) square += values[x] * values[x];
  return square;
}

/* Factors round alike if their fractions agree to a quarter of the dtype's last place. */
static inline double *errors_of_class(igh_rms_row *row, double factor) {
  const union {
    double value;
    uint64_t bits;
  } f64 = {factor};
  int found = (int)((f64.bits >> row->class_shift) % CLASSES_A_SIGN);
  if (factor < 0) found += CLASSES_A_SIGN;
  if (!row->slots[found]) {
    memset(row->alike + row->used * row->width, 0, (size_t)row->width * sizeof *row->alike);
    row->classes[row->used++] = (int16_t)found;
    row->slots[found] = (int16_t)row->used;
  }
  return row->alike + (row->slots[found] - 1) * row->width;
}

IGH_WIDEST_VECTORS void igh_rms_row_add(igh_rms_row *row, igh_factor factor,
                                        const double *restrict source,
                                        const double *restrict partial, double flushed) {
  const int64_t width = row->width;
  row->certain += flushed * sqrt((double)width);
  /* A factor that may vanish errs to one side, as all its like do. */
  if (!(factor.error < fabs(factor.value))) {
    row->certain += factor.error * sqrt(square_of(source, width));
    return;
  }
  double *restrict alike = errors_of_class(row, factor.value);
  double *restrict common = row->common;
  const double error = copysign(factor.error, factor.value);
  igh_four squares = {0};
  igh_four partial_squares = {0};
  int64_t x = 0;
  for (; x + 4 <= width; x += 4) {
    const igh_four term = IGH_FOUR_AT(source + x);
    IGH_FOUR_AT(alike + x) += error * term;
    IGH_FOUR_AT(common + x) += factor.common * term;
    squares += term * term;
    partial_squares += IGH_FOUR_AT(partial + x) * IGH_FOUR_AT(partial + x);
  }
  double square = IGH_FOUR_SUM(squares);
  double reached = IGH_FOUR_SUM(partial_squares);
  for (; x < width; x++) {
    alike[x] += error * source[x];
    common[x] += factor.common * source[x];
    square += source[x] * source[x];
    reached += partial[x] * partial[x];
  }
  row->squares += error * error * square;
  if (reached > row->peak) row->peak = reached;
}

IGH_WIDEST_VECTORS void igh_rms_row_finish(igh_rms_row *row, const double *sum, double relative,
                                           double *floors) {
  const int64_t width = row->width;
  if (!row->used && row->certain == 0) return;
  double *all_alike = row->alike;
  if (!row->used) memset(all_alike, 0, (size_t)width * sizeof *all_alike);
  double class_squares = 0;
  for (int slot = 0; slot < row->used; slot++) {
    double *errors = row->alike + slot * width;
    row->slots[row->classes[slot]] = 0;
    class_squares += square_of(errors, width);
    if (!slot) continue;
    for (int64_t x = 0; x < width; x++) all_alike[x] += errors[x];
  }
  double square = square_of(sum, width);
  double floor = IGH_DEVIATIONS * sqrt(fmax(row->squares, class_squares)) +
                 sqrt(square_of(all_alike, width)) + sqrt(square_of(row->common, width)) +
                 IGH_STEADY_SUM_ERROR * sqrt(fmax(row->peak, square)) + relative * sqrt(square) +
                 row->certain;
  floor /= sqrt((double)width);
  for (int64_t x = 0; x < width; x++) floors[x] = floor;

  memset(row->common, 0, (size_t)width * sizeof *row->common);
  row->used = 0;
  row->squares = row->peak = row->certain = 0;
}
