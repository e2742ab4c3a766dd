/* What scatter.c gives its kernels, but for the sort's. A segment of the tree is the entries of one
 * table row, or of one element. */
#ifndef IG_BWD_SCATTER_SCATTER_H
#define IG_BWD_SCATTER_SCATTER_H

#include "bwd/scatter/sort.h"
#include "core/rows/bags.h"
#include "core/rows/tree.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IG_GROUP_MOST_IDS = 16384, IG_GROUP_DIGIT_BITS = 9 };

/* An entry of a bag. Its weight is already divided for bag_mean. */
typedef struct {
  alignas(8) uint32_t bag;
  float weight;
} ig_bag_term;

typedef struct {
  ig_rows_problem problem;
  ig_bag_check check;
  ig_tensor ids; /* out: -1 for each entry that is not summed */
  ig_bag_term *terms;
} ig_bag_terms_params;

typedef struct {
  ig_sort_job job;
  uint64_t *entries; /* out */
  int class_bits;
} ig_scatter_group_params;

/* A lone entry is the only one of its row. */
typedef enum { IG_ALL_ENTRIES, IG_SHARED_ROWS, IG_LONE_ENTRIES } ig_entries_taken;

typedef struct {
  ig_tree tree;
  const ig_bag_term *bag_terms; /* NULL without bags */
  uint32_t *faults;
  /* For sorted entries alone. */
  const uint64_t *entries;
  ig_entry_format format;
  uint32_t chunks;
  ig_entries_taken takes;
} ig_scatter_params;

typedef struct {
  char *data;
  int64_t rows, packets, teams;
  int64_t row_bytes, packet_step_bytes;
  int packet_bytes;
} ig_scatter_clear_params;

extern const ig_kernel ig_scatter_bag_terms, ig_scatter_group;
extern const ig_kernel ig_scatter_clear, ig_scatter_clear_unnamed;
IG_ROW_TYPE_PAIRS(IG_DECLARE_ROW_KERNELS, ig_hashed_sums)
IG_ROW_TYPE_PAIRS(IG_DECLARE_ROW_KERNELS, ig_sorted_sums)

#ifdef __cplusplus
}
#endif
#endif
