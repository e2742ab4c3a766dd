/* Writes the staged dK and dV into the pages in use.
 * Math:  a row of a page is the sum of the staged rows of the keys that lie there, plus the old row
 *        with `accumulate`, rounded once. A row without a key is left alone.
 * Warps: a warp takes one row of one use of a page. That of the page's first use does the sum, and
 *        the others nothing.
 * Order: sequences ascend, and within each its slots, in f32. */
#include "bwd/pages/rows.cuh"
#include "core/device/element.cuh"

namespace ig::pages {
namespace {

/* A staged row is padded to a multiple of this many floats. */
constexpr int kWidth = 4;
using Sums = Vector<float, kWidth>;

/* One row of a page, and the uses of that page from `first_use` on. */
class PageRow {
 public:
  IG_DEVICE PageRow(const ig_sum_into_pages_params &params, int first_use, int row)
      : params_(params), first_use_(first_use), row_(row), page_(page_of(first_use)) {}

  IG_DEVICE void write() const {
    if (page_ == params_.lists.pages.count) return;
    if (first_use_ > 0 && page_of(first_use_ - 1) == page_) return;
    IG_NO_UNROLL for (const ig_staged_pages &gradient : params_.gradients) {
      for_columns(gradient.paged, kWidth, [&](Columns columns) {
        /* Only -0 leaves every first term as it is. */
        Sums sums = {{-0.0F, -0.0F, -0.0F, -0.0F}};
        if (add_uses(gradient.staged, columns, sums)) store(gradient, columns, sums);
      });
    }
  }

 private:
  IG_DEVICE int page_of(int use) const {
    return static_cast<int>(params_.uses[use] >> params_.page_shift);
  }

  /* The staged row that a use puts in this row of the page, or -1. */
  IG_DEVICE int staged_row_of(int use) const {
    const ig_page_lists &lists = params_.lists;
    const auto listed =
        static_cast<int>(params_.uses[use] & ((uint64_t{1} << params_.page_shift) - 1));
    const int sequence = listed / lists.slots;
    const Rows keys = Sequence::find(lists.geometry, sequence).k;
    const int key = listed % lists.slots * lists.pages.rows + row_ - keys.start % lists.pages.rows;
    return key >= 0 && key < keys.count ? sequence * lists.geometry.max_k + key : -1;
  }

  /* False if no use has a key in this row. */
  IG_DEVICE bool add_uses(const ig_tensor &staged, Columns columns, Sums &sums) const {
    const int end = params_.lists.geometry.sequences * params_.lists.slots;
    bool has_key = false;
    IG_NO_UNROLL for (int use = first_use_; use < end && page_of(use) == page_; use++) {
      const int row = staged_row_of(use);
      if (row < 0) continue;
      const Sums terms = columns.as<Sums>(staged, row_start(staged, 0, row));
      IG_UNROLL for (int i = 0; i < kWidth; i++) sums.at[i] += terms.at[i];
      has_key = true;
    }
    return has_key;
  }

  template <typename Element>
  static IG_DEVICE Vector<uint32_t, 2> rounded(const Sums &sums) {
    return {
        {ptx::pack<Element>(sums.at[0], sums.at[1]), ptx::pack<Element>(sums.at[2], sums.at[3])}};
  }

  IG_DEVICE void store(const ig_staged_pages &gradient, Columns columns, const Sums &sums) const {
    const ig_tensor &paged = gradient.paged;
    const int64_t row = row_start(paged, page_, row_);
    IG_HANDLES(IG_F32_F16_BF16);
    if (gradient.in_vectors == 0 || params_.accumulate != 0) {
      store_elements(paged, columns.offset(paged, row),
                     static_cast<int>(paged.shape[IG_AXIS_DIM]) - columns.first, sums);
    } else if (paged.dtype == IG_F32) {
      columns.as<Sums>(paged, row) = sums;
    } else {
      columns.as<Vector<uint32_t, 2>>(paged, row) =
          paged.dtype == IG_BF16 ? rounded<Bf16>(sums) : rounded<F16>(sums);
    }
  }

  IG_DEVICE void store_elements(const ig_tensor &paged, int64_t first, int count,
                                const Sums &sums) const {
    IG_UNROLL for (int i = 0; i < kWidth; i++) {
      if (i >= count) break;
      const int64_t offset = first + i * paged.strides[IG_AXIS_DIM];
      if (params_.accumulate == 0) {
        store_element(paged, offset, sums.at[i]);
      } else if (sums.at[i] != 0) { /* what no query sees keeps its bits */
        store_element(paged, offset, sums.at[i] + load_element(paged, offset));
      }
    }
  }

  const ig_sum_into_pages_params &params_;
  const int first_use_, row_, page_;
};

IG_DEVICE void sum_into_pages(const ig_sum_into_pages_params &params) {
  const ig_page_lists &lists = params.lists;
  const int rows = lists.pages.rows;
  follow_previous_kernel();
  for_warp_units(int64_t{lists.geometry.sequences} * lists.slots * rows, [&](int64_t unit) {
    PageRow(params, static_cast<int>(unit / rows), static_cast<int>(unit % rows)).write();
  });
}

}  // namespace
}  // namespace ig::pages

IG_KERNEL(ig_sum_into_pages_kernel, ig_sum_into_pages_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::pages::sum_into_pages);
