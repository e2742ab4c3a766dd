#include "tests/rows/rows_case.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* f32 roundings allowed, as a share of the sum of the absolute terms. */
static const double sum_epsilons = 8;

void igt_need_device(void) {
  if (!igh_has_device()) cr_skip_test("IG_CUDA has no device here");
}

void igt_need_gpu(void) {
#ifdef IG_SIMULATED
  cr_skip_test("too large for the simulator");
#endif
  igt_need_device();
}

static bool one_in(igh_random *random, int64_t n) { return igh_random_between(random, 1, n) == 1; }

static int64_t draw_size(igh_random *random, int64_t most) {
  return (int64_t)pow((double)most + 1, igh_random_uniform(random));
}

igh_rows_spec igt_rows_random_spec(igh_random *random, int64_t most_ids) {
  igh_rows_spec spec = {.seed = igh_random_bits(random)};
  spec.rows = draw_size(random, 3000);
  spec.count = draw_size(random, most_ids);
  spec.width = draw_size(random, 9) * (one_in(random, 3) ? 1 : 8);
  spec.table_type = igh_float_types[igh_random_between(random, 0, IGH_FLOAT_TYPES - 1)];
  spec.values_type = igh_float_types[igh_random_between(random, 0, IGH_FLOAT_TYPES - 1)];
  spec.id_type = one_in(random, 2) ? IG_I32 : IG_I64;
  spec.spread = (igh_spread)igh_random_between(random, 0, IGH_SPREADS - 1);
  spec.per_element = one_in(random, 5);
  spec.weighted = one_in(random, 2);
  spec.mean = one_in(random, 3);
  spec.overwrite = one_in(random, 3);
  spec.has_padding_id = one_in(random, 3);
  if (spec.has_padding_id) spec.padding_id = igh_random_between(random, -1, 1);
  spec.stochastic_rounding = spec.table_type == IG_BF16 && one_in(random, 2);
  spec.has_rng = one_in(random, 2);
  return spec;
}

igh_rows_spec igt_rows_random_bags(igh_random *random, int64_t most_ids) {
  igh_rows_spec spec = igt_rows_random_spec(random, most_ids);
  spec.per_element = false;
  spec.bagging = (igh_bagging)igh_random_between(random, IGH_EVEN_BAGS, IGH_BAGGINGS - 1);
  spec.bags = draw_size(random, 2 * spec.count);
  spec.bag_mean = one_in(random, 2);
  return spec;
}

static igh_layout draw_layout(igh_random *random, bool matrix) {
  igh_layout layout = {0};
  if (one_in(random, 2)) layout.pad[0] = igh_random_between(random, 1, 2) * 4;
  if (one_in(random, 3)) layout.flip = 1;
  if (one_in(random, 2)) return layout; /* vectors may still fit */
  layout.misalign = igh_random_between(random, 0, 3);
  if (matrix) {
    if (one_in(random, 3)) memcpy(layout.order, (int[]){1, 0, 2, 3}, sizeof layout.order);
    layout.pad[1] = igh_random_between(random, 0, 1);
    layout.flip |= one_in(random, 3) ? 2 : 0;
  }
  return layout;
}

void igt_rows_vary_storage(igh_rows_spec *spec, igh_random *random) {
  spec->table_layout = draw_layout(random, true);
  spec->values_layout = draw_layout(random, true);
  spec->ids_layout = draw_layout(random, spec->per_element);
  spec->weights_layout = draw_layout(random, false);
  spec->rng_layout = draw_layout(random, false);
  spec->offsets_layout = draw_layout(random, false);
  spec->dots_layout = draw_layout(random, false);
  spec->offsets_type = one_in(random, 2) ? IG_I32 : IG_I64;
  spec->max_sms = (int32_t)igh_random_between(random, 0, 3);
  spec->workspace_dirt = (igh_dirt)igh_random_between(random, 0, IGH_DIRT_KINDS - 1);
  spec->workspace_misalign = (size_t)igh_random_between(random, 0, 255);
}

void igt_fill(igh_tensor *tensor, double value) {
  for (int64_t i = 0; i < tensor->count; i++) igh_tensor_set(tensor, i, value);
}

float igt_documented_sum(const igt_term *terms, int64_t count) {
  enum { LEAF = 64, FAN = 256, STRANDS = 4 };
  float *sums = igh_calloc(count / LEAF + 1, sizeof(float));
  for (int64_t i = 0; i < count; i++) {
    sums[i / LEAF] = fmaf(terms[i].weight, terms[i].value, sums[i / LEAF]);
  }
  for (int64_t left = (count + LEAF - 1) / LEAF; left > 1; left = (left + FAN - 1) / FAN) {
    for (int64_t first = 0; first < left; first += FAN) {
      float strands[STRANDS] = {0};
      for (int64_t i = first; i < left && i < first + FAN; i++) strands[i % STRANDS] += sums[i];
      sums[first / FAN] = (strands[0] + strands[1]) + (strands[2] + strands[3]);
    }
  }
  const float sum = sums[0];
  free(sums);
  return sum;
}

static void require(bool right, const igh_rows *test, const igh_text *report) {
  igh_text name = {0};
  if (!right) igh_rows_describe(test, &name);
  cr_assert(right, "%s%s", report->data, name.data);
}

void igt_rows_finish(igh_rows *test, igh_rows_operation operation) {
  igh_text report = {0};
  require(igh_rows_collect(test, operation, &report), test, &report);
}

void igt_run_rows(igh_rows *test, igh_rows_operation operation) {
  igh_text report = {0};
  require(igh_rows_run(test, operation, &report), test, &report);
}

void igt_check_rows(igh_rows *test, igh_rows_operation operation) {
  igh_text report = {0};
  require(igh_rows_check(test, operation, sum_epsilons, &report), test, &report);
}

void igt_scatter(igh_rows *test) { igt_run_rows(test, IGH_SCATTER_ADD); }
void igt_gather(igh_rows *test) { igt_run_rows(test, IGH_GATHER); }
void igt_check_scatter(igh_rows *test) { igt_check_rows(test, IGH_SCATTER_ADD); }
void igt_check_gather(igh_rows *test) { igt_check_rows(test, IGH_GATHER); }

void igt_assert_same_bits(const igh_tensor *want, const igh_tensor *got, const igh_rows *test) {
  igh_text report = {0};
  require(igh_rows_same_bits(got, want, &report), test, &report);
}
