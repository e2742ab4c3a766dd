/* Copies each sequence's keys and values from their pages into contiguous rows, bit for bit. A warp
 * takes one key. A key that no query sees may be NaN or have no page, and a kernel may still load
 * it beside visible ones, so it becomes zeros. */
#include "bwd/pages/rows.cuh"
#include "core/attention/pages.cuh"

namespace ig::pages {
namespace {

IG_DEVICE void gather_key(const ig_gather_pages_params &params, int staged_row) {
  const ig_page_lists &lists = params.lists;
  const Sequence sequence = Sequence::find(lists.geometry, staged_row / lists.geometry.max_k);
  const int key = staged_row % lists.geometry.max_k;
  if (key >= sequence.k.count) return;
  const bool shown = ShownKeys::of(Mask::of(lists.geometry, sequence)).holds(key);
  const int listed_row = sequence.k.start % lists.pages.rows + key;
  const int page = lists.ids[int64_t{sequence.index} * lists.slots + listed_row / lists.pages.rows];
  IG_NO_UNROLL for (const ig_staged_pages &operand : params.operands) {
    const int64_t from = shown ? row_start(operand.paged, page, listed_row % lists.pages.rows) : 0;
    const int64_t to = row_start(operand.staged, 0, staged_row);
    for_words(operand.paged, operand.in_vectors != 0, [&](Columns columns, auto word) {
      using Word = decltype(word);
      if (shown) word = columns.as<Word>(operand.paged, from);
      columns.as<Word>(operand.staged, to) = word;
    });
  }
}

IG_DEVICE void gather_pages(const ig_gather_pages_params &params) {
  const ig_geometry &geometry = params.lists.geometry;
  follow_previous_kernel();
  for_warp_units(int64_t{geometry.sequences} * geometry.max_k,
                 [&](int64_t row) { gather_key(params, static_cast<int>(row)); });
}

}  // namespace
}  // namespace ig::pages

IG_KERNEL(ig_gather_pages_kernel, ig_gather_pages_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::pages::gather_pages);
