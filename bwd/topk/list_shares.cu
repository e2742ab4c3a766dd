/* Names the key of each of a wave's entries, for the scatter-add, and reports bad ids. A warp takes
 * up to 256 slots of one query. */
#include "bwd/topk/params.h"
#include "core/attention/row_blocks.cuh"
#include "core/topk/query.cuh"

namespace ig::topk {
namespace {

IG_DEVICE void list_shares(const ig_topk_backward_params &params) {
  const ig_topk_inputs &inputs = params.inputs;
  const int runs = tiles_for(inputs.slots, IG_LISTED_SLOTS);
  const uint32_t each = Item::items_of_query(inputs, params.shares.heads);
  follow_previous_kernel();
  bool saw_bad_id = false;
  for_few_warp_units(int64_t{Item::count(inputs, params.shares.heads)} * runs, [&](int64_t unit) {
    const uint32_t item = static_cast<uint32_t>(unit) / runs;
    const int first = static_cast<int>(static_cast<uint32_t>(unit) % runs) * IG_LISTED_SLOTS;
    Query query = {};
    const bool exists = query.find(inputs, item / each);
    const auto plane = static_cast<int>(item / each / inputs.wave.rows);
    const int first_row = plane * inputs.geometry.rows[IG_KEYS] + query.sequence.k.start;
    const Slots slots(inputs, query);
    int ids[IG_LISTED_SLOTS / kWarpSize];
    int slot = first + lane_index();
    IG_UNROLL for (int i = 0; i < IG_LISTED_SLOTS / kWarpSize; i++) {
      ids[i] = exists ? slots.id_in(slot + i * kWarpSize) : kNoKey;
    }
    IG_UNROLL for (const int id : ids) {
      if (slot >= inputs.slots) break;
      saw_bad_id |= exists && slots.is_bad(id);
      params.shares.rows[int64_t{item} * inputs.slots + slot] =
          exists && slots.sees(id) ? first_row + id : IG_NO_SHARE;
      slot += kWarpSize;
    }
    ptx::sync_warp();
  });
  report_bad_ids(inputs, saw_bad_id);
}

}  // namespace
}  // namespace ig::topk

IG_KERNEL(ig_list_shares, ig_topk_backward_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::topk::list_shares);
