/* One call on an ig_rows, built on a backend: guarded tensors and a dirty workspace.
 * A function that takes a report returns false after adding lines that say what is wrong. */
#ifndef IGH_ROWS_H
#define IGH_ROWS_H

#include "fuzz/harness/tensor.h"
#include "fuzz/harness/text.h"
#include "fuzz/harness/workspace.h"

typedef enum {
  IGH_SCATTER_ADD,
  IGH_GATHER,
  IGH_GATHER_DOT,
  IGH_ROWS_OPERATIONS
} igh_rows_operation;
typedef enum { IGH_UNIFORM, IGH_ZIPF, IGH_ONE_ID, IGH_SOME_BAD, IGH_SPREADS } igh_spread;
/* With one bag the others are empty. Ragged and skewed ones may leave entries out at both ends. */
typedef enum {
  IGH_NO_BAGS,
  IGH_EVEN_BAGS,
  IGH_RAGGED_BAGS,
  IGH_SKEWED_BAGS,
  IGH_ONE_BAG,
  IGH_BAGGINGS
} igh_bagging;

enum { IGH_FLOAT_TYPES = 3 };
extern const ig_dtype igh_float_types[IGH_FLOAT_TYPES];

/* Zeros mean IG_CUDA, f32, i64 ids by row, and packed tensors. */
typedef struct {
  ig_backend backend;
  int64_t rows, count, width;
  ig_dtype table_type, values_type, id_type;
  igh_spread spread;
  bool per_element, weighted, mean, overwrite, has_padding_id;
  int64_t padding_id;
  bool stochastic_rounding, has_rng; /* their numbers follow from the seed */
  igh_bagging bagging;
  int64_t bags;
  bool bag_mean;
  uint64_t seed;

  /* These must not change a result. */
  igh_layout table_layout, values_layout, ids_layout, weights_layout, rng_layout;
  igh_layout offsets_layout, dots_layout;
  ig_dtype offsets_type;
  int32_t max_sms;
  bool no_fault_word;
  igh_dirt workspace_dirt;
  size_t workspace_misalign;
} igh_rows_spec;

typedef struct {
  igh_rows_spec spec;
  igh_tensor table, ids, values, weights, rng, offsets, dots, faults;
  igh_workspace workspace;
} igh_rows;

/* Fills the mirrors from the seed. The caller may change them before a run. */
igh_rows igh_rows_new(igh_rows_spec spec);
/* Takes the mirrors of `from`, which has the same sizes; ids by row may become ids by element. */
igh_rows igh_rows_copy(const igh_rows *from, igh_rows_spec spec);
/* The same problem for the reference, in packed tensors. */
igh_rows_spec igh_rows_on_cpu(igh_rows_spec spec);
void igh_rows_free(igh_rows *run);
void igh_rows_describe(const igh_rows *run, igh_text *text);

/* Poisons what the call must overwrite, then takes the steps below round the call. */
bool igh_rows_run(igh_rows *run, igh_rows_operation operation, igh_text *report);

void igh_rows_upload(igh_rows *run);
ig_rows igh_rows_args(const igh_rows *run);
/* With a new workspace, or none if the query is refused. */
ig_context igh_rows_context(igh_rows *run, igh_rows_operation operation);
/* The call itself, with the tensors of `run`. */
ig_status igh_rows_call(const igh_rows *run, igh_rows_operation operation,
                        const ig_context *context);
/* Waits and downloads. Guards, gaps and inputs must be unchanged. */
bool igh_rows_collect(igh_rows *run, igh_rows_operation operation, igh_text *report);

uint32_t igh_rows_faults(const igh_rows *run);

static inline igh_tensor *igh_rows_output(igh_rows *run, igh_rows_operation operation) {
  if (operation == IGH_GATHER_DOT) return &run->dots;
  return operation == IGH_GATHER ? &run->values : &run->table;
}

/* Runs the case, and compares every element and the fault word with the reference. An element may
 * err by `epsilons` of f32 times the sum of its absolute terms, before its one rounding, which
 * may go either way if it is stochastic. */
bool igh_rows_check(igh_rows *run, igh_rows_operation operation, double epsilons, igh_text *report);
/* Whether two tensors of one shape and dtype have the same bits. */
bool igh_rows_same_bits(const igh_tensor *got, const igh_tensor *want, igh_text *report);
bool igh_rows_same_faults(const igh_rows *got, const igh_rows *want, igh_text *report);

#endif
