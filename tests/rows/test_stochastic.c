/* Stochastic rounding is the documented function on every path, and has no bias. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/curand/draws.h"
#include "tests/rows/rows_case.h"

TestSuite(stochastic, .init = igt_need_device);

static const ig_backend backends[] = {IG_CUDA, IG_CPU};

static igh_rows rounded_by_chance(igh_rows_spec spec) {
  spec.table_type = IG_BF16;
  spec.stochastic_rounding = true;
  return igh_rows_new(spec);
}

static float documented(const igh_rows *test, int64_t element, float sum) {
  ig_rows args = igh_rows_args(test);
  if (test->spec.has_rng) {
    args.seed += (uint64_t)(int64_t)igh_tensor_get(&test->rng, 0);
    args.offset += (uint64_t)(int64_t)igh_tensor_get(&test->rng, 1);
  }
  uint32_t bits = 0;
  memcpy(&bits, &sum, sizeof bits);
  bits += igt_curand_rounding_draw(args.seed, args.offset, (uint32_t)(element / test->spec.width),
                                   (uint32_t)(element % test->spec.width));
  bits &= 0xffff0000;
  memcpy(&sum, &bits, sizeof sum);
  return sum;
}

/* Multiples of 2^-10 sum exactly in any order. Zipf ids give roots at two levels of the tree. */
static void check_draws(igh_rows_spec spec) {
  enum { ROWS = 20, WIDTH = 24 };
  spec.rows = ROWS, spec.width = WIDTH, spec.spread = IGH_ZIPF;
  igh_rows test = rounded_by_chance(spec);
  igt_fill(&test.table, 3);
  float sums[ROWS * WIDTH];
  for (int i = 0; i < ROWS * WIDTH; i++) sums[i] = spec.overwrite ? 0 : 3;
  for (int64_t i = 0; i < test.values.count; i++) {
    igh_tensor_set(&test.values, i, round(igh_tensor_get(&test.values, i) * 32) / 1024);
    const int64_t id = (int64_t)igh_tensor_get(&test.ids, spec.per_element ? i : i / WIDTH);
    sums[id * WIDTH + i % WIDTH] += (float)igh_tensor_get(&test.values, i);
  }
  igt_scatter(&test);
  for (int i = 0; i < ROWS * WIDTH; i++) {
    cr_assert_eq(igh_tensor_get(&test.table, i), documented(&test, i, sums[i]), "element %d: %s", i,
                 ig_last_kernels());
  }
  igh_rows_free(&test);
}

Test(stochastic, every_path_draws_from_curand_as_documented) {
  for (int kind = 0; kind < 36; kind++) {
    check_draws((igh_rows_spec){.backend = backends[kind % 2],
                                .count = kind % 18 < 12 && kind % 4 == 0 ? 8200 : 600,
                                .values_type = igh_float_types[kind / 2 % 3],
                                .table_layout.misalign = kind / 6 % 3 == 1,
                                .per_element = kind / 6 % 3 == 2,
                                .has_rng = kind >= 18,
                                .overwrite = kind % 5 == 0,
                                .seed = (uint64_t)kind << 29});
  }
}

/* To nearest, every one of these updates would be lost. */
Test(stochastic, updates_below_half_a_step_add_up) {
  enum { WIDTH = 4096, CALLS = 64 };
  igh_rows test =
      rounded_by_chance((igh_rows_spec){.rows = 1, .count = 1, .width = WIDTH, .has_rng = true});
  for (int i = 0; i < WIDTH; i++) igh_tensor_set(&test.table, i, i % 2 ? 1.5 : -1.5);
  igt_fill(&test.values, 0x1p-10);
  for (int call = 0; call < CALLS; call++) {
    igh_tensor_set(&test.rng, 1, call);
    igt_scatter(&test);
  }
  for (int parity = 0; parity < 2; parity++) {
    double sum = 0;
    double squares = 0;
    for (int i = parity; i < WIDTH; i += 2) {
      const double steps = (igh_tensor_get(&test.table, i) - (parity ? 1.5 : -1.5)) * 128;
      sum += steps;
      squares += (steps - 8) * (steps - 8);
    }
    /* Independent draws make the steps binomial, with mean 8 and variance 7. */
    cr_expect_float_eq(sum * 2 / WIDTH, 8, 0.3);
    cr_expect_float_eq(squares * 2 / WIDTH, 7, 1.2);
  }
  igh_rows_free(&test);
}

Test(stochastic, what_bf16_holds_is_kept_and_a_nan_stays_one) {
  const double kept[] = {0, 1, -0x1.fep127, 0x1p-133, INFINITY, -INFINITY, NAN, 0.75};
  for (int i = 0; i < 2; i++) {
    igh_rows test = rounded_by_chance(
        (igh_rows_spec){.backend = backends[i], .rows = 1, .count = 1, .width = 800});
    igt_fill(&test.table, 0);
    for (int c = 0; c < 800; c++) igh_tensor_set(&test.values, c, kept[c % 8]);
    for (int c = 6; c < 800; c += 8) ((uint32_t *)test.values.host)[c] = INT32_MAX;
    igt_scatter(&test);
    for (int c = 0; c < 800; c++) {
      const double got = igh_tensor_get(&test.table, c);
      cr_assert(isnan(kept[c % 8]) ? isnan(got) : got == kept[c % 8], "column %d is %g", c, got);
    }
    igh_rows_free(&test);
  }
}
