/* Turns the bags of a scatter-add into plain entries, and checks their ids. sm_80 and later. */
#include "bwd/scatter/scatter.h"
#include "core/rows/bags.cuh"

namespace ig::rows {
namespace {

IG_DEVICE void write_term(const ig_bag_terms_params &params, const BagEntry &entry) {
  store_id(params.ids, entry.index, entry.is_summed ? entry.id : -1);
  const float weight =
      entry.divisor > 1 ? entry.weight / static_cast<float>(entry.divisor) : entry.weight;
  params.terms[entry.index] = {entry.bag, weight};
}

IG_DEVICE void list_terms(const ig_bag_terms_params &params) {
  follow_previous_kernel();
  Bags bags(params.problem, params.check, ptx::shared_memory<BagShared<IG_ROWS_THREADS>>());
  block_part(params.problem.count).for_parts<IG_STAGED_ENTRIES>([&](Run run) {
    bags.locate(run, [&](const BagEntry &entry) { write_term(params, entry); });
    ptx::sync_block();
  });
}

}  // namespace

IG_KERNEL(ig_scatter_bag_terms, ig_bag_terms_params, IG_ROWS_THREADS, 1,
          sizeof(BagShared<IG_ROWS_THREADS>), list_terms);

}  // namespace ig::rows
