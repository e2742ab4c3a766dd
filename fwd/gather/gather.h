/* What gather.c gives the kernels of gather_kernels.cu. */
#ifndef IG_FWD_GATHER_GATHER_H
#define IG_FWD_GATHER_GATHER_H

#include "core/rows/access.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  ig_rows_problem problem;
  uint32_t *faults;
  int64_t id_column_stride;
  int64_t packets; /* at least 1: ids are checked even if rows are empty */
  int64_t teams;
} ig_gather_params;

#define IG_DECLARE_GATHER(Table, Value) \
  extern const ig_kernel ig_gather_scalar_##Table##_##Value, ig_gather_vector_##Table##_##Value;
IG_ROW_TYPE_PAIRS(IG_DECLARE_GATHER)

#ifdef __cplusplus
}
#endif
#endif
