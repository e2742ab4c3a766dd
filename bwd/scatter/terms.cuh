/* What an entry of a scatter-add adds, and where. */
#ifndef IG_BWD_SCATTER_TERMS_CUH
#define IG_BWD_SCATTER_TERMS_CUH

#include "bwd/scatter/scatter.h"
#include "core/rows/leaves.cuh"

namespace ig::rows {

/* For the entry at `position` in the ids. */
IG_DEVICE Term term_of(const ig_scatter_params &params, uint32_t position) {
  const ig_tree &tree = params.tree;
  const ig_bag_term term =
      params.bag_terms != nullptr
          ? params.bag_terms[position]
          : ig_bag_term{position, load_weight(tree.problem.args.weights, position)};
  return {term.bag * tree.from.strides[0], term.weight, {}};
}

IG_DEVICE uint32_t divisor_of(const ig_tree &tree, Mark last) {
  return tree.problem.args.mean ? last.rank() + 1 : 1;
}

}  // namespace ig::rows
#endif
