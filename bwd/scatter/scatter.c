/* Scatter-add on a device. Few ids take one launch. More are sorted or grouped first, and the
 * levels of the tree follow. Bags are first turned into plain entries. */
#include "bwd/scatter/scatter.h"

#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

/* Entries for each team. With more, a block's chunks would not mix hot rows and single ones, which
 * move three times the bytes. */
enum { TEAM_ENTRIES = 64 };
/* The short path. A block goes through all the ids once for each of its classes. */
enum { USUAL_CLASSES = 128, MOST_CLASSES_A_BLOCK = 4 };
enum { PREFETCHED_BYTES = 24 << 20, PIECE_BYTES = 4096 };
/* The entries of a bag read its row far apart in time. So all blocks go through the columns by
 * strips, of which all the bags together have about this much for each multiprocessor, which stays
 * in L2. */
enum { CACHED_BYTES = 32 << 10, LEAST_STRIP_BYTES = 256 };
/* When strips are slow enough, and lone entries likely enough, to give those a launch. */
enum { LEAST_STRIPS = 4, MOST_ENTRIES_A_ROW = 2 };
/* When it pays to find the rows that no id names, and to clear only those. */
enum { MOST_ROWS_AN_ID = 4, LEAST_SPARED_BYTES = 512 };

static const ig_kernel *const hashed_kernels[][2] = {
    IG_ROW_TYPE_PAIRS(IG_ROW_KERNEL_PAIR, ig_hashed_sums)};
static const ig_kernel *const sorted_kernels[][2] = {
    IG_ROW_TYPE_PAIRS(IG_ROW_KERNEL_PAIR, ig_sorted_sums)};

typedef struct {
  ig_launch_chain chain;
  ig_row_access access;
  ig_scatter_params params;
  char *workspace;
  /* Offsets in it. */
  ig_sort_buffers sort;
  ig_tree_buffers tree;
  size_t verdicts, bag_ids, bag_terms;
} scatter_plan;

static void reserve(scatter_plan *plan, ig_workspace *layout) {
  const ig_rows_problem *problem = &plan->params.tree.problem;
  plan->sort = ig_sort_reserve(layout, &plan->params.format);
  plan->tree = ig_tree_reserve(layout, &plan->params.tree);
  if (!ig_has_bags(problem)) return;
  const uint64_t count = (uint64_t)problem->count;
  plan->verdicts = ig_workspace_add(layout, IG_MOST_CHECKERS, sizeof(uint32_t));
  plan->bag_ids =
      ig_workspace_add(layout, count, (uint64_t)ig_dtype_bytes(problem->args.ids.dtype));
  plan->bag_terms = ig_workspace_add(layout, count, sizeof(ig_bag_term));
}

/* The later kernels then see checked ids, with -1 for padding, and each one's bag and weight. */
static ig_status list_bag_terms(scatter_plan *plan) {
  ig_rows_problem *problem = &plan->params.tree.problem;
  ig_bag_terms_params params = {
      .problem = *problem,
      .check = {.faults = plan->params.faults,
                .copies = 1,
                .verdicts = (uint32_t *)(plan->workspace + plan->verdicts),
                .stride = 1},
      .ids = ig_tensor1(plan->workspace + plan->bag_ids, problem->args.ids.dtype, problem->count),
      .terms = (ig_bag_term *)(plan->workspace + plan->bag_terms)};
  if (problem->bags > IG_FEW_BAGS) {
    IG_TRY(ig_launch_checkers(&plan->chain, problem, IG_MOST_CHECKERS, &params.check, NULL));
  }
  problem->args.ids = params.ids;
  problem->args.has_padding_id = true;
  problem->args.padding_id = -1;
  plan->params.bag_terms = params.terms;
  return ig_launch_threads(&plan->chain, &ig_scatter_bag_terms, problem->count, &params);
}

static bool clears_unnamed_rows_alone(const scatter_plan *plan) {
  const ig_rows_problem *problem = &plan->params.tree.problem;
  const ig_tensor *table = &problem->args.table;
  const int bytes = ig_dtype_bytes(table->dtype);
  return !plan->params.format.per_element && problem->width >= LEAST_SPARED_BYTES / bytes &&
         ig_rows_hold_vectors(table, IG_VECTOR_BYTES / bytes) &&
         problem->table_rows >= plan->chain.device->sms &&
         problem->table_rows <= MOST_ROWS_AN_ID * problem->count;
}

static ig_status clear_table(scatter_plan *plan) {
  const ig_rows_problem *problem = &plan->params.tree.problem;
  if (!problem->args.overwrite || problem->table_rows == 0 || problem->width == 0) return IG_OK;
  if (clears_unnamed_rows_alone(plan)) {
    return ig_launch_blocks(&plan->chain, &ig_scatter_clear_unnamed, problem->table_rows,
                            &plan->params);
  }
  const ig_tensor *table = &problem->args.table;
  const int bytes = ig_dtype_bytes(table->dtype);
  const int elements =
      ig_rows_hold_vectors(table, IG_VECTOR_BYTES / bytes) ? IG_VECTOR_BYTES / bytes : 1;
  const int64_t packets = problem->width / elements;
  const int64_t teams = ig_count_teams(plan->chain.device, &ig_scatter_clear, packets);
  const ig_scatter_clear_params params = {
      .data = table->data,
      .rows = problem->table_rows,
      .packets = packets,
      .teams = teams < problem->table_rows ? teams : problem->table_rows,
      .row_bytes = table->strides[0] * bytes,
      .packet_step_bytes = table->strides[1] * elements * bytes,
      .packet_bytes = elements * bytes};
  return ig_launch_threads(&plan->chain, &ig_scatter_clear, params.teams * packets, &params);
}

/* How many of an id's low bits choose its block on the short path; -1 if that path will not do. */
static int count_class_bits(const ig_device *device, const ig_sort_job *job) {
  _Static_assert((int)IG_GROUP_MOST_IDS <= IG_SHORT_SORT, "its entries never hold values");
  if (job->format.per_element || job->format.count > IG_GROUP_MOST_IDS) return -1;
  int bits = 0;
  while ((2 << bits) <= device->sms && (2 << bits) <= USUAL_CLASSES) bits++;
  while ((job->problem.table_rows - 1) >> (bits + IG_GROUP_DIGIT_BITS) > 0) {
    if ((2 << bits++) > MOST_CLASSES_A_BLOCK * device->sms) return -1;
  }
  return bits;
}

/* With `in_part`, it takes the first rows of values that are too many for L2. */
static ig_prefetch choose_prefetch(const ig_tensor *values, bool in_part) {
  const int bytes = ig_dtype_bytes(values->dtype);
  const int64_t width = values->shape[1];
  if (width == 0 || width > PREFETCHED_BYTES / bytes) return (ig_prefetch){0};
  const int row_bytes = (int)width * bytes;
  int rows = PREFETCHED_BYTES / row_bytes;
  if (!in_part && values->shape[0] > rows / 2) return (ig_prefetch){0};
  if (values->shape[0] < rows) rows = (int)values->shape[0];
  if (values->strides[0] == width && (width == 1 || values->strides[1] == 1) &&
      (uintptr_t)values->data % IG_VECTOR_BYTES == 0) {
    return (ig_prefetch){rows * row_bytes / PIECE_BYTES, PIECE_BYTES, PIECE_BYTES};
  }
  if (!ig_rows_hold_vectors(values, IG_VECTOR_BYTES / bytes)) return (ig_prefetch){0};
  return (ig_prefetch){rows, row_bytes, values->strides[0] * bytes};
}

static ig_status group(scatter_plan *plan, const ig_sort_job *job, int class_bits) {
  const ig_scatter_group_params params = {
      .job = *job,
      .entries = (uint64_t *)(plan->workspace + plan->sort.sorted),
      .class_bits = class_bits};
  ig_note_kernels("short path");
  return ig_launch_blocks(&plan->chain, &ig_scatter_group, (int64_t)1 << class_bits, &params);
}

/* Brings each segment's entries together. Clearing comes first, where it would otherwise empty L2
 * of them, unless it has to search them. */
static ig_status order_and_clear(scatter_plan *plan) {
  ig_scatter_params *params = &plan->params;
  ig_sort_job job = {.problem = params->tree.problem,
                     .format = params->format,
                     .faults = params->faults,
                     .node_counts = params->tree.node_counts};
  const bool searches = clears_unnamed_rows_alone(plan) && job.format.count > IG_GROUP_MOST_IDS;
  if (!searches) IG_TRY(clear_table(plan));
  const int class_bits = count_class_bits(plan->chain.device, &job);
  job.prefetch = choose_prefetch(&job.problem.args.values, class_bits >= 0);
  IG_TRY(class_bits >= 0 ? group(plan, &job, class_bits)
                         : ig_sort_entries(&plan->chain, &job, plan->workspace, &plan->sort));
  params->entries = (const uint64_t *)(plan->workspace + plan->sort.sorted);
  if (job.format.holds_values) {
    ig_tensor *from = &params->tree.from;
    from->data = plan->workspace + plan->sort.sorted;
    from->strides[0] = (int64_t)sizeof(uint64_t) / ig_dtype_bytes(from->dtype);
  }
  return searches ? clear_table(plan) : IG_OK;
}

static int choose_strip(const ig_device *device, const ig_tree *tree) {
  const ig_rows_problem *problem = &tree->problem;
  if (!ig_has_bags(problem) || problem->bags >= problem->count) return IG_LONGEST_STRIP;
  const int64_t packet_bytes = tree->columns / tree->packets * ig_dtype_bytes(tree->from.dtype);
  int packets = IG_LONGEST_STRIP;
  while (packets * packet_bytes > LEAST_STRIP_BYTES &&
         packets * packet_bytes * problem->bags > (int64_t)CACHED_BYTES * device->sms) {
    packets /= 2;
  }
  return packets;
}

static ig_status launch_leaves(scatter_plan *plan, ig_entries_taken takes, int strip_packets) {
  ig_tree *tree = &plan->params.tree;
  const ig_kernel *kernel = sorted_kernels[plan->access.type_pair][plan->access.vectors];
  plan->params.takes = takes;
  tree->strip_packets = strip_packets;
  const int64_t packets = tree->packets < tree->strip_packets ? tree->packets : tree->strip_packets;
  int64_t longest = ig_count_groups(kernel->threads, packets) * TEAM_ENTRIES;
  if (longest > IG_LONGEST_CHUNK) longest = IG_LONGEST_CHUNK;
  const int blocks = ig_limit_blocks(plan->chain.device, tree->count);
  plan->params.chunks = (uint32_t)(ig_count_groups(tree->count, blocks * longest) * blocks);
  return ig_launch_blocks(&plan->chain, kernel, blocks, &plan->params);
}

static ig_status sum_sorted(scatter_plan *plan) {
  const ig_tree *tree = &plan->params.tree;
  const int strip = choose_strip(plan->chain.device, tree);
  const bool lone_apart = strip < IG_LONGEST_STRIP && tree->packets / strip >= LEAST_STRIPS &&
                          tree->count / MOST_ENTRIES_A_ROW <= tree->problem.table_rows;
  IG_TRY(launch_leaves(plan, lone_apart ? IG_SHARED_ROWS : IG_ALL_ENTRIES, strip));
  if (lone_apart) {
    ig_note_kernels("lone entries apart");
    IG_TRY(launch_leaves(plan, IG_LONE_ENTRIES, IG_LONGEST_STRIP));
  }
  return ig_tree_fold(&plan->chain, tree);
}

static ig_status sum_hashed(scatter_plan *plan) {
  ig_tree *tree = &plan->params.tree;
  IG_TRY(clear_table(plan));
  const int64_t classes = ig_tree_in_one_launch(tree, plan->chain.device, tree->count);
  ig_note_row_access("scatter-add", &tree->problem, &plan->access);
  const ig_kernel *kernel = hashed_kernels[plan->access.type_pair][plan->access.vectors];
  return ig_launch_blocks(&plan->chain, kernel, classes * tree->slabs, &plan->params);
}

ig_status ig_device_scatter_add(const ig_context *context, const ig_rows_problem *problem,
                                size_t *query) {
  ig_device device;
  IG_TRY(ig_device_open(context, &device));
  scatter_plan plan = {.chain = ig_chain_for(&device, context),
                       .access = ig_choose_row_access(problem),
                       .params.faults = context->faults};
  const ig_entry_format *format = &plan.params.format;
  IG_TRY(ig_choose_entry_format(problem, &plan.params.format));
  ig_tree *tree = &plan.params.tree;
  *tree = ig_tree_of(problem, format->count, &plan.access);
  tree->from = problem->args.values;
  tree->to = problem->args.table;
  tree->adds = !problem->args.overwrite;
  tree->by_chance = problem->args.stochastic_rounding;
  ig_workspace layout = {0};
  reserve(&plan, &layout);
  IG_TRY(ig_workspace_claim(&layout, context, query, &plan.workspace));
  if (query != NULL) return IG_OK;

  ig_tree_bind(tree, plan.workspace, &plan.tree);
  if (ig_has_bags(problem)) IG_TRY(list_bag_terms(&plan));
  if (format->count == 0) return clear_table(&plan);
  if (!format->per_element && format->count <= IG_ONE_LAUNCH_IDS && format->id_bits < 32) {
    return sum_hashed(&plan);
  }
  IG_TRY(order_and_clear(&plan));
  if (problem->width == 0) return IG_OK; /* the ids have been checked */
  ig_note_row_access("scatter-add", problem, &plan.access);
  return sum_sorted(&plan);
}
