/* Copies the pages in use from the caller's table into the sequences' lists, a thread for each
 * entry. The check of the lengths has taken the keys from any sequence with a bad page in use. */
#include "bwd/pages/params.h"
#include "core/attention/pages.cuh"
#include "core/attention/row_blocks.cuh"

namespace ig {
namespace {

IG_DEVICE int32_t listed_page(const ig_page_lists &lists, int entry) {
  const Sequence sequence = Sequence::find(lists.geometry, entry / lists.slots);
  const ShownKeys shown = ShownKeys::of(Mask::of(lists.geometry, sequence));
  const int64_t slot = int64_t{slot_of(lists.pages, sequence.k, 0)} + entry % lists.slots;
  const auto holds = [&](Span keys) {
    const Span slots = slots_of(lists.pages, sequence.k, keys);
    return slot >= slots.begin && slot < slots.end;
  };
  if (!holds({0, shown.sinks}) && !holds(shown.band)) return IG_UNUSED_SLOT;
  return static_cast<int32_t>(page_at(lists.pages, sequence.index, static_cast<int>(slot)));
}

template <typename Visit>
IG_DEVICE void for_thread_units(int64_t units, Visit visit) {
  for_warp_units((units + kWarpSize - 1) / kWarpSize, [&](int64_t warp_unit) {
    const int64_t unit = warp_unit * kWarpSize + lane_index();
    if (unit < units) visit(static_cast<int>(unit));
  });
}

IG_DEVICE void list_pages(const ig_list_pages_params &params) {
  const ig_page_lists &lists = params.lists;
  const int64_t sequences = lists.geometry.sequences;
  follow_previous_kernel();
  for_thread_units(sequences * lists.slots,
                   [&](int entry) { lists.ids[entry] = listed_page(lists, entry); });
  if (params.offsets == nullptr) return;
  for_thread_units(sequences + 1, [&](int sequence) {
    params.offsets[sequence] = sequence * lists.geometry.max_k;
  });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_list_pages, ig_list_pages_params, IG_ROW_KERNEL_THREADS, 1, 0, ig::list_pages);
