/* Scatter-add on a device: clear (to overwrite), sort and rank or else group, sum the leaves, and
 * fold each level. */
#include "bwd/scatter/scatter.h"

#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

/* Long enough to hide a window's start; short enough that every team gets a mix of hot rows and
 * single ones, which move three times the bytes. */
enum { LONGEST_WINDOW = 256 };
enum { WARP_SIZE = 32 };
/* The short path. A block goes through all the ids once for each of its classes. */
enum { USUAL_CLASSES = 128, MOST_CLASSES_A_BLOCK = 4, PREFETCHED_BYTES = 24 << 20 };

#define KERNEL_PAIR(Table, Value) \
  {&ig_scatter_scalar_##Table##_##Value, &ig_scatter_vector_##Table##_##Value},
static const ig_kernel *const leaf_kernels[][2] = {IG_ROW_TYPE_PAIRS(KERNEL_PAIR)};

/* Offsets in the workspace. */
typedef struct {
  ig_sort_buffers sort;
  size_t node_counts;
  size_t partials[IG_SCATTER_MOST_LEVELS], node_ends[IG_SCATTER_MOST_LEVELS];
} tree_buffers;

static int64_t span_of(int level) {
  return (int64_t)1 << (IG_SCATTER_LEAF_BITS + level * IG_SCATTER_FAN_BITS);
}

static ig_status shape_tree(const ig_rows_problem *problem, ig_scatter_tree *tree) {
  *tree = (ig_scatter_tree){.problem = *problem, .level_count = 1};
  IG_TRY(ig_choose_entry_format(problem, &tree->format));
  /* No segment is longer than a column of ids. */
  while (tree->format.count > 0 && problem->count > span_of(tree->level_count - 1)) {
    tree->level_count++;
  }
  tree->columns = tree->format.per_element ? 1 : problem->width;
  tree->pitch = ig_count_groups(tree->columns, IG_SCATTER_FOLD_PACKET) * IG_SCATTER_FOLD_PACKET;
  return IG_OK;
}

static tree_buffers reserve(ig_workspace *layout, const ig_scatter_tree *tree) {
  tree_buffers buffers = {.sort = ig_sort_reserve(layout, &tree->format)};
  if (tree->format.count == 0) return buffers;
  buffers.node_counts = ig_workspace_add(layout, IG_SCATTER_MOST_LEVELS, sizeof(uint32_t));
  for (int level = 0; level + 1 < tree->level_count; level++) {
    const uint64_t spans = (uint64_t)ig_count_groups(tree->format.count, span_of(level));
    buffers.partials[level] =
        ig_workspace_add(layout, (uint64_t)tree->pitch, 2 * spans * sizeof(float));
    buffers.node_ends[level + 1] = ig_workspace_add(layout, spans, sizeof(uint32_t));
  }
  return buffers;
}

static void bind(ig_scatter_tree *tree, char *workspace, const tree_buffers *buffers) {
  tree->entries = (uint64_t *)(workspace + buffers->sort.sorted);
  tree->marks = (uint32_t *)(workspace + buffers->sort.spare); /* free once the sort is done */
  tree->node_counts = (uint32_t *)(workspace + buffers->node_counts);
  for (int level = 0; level + 1 < tree->level_count; level++) {
    tree->levels[level].partials = (float *)(workspace + buffers->partials[level]);
    tree->levels[level + 1].node_ends = (uint32_t *)(workspace + buffers->node_ends[level + 1]);
  }
}

static ig_status clear_table(const ig_device *device, const ig_rows_problem *problem) {
  if (problem->table_rows == 0 || problem->width == 0) return IG_OK;
  const ig_tensor *table = &problem->args.table;
  const int bytes = ig_dtype_bytes(table->dtype);
  const int elements =
      ig_rows_hold_vectors(table, IG_VECTOR_BYTES / bytes) ? IG_VECTOR_BYTES / bytes : 1;
  const int64_t packets = problem->width / elements;
  const int64_t teams = ig_count_teams(device, &ig_scatter_clear, packets);
  const ig_scatter_clear_params params = {
      .data = table->data,
      .rows = problem->table_rows,
      .packets = packets,
      .teams = teams < problem->table_rows ? teams : problem->table_rows,
      .row_bytes = table->strides[0] * bytes,
      .packet_step_bytes = table->strides[1] * elements * bytes,
      .packet_bytes = elements * bytes};
  return ig_launch_threads(device, &ig_scatter_clear, params.teams * packets, &params,
                           IG_AFTER_PREVIOUS);
}

/* How many of an id's low bits choose its block on the short path; -1 if that path will not do. */
static int count_class_bits(const ig_device *device, const ig_scatter_tree *tree) {
  if (tree->format.per_element || tree->format.count > IG_GROUP_MOST_IDS) return -1;
  int bits = 0;
  while ((2 << bits) <= device->sms && (2 << bits) <= USUAL_CLASSES) bits++;
  while ((tree->problem.table_rows - 1) >> (bits + IG_SORT_DIGIT_BITS) > 0) {
    if ((2 << bits++) > MOST_CLASSES_A_BLOCK * device->sms) return -1;
  }
  return bits;
}

static ig_status group(const ig_device *device, const ig_scatter_tree *tree, int class_bits,
                       const ig_context *context) {
  ig_scatter_group_params params = {
      .tree = *tree, .faults = context->faults, .class_bits = class_bits};
  const ig_tensor *values = &tree->problem.args.values;
  const int bytes = ig_dtype_bytes(values->dtype);
  const int64_t width = tree->problem.width;
  if (width > 0 && width <= PREFETCHED_BYTES / bytes &&
      ig_rows_hold_vectors(values, IG_VECTOR_BYTES / bytes)) {
    params.row_bytes = (int)width * bytes;
    const int most_rows = PREFETCHED_BYTES / params.row_bytes;
    params.prefetched_rows = most_rows < values->shape[0] ? most_rows : (int)values->shape[0];
    params.row_step_bytes = values->strides[0] * bytes;
  }
  ig_note_kernels("short path");
  return ig_launch_threads(device, &ig_scatter_group, (int64_t)IG_SORT_THREADS << class_bits,
                           &params, IG_AFTER_PREVIOUS);
}

static ig_status sum_leaves(const ig_device *device, const ig_scatter_tree *tree,
                            ig_launch_order order) {
  const ig_row_access access = ig_choose_row_access(&tree->problem);
  const ig_kernel *kernel = leaf_kernels[access.type_pair][access.vectors];
  ig_note_row_access("scatter-add", &tree->problem, &access);
  const int64_t count = tree->format.count;
  const int64_t packets = tree->format.per_element ? 1 : access.packets;
  const int64_t teams = ig_count_teams(device, kernel, packets);
  const int64_t turns = ig_count_groups(count, teams * LONGEST_WINDOW);
  int64_t window = ig_count_groups(count, teams * turns);
  if (window < IG_SCATTER_BATCH) window = IG_SCATTER_BATCH;
  const ig_scatter_leaves_params params = {.tree = *tree,
                                           .packets = packets,
                                           .windows = ig_count_groups(count, window),
                                           .window_entries = (uint32_t)window};
  return ig_launch_threads(device, kernel, params.windows * packets, &params, order);
}

ig_status ig_device_scatter_add(const ig_context *context, const ig_rows_problem *problem,
                                size_t *query) {
  ig_device device;
  IG_TRY(ig_device_open(context, &device));
  ig_scatter_tree tree;
  IG_TRY(shape_tree(problem, &tree));
  ig_workspace layout = {0};
  const tree_buffers buffers = reserve(&layout, &tree);
  char *workspace = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &workspace));
  if (query != NULL) return IG_OK;

  if (problem->args.overwrite) IG_TRY(clear_table(&device, problem));
  if (tree.format.count == 0) return IG_OK;
  bind(&tree, workspace, &buffers);
  /* A kernel that starts early would wait on multiprocessors that the caller wants free. */
  const ig_launch_order order = context->max_sms > 0 ? IG_AFTER_PREVIOUS : IG_OVERLAP_PREVIOUS;
  const int class_bits = count_class_bits(&device, &tree);
  if (class_bits >= 0) {
    IG_TRY(group(&device, &tree, class_bits, context));
  } else {
    const ig_sort_job job = {*problem, tree.format, context->faults};
    IG_TRY(ig_sort_entries(&device, &job, workspace, &buffers.sort, order));
    IG_TRY(ig_launch_threads(&device, &ig_scatter_rank, tree.format.count, &tree, order));
  }
  if (problem->width == 0) return IG_OK; /* the ids have been checked */

  IG_TRY(sum_leaves(&device, &tree, order));
  const int64_t fold_threads = ig_count_groups(tree.columns, IG_SCATTER_FOLD_COLUMNS) * WARP_SIZE;
  for (int level = 1; level < tree.level_count; level++) {
    const ig_scatter_fold_params params = {.tree = tree, .level = level};
    const int64_t most_nodes = tree.format.count / span_of(level - 1);
    IG_TRY(ig_launch_threads(&device, &ig_scatter_fold, most_nodes * fold_threads, &params, order));
  }
  return IG_OK;
}
