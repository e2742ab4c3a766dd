/* What gather.c gives the kernels beside it. */
#ifndef IG_FWD_GATHER_GATHER_H
#define IG_FWD_GATHER_GATHER_H

#include "core/rows/bags.h"
#include "core/rows/tree.h"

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

typedef struct {
  ig_tree tree;
  ig_bag_check check;
} ig_bag_sums_params;

typedef struct {
  ig_rows_problem problem;
  ig_bag_check check;
  ig_tensor dots;
} ig_dots_params;

IG_ROW_TYPE_PAIRS(IG_DECLARE_ROW_KERNELS, ig_gather)
IG_ROW_TYPE_PAIRS(IG_DECLARE_ROW_KERNELS, ig_bag_sums)
IG_ROW_TYPE_PAIRS(IG_DECLARE_ROW_KERNELS, ig_dots)

#ifdef __cplusplus
}
#endif
#endif
