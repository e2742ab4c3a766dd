/* Copies the pages in use from the caller's table into lists that the other kernels trust. A
 * sequence with a bad one loses its keys. A block takes one sequence at a time. */
#include "bwd/pages/params.h"
#include "core/attention/pages.cuh"

namespace ig {
namespace {

constexpr int kThreads = IG_ROW_KERNEL_THREADS;

struct Shared {
  uint32_t is_bad;
};

/* By the whole block. */
IG_DEVICE bool has_bad_page(const ig_page_lists &lists, const Sequence &sequence) {
  auto &shared = ptx::shared_memory<Shared>();
  ptx::sync_block();
  if (ptx::thread_index() == 0) shared.is_bad = 0;
  ptx::sync_block();
  if (finds_bad_page(lists.pages, lists.geometry, sequence, ptx::thread_index(), kThreads)) {
    shared.is_bad = 1;
  }
  ptx::sync_block();
  return shared.is_bad != 0;
}

IG_DEVICE void write_list(const ig_page_lists &lists, const Sequence &sequence) {
  const ShownKeys shown = ShownKeys::of(Mask::of(lists.geometry, sequence));
  const Span sinks = slots_of(lists.pages, sequence.k, {0, shown.sinks});
  const Span band = slots_of(lists.pages, sequence.k, shown.band);
  const int first = slot_of(lists.pages, sequence.k, 0);
  int32_t *ids = lists.ids + int64_t{sequence.index} * lists.slots;
  for (int i = ptx::thread_index(); i < lists.slots; i += kThreads) {
    const bool used = Span{sinks.begin - first, sinks.end - first}.holds(i) ||
                      Span{band.begin - first, band.end - first}.holds(i);
    ids[i] = used ? static_cast<int32_t>(page_at(lists.pages, sequence.index, first + i))
                  : int32_t{IG_UNUSED_SLOT};
  }
}

IG_DEVICE void list_pages(const ig_list_pages_params &params) {
  const ig_geometry &geometry = params.lists.geometry;
  const bool leads = ptx::thread_index() == 0;
  follow_previous_kernel();
  for (int64_t index = ptx::block_index(); index <= geometry.sequences;
       index += ptx::block_count()) {
    if (leads && params.offsets != nullptr) {
      params.offsets[index] = static_cast<int32_t>(index * geometry.max_k);
    }
    if (index == geometry.sequences) break;
    Sequence sequence = Sequence::find(geometry, static_cast<int>(index));
    if (has_bad_page(params.lists, sequence)) {
      sequence.k.count = 0;
      if (leads) const_cast<ig_sequence_rows *>(geometry.table)[index].count[IG_KEYS] = 0;
      if (leads && params.faults != nullptr) ptx::atomic_or(params.faults, IG_FAULT_BAD_ID);
    }
    write_list(params.lists, sequence);
  }
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_list_pages, ig_list_pages_params, ig::kThreads, 1, sizeof(ig::Shared), ig::list_pages);
