/* The check of the offsets of bags. The bags before the first bad one are good. */
#ifndef IG_CORE_ROWS_BAGS_H
#define IG_CORE_ROWS_BAGS_H

#include "core/rows/access.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  IG_FEW_BAGS = 16384, /* up to here, a block that needs the offsets can check them all itself */
  IG_MOST_CHECKERS = 128
};

/* A checker is a block of a kernel ahead. Its verdict is the first bad bag of its share. */
typedef struct {
  uint32_t *faults;
  int checkers; /* 0: each block checks for itself */
  /* With several copies, each lies at the start of a block's part of the entries. */
  int copies;
  uint32_t *verdicts;
  int64_t stride;
} ig_bag_check;

/* Launches up to `most` checkers and sets check->checkers. They also zero any `node_counts`. */
ig_status ig_launch_checkers(ig_launch_chain *chain, const ig_rows_problem *problem, int64_t most,
                             ig_bag_check *check, uint32_t *node_counts);

typedef struct {
  ig_rows_problem problem;
  ig_bag_check check;
  uint32_t *node_counts;
} ig_check_offsets_params;

extern const ig_kernel ig_check_offsets;

#ifdef __cplusplus
}
#endif
#endif
