/* One gather or scatter-add with its tensors, on the device or in f64 on the reference. */
#ifndef IGT_ROWS_CASE_H
#define IGT_ROWS_CASE_H

#include "fuzz/harness/tensor.h"
#include "fuzz/harness/workspace.h"

typedef enum { IGT_UNIFORM, IGT_ZIPF, IGT_ONE_ID, IGT_SOME_BAD, IGT_SPREADS } igt_spread;

/* Zeros mean f32, i64 ids by row, and packed tensors. */
typedef struct {
  int64_t rows, count, width;
  ig_dtype table_type, values_type, id_type;
  igt_spread spread;
  bool per_element, weighted, mean, overwrite, has_padding_id;
  int64_t padding_id;
  uint64_t seed;

  /* These must not change a result. */
  igh_layout table_layout, values_layout, ids_layout, weights_layout;
  int32_t max_sms;
  igh_dirt workspace_dirt;
  size_t workspace_misalign;
} igt_rows_spec;

typedef struct {
  igt_rows_spec spec;
  ig_backend backend;
  igh_tensor table, ids, values, weights, faults;
  igh_workspace workspace;
  char name[200];
} igt_rows;

enum { IGT_FLOAT_TYPES = 3 };
extern const ig_dtype igt_float_types[IGT_FLOAT_TYPES];

/* A suite's .init: skips the test without a device. */
void igt_need_device(void);

/* Fills the mirrors from the seed. A test may change them before it runs the case. */
igt_rows igt_rows_new(igt_rows_spec spec);
void igt_rows_free(igt_rows *test);
igt_rows_spec igt_rows_random_spec(igh_random *random, int64_t most_ids);
/* Draws new values for the fields that must not change a result. */
void igt_rows_vary_storage(igt_rows_spec *spec, igh_random *random);
void igt_fill(igh_tensor *tensor, double value);

/* The steps of a run. igt_rows_finish waits, downloads and checks the guards. */
void igt_rows_upload(igt_rows *test);
ig_rows igt_rows_args(const igt_rows *test);
ig_context igt_rows_context(igt_rows *test);
void igt_rows_finish(igt_rows *test);

void igt_scatter(igt_rows *test);
void igt_gather(igt_rows *test);
uint32_t igt_faults(const igt_rows *test);

/* These run the case and compare every element, and the fault word, with the reference. */
void igt_check_scatter(igt_rows *test);
void igt_check_gather(igt_rows *test);
void igt_assert_same_bits(const igh_tensor *a, const igh_tensor *b, const char *name);

#endif
