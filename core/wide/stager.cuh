/* The warps of a wide kernel that bring an item's own rows. They use cp.async, since packed rows
 * are no box. What lies past the sequence or the head becomes 0. */
#ifndef IG_CORE_WIDE_STAGER_CUH
#define IG_CORE_WIDE_STAGER_CUH

#include "core/element.cuh"
#include "core/wide/memory.cuh"

namespace ig::wide {

template <typename Memory>
class Stager {
 public:
  /* `thread` counts among the stagers. */
  IG_DEVICE Stager(const ig_wide_params &params, Memory &shared, int thread)
      : params_(params), shared_(shared), thread_(thread) {}

  template <typename Job>
  IG_DEVICE void run() {
    for (bool more = true; more; item_.advance()) {
      shared_.item_ring.wait_full(item_);
      const Item &item = shared_.items[item_.stage];
      more = item.state != Item::ends_job;
      if (item.state == Item::has_steps) stage<Job>(item);
      ptx::sync_warp();
      shared_.item_ring.release(item_.stage);
    }
  }

 private:
  static constexpr int kAll = kStagerWarps * kWarpSize;
  static constexpr int kChunk = 8; /* elements in 16 bytes, and chunks in a slab's row */

  template <typename Job>
  IG_DEVICE void stage(const Item &item) {
    constexpr int kOperands = Job::kDotsValues ? 2 : 1;
    const int rows = IG_WIDE_ROWS << Job::of(params_).tall;
    IG_NO_UNROLL for (int row = thread_; row < rows; row += kAll) {
      IG_UNROLL for (int operand = 0; operand < kOperands; operand++) {
        const Source source = source_of<Job>(item, operand, row);
        if (source.columns >= kChunk) ptx::prefetch(source.start, source.columns / kChunk * 16);
      }
    }
    shared_.own_ring.wait_empty(own_);
    const int chunk = thread_ % kChunk;
    IG_NO_UNROLL for (int row = thread_ / kChunk; row < rows; row += kAll / kChunk) {
      Slab *slab = &shared_.slabs[Job::own_slab(params_, row / IG_WIDE_ROWS)];
      IG_UNROLL for (int operand = 0; operand < kOperands; operand++) {
        const Source source = source_of<Job>(item, operand, row);
        const int end = params_.slabs[operand] * IG_SLAB;
        IG_NO_UNROLL for (int column = chunk * kChunk; column < end; column += IG_SLAB, slab++) {
          ptx::copy_async(&slab->chunks[0][row % IG_WIDE_ROWS][chunk ^ (row % kChunk)],
                          source.start + column, 2 * clamp(source.columns - column, 0, kChunk));
        }
      }
    }
    ptx::copy_commit();
    ptx::copy_wait<0>();
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) ptx::barrier_arrive(&shared_.own_ring.full[0]);
    own_.advance();
  }

  struct Source {
    const uint16_t *start;
    int columns;
  };

  template <typename Job>
  IG_DEVICE Source source_of(const Item &item, int operand, int row) const {
    const ig_tensor &tensor = params_.inputs.operands[Job::kOwnSide][operand];
    const auto *data = static_cast<const uint16_t *>(tensor.data);
    const HeadRow own = item.at(row, Job::pack(params_));
    if (own.row >= item.own<Job>().count) return {data, 0};
    return {data + row_offset(tensor, item.own<Job>(), own.head, own.row),
            static_cast<int>(tensor.shape[IG_AXIS_DIM])};
  }

  const ig_wide_params &params_;
  Memory &shared_;
  const int thread_;
  RingPlace<kItems> item_;
  RingPlace<1> own_;
};

}  // namespace ig::wide
#endif
