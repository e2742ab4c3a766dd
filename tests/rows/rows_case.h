/* What the gather and scatter-add suites share. */
#ifndef IGT_ROWS_CASE_H
#define IGT_ROWS_CASE_H

#include "fuzz/harness/rows.h"

/* A suite's .init. Both skip the test without a device, and the second on the simulator too. */
void igt_need_device(void);
void igt_need_gpu(void);

igh_rows_spec igt_rows_random_spec(igh_random *random, int64_t most_ids);
igh_rows_spec igt_rows_random_bags(igh_random *random, int64_t most_ids);
/* Draws new values for the fields that must not change a result. */
void igt_rows_vary_storage(igh_rows_spec *spec, igh_random *random);
void igt_fill(igh_tensor *tensor, double value);

typedef struct {
  float weight, value;
} igt_term;

/* In the order that docs/scatter.md states. */
float igt_documented_sum(const igt_term *terms, int64_t count);

/* The harness's steps, as assertions. */
void igt_rows_finish(igh_rows *test, igh_rows_operation operation);
void igt_run_rows(igh_rows *test, igh_rows_operation operation);
void igt_check_rows(igh_rows *test, igh_rows_operation operation);
void igt_scatter(igh_rows *test);
void igt_gather(igh_rows *test);
void igt_check_scatter(igh_rows *test);
void igt_check_gather(igh_rows *test);
void igt_assert_same_bits(const igh_tensor *want, const igh_tensor *got, const igh_rows *test);

#endif
