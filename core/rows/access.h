/* What the host halves of gather and scatter-add share: which kernel suits a problem, and how its
 * threads spread over the rows. No choice made here changes a result's bits. */
#ifndef IG_CORE_ROWS_ACCESS_H
#define IG_CORE_ROWS_ACCESS_H

#include "core/base/problem.h"
#include "core/device/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IG_VECTOR_BYTES = 16 };

/* X(table's type, values' type), in the order of ig_row_access.type_pair. */
// clang-format off
#define IG_ROW_TYPE_PAIRS(X)            \
  X(F32, F32)  X(F32, F16)  X(F32, Bf16) \
  X(F16, F32)  X(F16, F16)  X(F16, Bf16) \
  X(Bf16, F32) X(Bf16, F16) X(Bf16, Bf16)
// clang-format on

typedef struct {
  int type_pair;
  bool vectors;    /* a thread moves 16 bytes of the wider type at once; otherwise one element */
  int64_t packets; /* such moves in a row */
} ig_row_access;

static inline int64_t ig_count_groups(int64_t items, int64_t each) {
  return (items + each - 1) / each;
}

/* Whether every row of a matrix is made of aligned runs of `elements`. */
bool ig_rows_hold_vectors(const ig_tensor *matrix, int elements);
ig_row_access ig_choose_row_access(const ig_rows_problem *problem);
void ig_note_row_access(const char *operation, const ig_rows_problem *problem,
                        const ig_row_access *access);

/* A team has a thread for each packet of a row. How many fit the device at once; at least 1. */
int64_t ig_count_teams(const ig_device *device, const ig_kernel *kernel, int64_t packets);
/* Launches blocks for `threads` threads, but no more than one to a multiprocessor. */
ig_status ig_launch_threads(const ig_device *device, const ig_kernel *kernel, int64_t threads,
                            const void *params, ig_launch_order order);

#ifdef __cplusplus
}
#endif
#endif
