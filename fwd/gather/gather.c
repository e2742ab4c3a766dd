/* Gather on a device, by rows or by bags, and the gradient of its weights. */
#include "fwd/gather/gather.h"

#include "core/base/backend.h"
#include "core/base/report.h"

enum { LEAST_DOTS_A_BLOCK = 4 };

static const ig_kernel *const row_kernels[][2] = {IG_ROW_TYPE_PAIRS(IG_ROW_KERNEL_PAIR, ig_gather)};
static const ig_kernel *const bag_kernels[][2] = {
    IG_ROW_TYPE_PAIRS(IG_ROW_KERNEL_PAIR, ig_bag_sums)};
static const ig_kernel *const dot_kernels[][2] = {IG_ROW_TYPE_PAIRS(IG_ROW_KERNEL_PAIR, ig_dots)};

static ig_status gather_rows(ig_launch_chain *chain, const ig_context *context,
                             const ig_rows_problem *problem) {
  const ig_tensor *ids = &problem->args.ids;
  if (problem->count == 0 || (ids->ndim == 2 && problem->width == 0)) return IG_OK;
  const ig_row_access access = ig_choose_row_access(problem);
  const ig_kernel *kernel = row_kernels[access.type_pair][access.vectors];
  ig_note_row_access("gather", problem, &access);
  const int64_t packets = access.packets > 0 ? access.packets : 1;
  const int64_t teams = ig_count_teams(chain->device, kernel, packets);
  const ig_gather_params params = {
      .problem = *problem,
      .faults = context->faults,
      .id_column_stride = ig_has_id_per_element(problem) ? ids->strides[1] : 0,
      .packets = packets,
      .teams = teams < problem->count ? teams : problem->count};
  return ig_launch_threads(chain, kernel, params.teams * packets, &params);
}

static ig_status gather_bags(ig_launch_chain *chain, const ig_context *context,
                             const ig_rows_problem *problem, size_t *query) {
  const ig_row_access access = ig_choose_row_access(problem);
  ig_bag_sums_params params = {.tree = ig_tree_of(problem, (uint32_t)problem->count, &access),
                               .check = {.faults = context->faults, .copies = 1, .stride = 1}};
  ig_tree *tree = &params.tree;
  tree->from = problem->args.table;
  tree->to = problem->args.values;
  const bool few_ids = problem->count <= IG_ONE_LAUNCH_IDS;
  const bool checks_ahead = !few_ids || problem->bags > IG_FEW_BAGS;
  ig_workspace layout = {0};
  const ig_tree_buffers buffers = ig_tree_reserve(&layout, tree);
  const size_t verdicts =
      ig_workspace_add(&layout, checks_ahead ? IG_MOST_CHECKERS : 0, sizeof(uint32_t));
  char *workspace = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &workspace));
  if (query != NULL || problem->bags == 0) return IG_OK;

  ig_tree_bind(tree, workspace, &buffers);
  if (checks_ahead) {
    params.check.verdicts = (uint32_t *)(workspace + verdicts);
    IG_TRY(ig_launch_checkers(chain, problem, IG_MOST_CHECKERS, &params.check, tree->node_counts));
  }
  const int64_t items = problem->count + problem->bags;
  const int runs = few_ids ? ig_tree_in_one_launch(tree, chain->device, items) : chain->device->sms;
  ig_note_row_access("gather", problem, &access);
  IG_TRY(ig_launch_blocks(chain, bag_kernels[access.type_pair][access.vectors],
                          (int64_t)runs * tree->slabs, &params));
  return ig_tree_fold(chain, tree);
}

ig_status ig_device_gather(const ig_context *context, const ig_rows_problem *problem,
                           size_t *query) {
  ig_device device;
  IG_TRY(ig_device_open(context, &device));
  ig_launch_chain chain = ig_chain_for(&device, context);
  if (ig_has_bags(problem)) return gather_bags(&chain, context, problem, query);
  if (query == NULL) return gather_rows(&chain, context, problem);
  *query = 0;
  return IG_OK;
}

ig_status ig_device_gather_dot(const ig_context *context, const ig_rows_problem *problem,
                               const ig_tensor *dots) {
  ig_device device;
  IG_TRY(ig_device_open(context, &device));
  ig_launch_chain chain = ig_chain_for(&device, context);
  const int blocks = ig_limit_blocks(&device, problem->count / LEAST_DOTS_A_BLOCK);
  /* There is no workspace, so each block finds the verdicts where it will write its dots. */
  ig_dots_params params = {.problem = *problem,
                           .check = {.faults = context->faults,
                                     .copies = problem->count > 0 ? blocks : 0,
                                     .verdicts = dots->data,
                                     .stride = dots->strides[0]},
                           .dots = *dots};
  params.problem.args.weights = (ig_tensor){0};
  if (ig_has_bags(problem) && (problem->bags > IG_FEW_BAGS || problem->count == 0)) {
    const int64_t room = problem->count > 0 ? problem->count / blocks : IG_MOST_CHECKERS;
    IG_TRY(ig_launch_checkers(&chain, problem, room, &params.check, NULL));
  }
  if (problem->count == 0) return IG_OK;
  const ig_row_access access = ig_choose_row_access(problem);
  ig_note_row_access("dots", problem, &access);
  return ig_launch_blocks(&chain, dot_kernels[access.type_pair][access.vectors], blocks, &params);
}
