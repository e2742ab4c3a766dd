/* The sums of scatter-add and of bags, for the host and the kernels.
 *
 * The entries of one sum are a segment, and an entry's rank is its place in its segment. Segments
 * lie one after the other. Each is summed by a tree that follows the ranks alone: a leaf, at level
 * 0, covers 64 entries, and a node above it 256 nodes of the level below. The lowest node that
 * covers the whole segment is its root and writes the result; the others leave partial sums. */
#ifndef IG_CORE_ROWS_TREE_H
#define IG_CORE_ROWS_TREE_H

#include "core/base/workspace.h"
#include "core/rows/access.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  IG_TREE_LEAF_BITS = 6,
  IG_TREE_FAN_BITS = 8,
  IG_TREE_MOST_LEVELS = 5, /* enough for 2^31 entries */
  IG_FOLD_PACKET = 4,      /* partial sums that a thread loads at once */
  IG_FOLD_COLUMNS = 32,    /* of a node, for each warp */
  IG_LONGEST_STRIP = 4096, /* packets */
  /* A chunk is staged with the earlier entries of its first leaf. */
  IG_LONGEST_CHUNK = IG_STAGED_ENTRIES - (1 << IG_TREE_LEAF_BITS),
  IG_ONE_LAUNCH_IDS = 8192
};

/* Where a segment's sum goes, and what it is divided by. */
typedef struct {
  int64_t row;
  uint32_t column, divisor;
} ig_tree_place;

typedef struct {
  ig_tree_place place;
  uint32_t last, mark; /* its last entry, and that one's Mark (core/rows/tree.cuh) */
} ig_tree_node;

typedef struct {
  float *partials;     /* [2 for each span of this level, pitch]; not at the top level */
  ig_tree_node *nodes; /* in any order; not at the leaves */
} ig_tree_level;

typedef struct {
  ig_rows_problem problem;
  ig_tensor from, to;   /* rows of the first are summed into the second */
  bool adds, by_chance; /* to what `to` holds; with stochastic rounding */
  bool one_launch;      /* a block has whole segments, and folds them itself */
  uint32_t count;       /* entries */
  int level_count;
  int64_t columns; /* of a segment's sum: the width, or 1 with an id for each element */
  int64_t pitch;
  /* Blocks share the packets of a row by slabs, and a block goes through its slab by strips. */
  int slabs, strip_packets;
  int64_t packets, slab_packets;
  uint32_t *node_counts; /* for each level; a kernel before the leaves zeroes them */
  ig_tree_level levels[IG_TREE_MOST_LEVELS];
} ig_tree;

/* Offsets in the workspace. */
typedef struct {
  size_t node_counts, partials[IG_TREE_MOST_LEVELS], nodes[IG_TREE_MOST_LEVELS];
} ig_tree_buffers;

/* With one slab, and neither `from` nor `to`. */
ig_tree ig_tree_of(const ig_rows_problem *problem, uint32_t count, const ig_row_access *access);
ig_tree_buffers ig_tree_reserve(ig_workspace *layout, const ig_tree *tree);
void ig_tree_bind(ig_tree *tree, char *workspace, const ig_tree_buffers *buffers);

/* Makes it one launch, and cuts rows into slabs so that one long segment still has many blocks.
 * Returns among how many blocks a slab's segments are to be shared, for that many items of work. */
int ig_tree_in_one_launch(ig_tree *tree, const ig_device *device, int64_t items);

/* Launches the levels above the leaves, unless the blocks of the leaves have done them. */
ig_status ig_tree_fold(ig_launch_chain *chain, const ig_tree *tree);

typedef struct {
  ig_tree tree;
  int level;
} ig_fold_params;

extern const ig_kernel ig_tree_fold_level;

#ifdef __cplusplus
}
#endif
#endif
