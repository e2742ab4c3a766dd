#include "core/rows/tree.h"

#include "core/base/report.h"
#include "core/base/tensor.h"

enum { WARP_SIZE = 32 };
/* Each slab's blocks read the ids again, and a narrower one would split a line of the cache. */
enum { LEAST_SLAB_BYTES = 256, LEAST_BLOCKS_A_SLAB = 4, LEAST_ITEMS_A_BLOCK = 8 };

static int64_t span_of(int level) {
  return (int64_t)1 << (IG_TREE_LEAF_BITS + level * IG_TREE_FAN_BITS);
}

ig_tree ig_tree_of(const ig_rows_problem *problem, uint32_t count, const ig_row_access *access) {
  const bool per_element = ig_has_id_per_element(problem);
  ig_tree tree = {.problem = *problem,
                  .count = count,
                  .level_count = 1,
                  .columns = per_element ? 1 : problem->width,
                  .slabs = 1,
                  .strip_packets = IG_LONGEST_STRIP,
                  .packets = per_element ? 1 : access->packets};
  tree.slab_packets = tree.packets;
  tree.pitch = ig_count_groups(tree.columns, IG_FOLD_PACKET) * IG_FOLD_PACKET;
  /* No segment is longer than a column of ids. */
  while (count > 0 && problem->count > span_of(tree.level_count - 1)) tree.level_count++;
  return tree;
}

ig_tree_buffers ig_tree_reserve(ig_workspace *layout, const ig_tree *tree) {
  ig_tree_buffers buffers = {0};
  if (tree->level_count == 1) return buffers;
  buffers.node_counts = ig_workspace_add(layout, IG_TREE_MOST_LEVELS, sizeof(uint32_t));
  for (int level = 0; level + 1 < tree->level_count; level++) {
    const uint64_t spans = (uint64_t)ig_count_groups(tree->count, span_of(level));
    buffers.partials[level] =
        ig_workspace_add(layout, (uint64_t)tree->pitch, 2 * spans * sizeof(float));
    buffers.nodes[level + 1] = ig_workspace_add(layout, spans, sizeof(ig_tree_node));
  }
  return buffers;
}

void ig_tree_bind(ig_tree *tree, char *workspace, const ig_tree_buffers *buffers) {
  if (tree->level_count == 1) return;
  tree->node_counts = (uint32_t *)(workspace + buffers->node_counts);
  for (int level = 0; level + 1 < tree->level_count; level++) {
    tree->levels[level].partials = (float *)(workspace + buffers->partials[level]);
    tree->levels[level + 1].nodes = (ig_tree_node *)(workspace + buffers->nodes[level + 1]);
  }
}

int ig_tree_in_one_launch(ig_tree *tree, const ig_device *device, int64_t items) {
  _Static_assert(LEAST_SLAB_BYTES / sizeof(float) % IG_FOLD_COLUMNS == 0, "a fold stays in a slab");
  tree->one_launch = true;
  if (tree->packets > 0) {
    const int64_t least =
        LEAST_SLAB_BYTES / ig_dtype_bytes(tree->from.dtype) / (tree->columns / tree->packets);
    const int64_t most_slabs = ig_count_groups(device->sms, LEAST_BLOCKS_A_SLAB);
    tree->slab_packets = ig_count_groups(tree->packets, least * most_slabs) * least;
    tree->slabs = (int)ig_count_groups(tree->packets, tree->slab_packets);
  }
  const int64_t wanted = 1 + items / LEAST_ITEMS_A_BLOCK;
  const int fitting = device->sms / tree->slabs;
  ig_note_kernels("one launch");
  return wanted < fitting ? (int)wanted : fitting;
}

ig_status ig_tree_fold(ig_launch_chain *chain, const ig_tree *tree) {
  if (tree->one_launch || tree->columns == 0) return IG_OK;
  const int64_t threads_a_node = ig_count_groups(tree->columns, IG_FOLD_COLUMNS) * WARP_SIZE;
  for (int level = 1; level < tree->level_count; level++) {
    const ig_fold_params params = {.tree = *tree, .level = level};
    const int64_t most_nodes = tree->count / span_of(level - 1);
    IG_TRY(ig_launch_threads(chain, &ig_tree_fold_level, most_nodes * threads_a_node, &params));
  }
  return IG_OK;
}
