/* A warpgroup's products with the slabs that pass. Every warp releases every slab of the ring. */
#ifndef IG_CORE_WIDE_PRODUCTS_CUH
#define IG_CORE_WIDE_PRODUCTS_CUH

#include "core/wide/memory.cuh"

namespace ig::wide {

using Fragment = float[IG_SLAB / 2];
using Sums = Fragment[IG_WIDE_SUM_SLABS];

template <typename Memory>
class Products {
 public:
  IG_DEVICE Products(const ig_wide_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  /* Multiplies the own slabs from `own` on by the next `count` of the ring, and returns the place
   * of the first. Those in `kept` are not released. */
  template <typename Element>
  IG_DEVICE SlabPlace dots(Fragment &scores, int own, int count, Span kept) {
    const SlabPlace first = next_;
    int previous = start_dots<Element>(scores, own, false);
    IG_NO_UNROLL for (int slab = 1; slab < count; slab++) {
      const int latest = start_dots<Element>(scores, own + slab, true);
      ptx::wgmma_wait<1>();
      if (!kept.holds(slab - 1)) shared_.slab_ring.release(previous);
      previous = latest;
    }
    finish_product<0>(scores);
    if (!kept.holds(count - 1)) shared_.slab_ring.release(previous);
    return first;
  }

  /* Of the next `loaded` slabs, releases those outside `used`, and returns the place of the first.
   */
  IG_DEVICE SlabPlace take(Span loaded, Span used) {
    const SlabPlace first = next_;
    if (loaded.size() == used.size()) {
      next_.advance(params_.ring_slabs, loaded.size());
      return first;
    }
    IG_NO_UNROLL for (int slab = loaded.begin; slab < loaded.end; slab++) {
      wait_full(next_);
      if (!used.holds(slab)) shared_.slab_ring.release(next_.slab);
      next_.advance(params_.ring_slabs);
    }
    return first;
  }

  /* Adds the weighted rows of `count` slabs from `first` on, and releases them. */
  template <typename Element, Major kMajor>
  IG_DEVICE void add(Sums &sums, Packed<IG_WIDE_ROWS> &weights, SlabPlace first, int count) {
    IG_UNROLL for (Fragment &sum : sums) ptx::pin(sum);
    IG_UNROLL for (auto &words : weights.words) ptx::pin(words);
    SlabPlace place = first;
    IG_UNROLL for (int slab = 0; slab < IG_WIDE_SUM_SLABS; slab++) {
      if (slab >= count) break;
      wait_full(place);
      const auto b = operand<kMajor>(shared_.slabs[place.slab]);
      ptx::wgmma_fence();
      IG_UNROLL for (int step = 0; step < IG_WIDE_ROWS / 16; step++) {
        ptx::wgmma<Element, kMajor>(sums[slab], weights.words[step], b.at(step), true);
      }
      ptx::wgmma_commit();
      place.advance(params_.ring_slabs);
    }
    ptx::wgmma_wait<0>();
    IG_UNROLL for (Fragment &sum : sums) ptx::pin(sum);
    IG_UNROLL for (auto &words : weights.words) ptx::pin(words);
    IG_UNROLL for (int slab = 0; slab < IG_WIDE_SUM_SLABS; slab++) {
      if (slab < count) shared_.slab_ring.release(first.slab);
      first.advance(params_.ring_slabs);
    }
  }

  /* A box of transposed values does not stop at its sequence's end, and 0 times NaN is NaN. Only
   * this warpgroup uses the slabs, which `take` has seen full. */
  IG_DEVICE void clear_columns(SlabPlace place, int count, int first_column, int group) {
    const int thread = ptx::thread_index() % kWarpgroupSize;
    const int row = thread / 2;
    IG_NO_UNROLL for (int slab = 0; slab < count; slab++, place.advance(params_.ring_slabs)) {
      wait_full(place);
      auto &chunks = shared_.slabs[place.slab].chunks[0][row];
      IG_NO_UNROLL for (int column = first_column + thread % 2; column < IG_SLAB; column += 2) {
        reinterpret_cast<uint16_t *>(&chunks[column / 8 ^ row % 8])[column % 8] = 0;
      }
    }
    ptx::fence_async_shared();
    ptx::named_sync(1 + kGroups + group, kWarpgroupSize);
  }

 private:
  /* Returns the slab of the ring that it took. */
  template <typename Element>
  IG_DEVICE int start_dots(Fragment &scores, int own, bool add) {
    const int slab = next_.slab;
    wait_full(next_);
    next_.advance(params_.ring_slabs);
    const auto a = operand<Major::k>(shared_.slabs[own]);
    const auto b = operand<Major::k>(shared_.slabs[slab]);
    ptx::wgmma_fence();
    IG_UNROLL for (int step = 0; step < IG_SLAB / 16; step++) {
      ptx::wgmma<Element, Major::k, Major::k>(scores, a.at(step), b.at(step), add || step > 0);
    }
    ptx::wgmma_commit();
    return slab;
  }

  IG_DEVICE void wait_full(SlabPlace place) {
    shared_.slab_ring.wait_full({place.slab, place.lap});
  }

  const ig_wide_params &params_;
  Memory &shared_;
  SlabPlace next_;
};

}  // namespace ig::wide
#endif
