/* Scatter-add on a device. Few ids take one launch. More are sorted or grouped first, and the
 * levels of the tree follow. Bags are first turned into plain entries. */
#include "bwd/scatter/scatter.h"

#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

#ifndef X_CHUNK
#define X_CHUNK 256
#endif
#ifndef X_STRIP
#define X_STRIP 8
#endif
/* Entries for each team. With more, a block's chunks would not mix hot rows and single ones, which
 * move three times the bytes. */
enum { TEAM_ENTRIES = X_CHUNK };
/* The short path. A block goes through all the ids once for each of its classes. */
enum { USUAL_CLASSES = 128, MOST_CLASSES_A_BLOCK = 4, PREFETCHED_BYTES = 24 << 20 };
/* The entries of a bag read its row far apart in time. So all blocks go through the columns by
 * strips, of which all the bags together have about this much, which stays in L2. */
enum { CACHED_BYTES = X_STRIP << 20, LEAST_STRIP_BYTES = 256 };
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
  plan->bag_ids = ig_workspace_add(layout, count, (uint64_t)ig_dtype_bytes(problem->args.ids.dtype));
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
  if (job->format.per_element || job->format.count > IG_GROUP_MOST_IDS) return -1;
  int bits = 0;
  while ((2 << bits) <= device->sms && (2 << bits) <= USUAL_CLASSES) bits++;
  while ((job->problem.table_rows - 1) >> (bits + IG_GROUP_DIGIT_BITS) > 0) {
    if ((2 << bits++) > MOST_CLASSES_A_BLOCK * device->sms) return -1;
  }
  return bits;
}

static ig_status group(scatter_plan *plan, const ig_sort_job *job, int class_bits) {
  ig_scatter_group_params params = {.job = *job,
                                    .entries = (uint64_t *)(plan->workspace + plan->sort.sorted),
                                    .class_bits = class_bits};
  const ig_tensor *values = &job->problem.args.values;
  const int bytes = ig_dtype_bytes(values->dtype);
  const int64_t width = job->problem.width;
  if (width > 0 && width <= PREFETCHED_BYTES / bytes &&
      ig_rows_hold_vectors(values, IG_VECTOR_BYTES / bytes)) {
    params.row_bytes = (int)width * bytes;
    const int most_rows = PREFETCHED_BYTES / params.row_bytes;
    params.prefetched_rows = most_rows < values->shape[0] ? most_rows : (int)values->shape[0];
    params.row_step_bytes = values->strides[0] * bytes;
  }
  ig_note_kernels("short path");
  return ig_launch_blocks(&plan->chain, &ig_scatter_group, (int64_t)1 << class_bits, &params);
}

/* Brings each segment's entries together. Clearing comes first, where it would otherwise empty L2
 * of them, unless it has to search them. */
static ig_status order_and_clear(scatter_plan *plan) {
  ig_scatter_params *params = &plan->params;
  const ig_sort_job job = {params->tree.problem, params->format, params->faults,
                           params->tree.node_counts};
  const bool searches = clears_unnamed_rows_alone(plan) && job.format.count > IG_GROUP_MOST_IDS;
  if (!searches) IG_TRY(clear_table(plan));
  const int class_bits = count_class_bits(plan->chain.device, &job);
  IG_TRY(class_bits >= 0 ? group(plan, &job, class_bits)
                         : ig_sort_entries(&plan->chain, &job, plan->workspace, &plan->sort));
  params->entries = (const uint64_t *)(plan->workspace + plan->sort.sorted);
  return searches ? clear_table(plan) : IG_OK;
}

static int choose_strip(const ig_tree *tree) {
  const ig_rows_problem *problem = &tree->problem;
  if (!ig_has_bags(problem) || problem->bags >= problem->count) return IG_LONGEST_STRIP;
  const int64_t packet_bytes = tree->columns / tree->packets * ig_dtype_bytes(tree->from.dtype);
  int packets = IG_LONGEST_STRIP;
  while (packets * packet_bytes > LEAST_STRIP_BYTES &&
         packets * packet_bytes * problem->bags > CACHED_BYTES) {
    packets /= 2;
  }
  return packets;
}

static ig_status sum_sorted(scatter_plan *plan) {
  ig_tree *tree = &plan->params.tree;
  const ig_kernel *kernel = sorted_kernels[plan->access.type_pair][plan->access.vectors];
  tree->strip_packets = choose_strip(tree);
  const int64_t packets = tree->packets < tree->strip_packets ? tree->packets : tree->strip_packets;
  int64_t longest = ig_count_groups(kernel->threads, packets) * TEAM_ENTRIES;
  if (longest > IG_LONGEST_CHUNK) longest = IG_LONGEST_CHUNK;
  const int blocks = ig_limit_blocks(plan->chain.device, tree->count);
  plan->params.chunks = (uint32_t)(ig_count_groups(tree->count, blocks * longest) * blocks);
  IG_TRY(ig_launch_blocks(&plan->chain, kernel, blocks, &plan->params));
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
