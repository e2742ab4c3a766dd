#include "core/rows/bags.h"

// NOLINTBEGIN(readability-non-const-parameter): the kernel writes the counts
ig_status ig_launch_checkers(ig_launch_chain *chain, const ig_rows_problem *problem, int64_t most,
                             ig_bag_check *check, uint32_t *node_counts) {
  int64_t checkers = ig_count_groups(problem->bags, IG_ROWS_THREADS);
  if (checkers > most) checkers = most;
  if (checkers > IG_MOST_CHECKERS) checkers = IG_MOST_CHECKERS;
  check->checkers = ig_limit_blocks(chain->device, checkers);
  const ig_check_offsets_params params = {*problem, *check, node_counts};
  return ig_launch_blocks(chain, &ig_check_offsets, check->checkers, &params);
}
// NOLINTEND(readability-non-const-parameter)
