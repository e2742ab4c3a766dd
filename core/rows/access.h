/* What the host halves of gather and scatter-add share: which kernel suits a problem, and how its
 * threads spread over the rows. No choice made here changes a result's bits. */
#ifndef IG_CORE_ROWS_ACCESS_H
#define IG_CORE_ROWS_ACCESS_H

#include "core/base/problem.h"
#include "core/device/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IG_VECTOR_BYTES = 16, IG_ROWS_THREADS = 1024 };
enum { IG_STAGED_ENTRIES = 3072 }; /* that a block describes in shared memory at a time */

/* X(name, table's type, values' type), in the order of ig_row_access.type_pair. */
// clang-format off
#define IG_ROW_TYPE_PAIRS(X, name)                         \
  X(name, F32, F32)  X(name, F32, F16)  X(name, F32, Bf16) \
  X(name, F16, F32)  X(name, F16, F16)  X(name, F16, Bf16) \
  X(name, Bf16, F32) X(name, Bf16, F16) X(name, Bf16, Bf16)
// clang-format on

/* A kernel for each type pair, by elements and by vectors. IG_ROW_KERNELS defines them. */
#define IG_ROW_KERNEL_PAIR(prefix, Table, Value) \
  {&prefix##_scalar_##Table##_##Value, &prefix##_vector_##Table##_##Value},
#define IG_DECLARE_ROW_KERNELS(prefix, Table, Value) \
  extern const ig_kernel prefix##_scalar_##Table##_##Value, prefix##_vector_##Table##_##Value;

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

/* The launches of one call. The first waits for the stream, and the others overlap if they may. */
typedef struct {
  const ig_device *device;
  bool overlaps, begun;
} ig_launch_chain;

/* A kernel that starts early would wait on multiprocessors that the caller wants free. */
static inline ig_launch_chain ig_chain_for(const ig_device *device, const ig_context *context) {
  return (ig_launch_chain){.device = device, .overlaps = context->max_sms == 0};
}

/* At least one block, and no more than one to a multiprocessor. */
int ig_limit_blocks(const ig_device *device, int64_t blocks);
/* These two keep to that limit. */
ig_status ig_launch_blocks(ig_launch_chain *chain, const ig_kernel *kernel, int64_t blocks,
                           const void *params);
ig_status ig_launch_threads(ig_launch_chain *chain, const ig_kernel *kernel, int64_t threads,
                            const void *params);

#ifdef __cplusplus
}
#endif
#endif
