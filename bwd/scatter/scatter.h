/* What scatter.c gives the kernels that follow the sort.
 *
 * The sorted entries of one table row (or element) are a segment, and an entry's rank is its place
 * in its segment. A segment is summed by a tree that follows the ranks alone: a leaf, at level 0,
 * covers 64 entries, and a node above it 256 nodes of the level below. The lowest node that covers
 * the whole segment is its root and updates the table; the others leave partial sums. */
#ifndef IG_BWD_SCATTER_SCATTER_H
#define IG_BWD_SCATTER_SCATTER_H

#include "bwd/scatter/sort.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  IG_SCATTER_LEAF_BITS = 6,
  IG_SCATTER_FAN_BITS = 8,
  IG_SCATTER_MOST_LEVELS = 5,   /* enough for 2^31 entries */
  IG_SCATTER_FOLD_PACKET = 4,   /* partial sums that a thread loads at once */
  IG_SCATTER_FOLD_COLUMNS = 32, /* of a node, for each warp */
  IG_SCATTER_BATCH = 8          /* entries that a thread has in flight at the leaves */
};

enum { IG_GROUP_MOST_IDS = 16384 };

typedef struct {
  float *partials;     /* [2 for each span of this level, pitch]; not at the top level */
  uint32_t *node_ends; /* each node's last entry, in any order; not at the leaves */
} ig_scatter_level;

typedef struct {
  ig_rows_problem problem;
  ig_entry_format format;
  uint64_t *entries;
  uint32_t *marks;       /* for each entry: 2 * rank, plus 1 if it ends its segment; 0 if skipped */
  uint32_t *node_counts; /* for each level */
  ig_scatter_level levels[IG_SCATTER_MOST_LEVELS];
  int level_count;
  int64_t columns; /* of a segment's sum: the width, or 1 with an id for each element */
  int64_t pitch;
} ig_scatter_tree;

typedef struct {
  ig_scatter_tree tree;
  uint32_t *faults;
  int class_bits;
  int prefetched_rows, row_bytes; /* of `values` */
  int64_t row_step_bytes;
} ig_scatter_group_params;

typedef struct {
  ig_scatter_tree tree;
  int64_t packets; /* threads in a team */
  int64_t windows;
  uint32_t window_entries;
} ig_scatter_leaves_params;

typedef struct {
  ig_scatter_tree tree;
  int level;
} ig_scatter_fold_params;

typedef struct {
  char *data;
  int64_t rows, packets, teams;
  int64_t row_bytes, packet_step_bytes;
  int packet_bytes;
} ig_scatter_clear_params;

extern const ig_kernel ig_scatter_clear, ig_scatter_group, ig_scatter_rank, ig_scatter_fold;
#define IG_DECLARE_SCATTER(Table, Value) \
  extern const ig_kernel ig_scatter_scalar_##Table##_##Value, ig_scatter_vector_##Table##_##Value;
IG_ROW_TYPE_PAIRS(IG_DECLARE_SCATTER)

#ifdef __cplusplus
}
#endif
#endif
