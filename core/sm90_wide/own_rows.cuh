/* The warps of a wide kernel that bring an item's own rows. */
#ifndef IG_CORE_SM90_WIDE_OWN_ROWS_CUH
#define IG_CORE_SM90_WIDE_OWN_ROWS_CUH

#include "core/device/element.cuh"
#include "core/sm90_wide/shared.cuh"

namespace ig::wide {

template <typename Memory>
class OwnRowsProducer {
 public:
  /* `thread` counts among these warps. */
  IG_DEVICE OwnRowsProducer(const ig_wide_params &params, Memory &shared, int thread)
      : params_(params), shared_(shared), thread_(thread) {}

  template <typename Job>
  IG_DEVICE void run() {
    for (bool more = Job::runs(params_); more; item_.advance()) {
      shared_.item_pipeline.wait_full(item_);
      const Item &item = shared_.items[item_.stage];
      more = item.state != Item::ends_job;
      if (item.state == Item::has_steps) load<Job>(item);
      ptx::sync_warp();
      shared_.item_pipeline.release(item_.stage);
    }
  }

 private:
  static constexpr int kAll = kOwnRowsWarps * kWarpSize;
  static constexpr int kChunk = 8; /* elements in 16 bytes, and chunks in a slab's row */

  template <typename Job>
  IG_DEVICE void load(const Item &item) {
    if (Job::pack(params_) > 1) {
      copy_packed<Job>(item);
    } else if (ptx::elect_one()) {
      load_boxes<Job>(item);
    }
    own_.advance();
  }

  /* Calls visit(slab, map, corner) for this warp's share of the boxes that hold rows. */
  template <typename Job, typename Visit>
  IG_DEVICE void for_boxes(const Item &item, Visit visit) const {
    const Rows &rows = item.own<Job>();
    const int longest = longest_of(params_.inputs.geometry, Job::kOwnSide);
    IG_NO_UNROLL for (int consumer = 0; consumer <= Job::of(params_).tall; consumer++) {
      const int row = item.first_row + consumer * IG_WIDE_ROWS;
      if (row >= rows.count) break;
      BoxCorner corner = rows.corner(longest, item.head, row);
      Slab *slabs = &shared_.slabs[Job::own_slab(params_, consumer)];
      IG_UNROLL for (int operand = 0; operand < (Job::kDotsValues ? 2 : 1); operand++) {
        const int count = params_.slabs[operand];
        IG_NO_UNROLL for (int slab = thread_ / kWarpSize; slab < count; slab += kOwnRowsWarps) {
          corner.at[0] = slab * IG_SLAB;
          visit(slabs[slab], params_.maps[Job::kOwnSide][operand], corner);
        }
        slabs += count;
      }
    }
  }

  template <typename Job>
  IG_DEVICE void load_boxes(const Item &item) {
    int bytes = 0;
    for_boxes<Job>(item, [&](Slab &, const ig_tile_map &map, BoxCorner corner) {
      Slab::prefetch(map, corner);
      bytes += Slab::kBytes;
    });
    shared_.own_pipeline.wait_empty(own_);
    Barrier *full = shared_.own_pipeline.expect(own_, bytes);
    for_boxes<Job>(item, [&](Slab &slab, const ig_tile_map &map, BoxCorner corner) {
      slab.load(map, corner, 1, full);
    });
  }

  /* The rows of packed heads interleave, which no TMA box can do. Rows past the last keep what they
   * held, which reaches no other row. */
  template <typename Job>
  IG_DEVICE void copy_packed(const Item &item) {
    const ig_tensor &q = params_.inputs.operands[IG_QUERIES][IG_SCORE_OPERAND];
    const int rows = lesser<int>(item.sequence.q.count * params_.pack - item.first_row,
                                 IG_WIDE_ROWS << Job::of(params_).tall);
    const auto columns = static_cast<int>(q.shape[IG_AXIS_DIM]);
    const int end = params_.slabs[IG_SCORE_OPERAND] * IG_SLAB;
    const int chunk = thread_ % kChunk;
    shared_.own_pipeline.wait_empty(own_);
    IG_NO_UNROLL for (int row = thread_ / kChunk; row < rows; row += kAll / kChunk) {
      const HeadRow own = item.at(row, params_.pack);
      const uint16_t *source =
          static_cast<const uint16_t *>(q.data) + row_offset(q, item.sequence.q, own.head, own.row);
      Slab *slab = &shared_.slabs[Job::own_slab(params_, row / IG_WIDE_ROWS)];
      IG_NO_UNROLL for (int column = chunk * kChunk; column < end; column += IG_SLAB, slab++) {
        ptx::copy_async(&slab->chunks[0][row % IG_WIDE_ROWS][chunk ^ (row % kChunk)],
                        source + column, 2 * clamp(columns - column, 0, kChunk));
      }
    }
    ptx::copy_commit();
    ptx::copy_wait<0>();
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) shared_.own_pipeline.expect(own_, 0);
  }

  const ig_wide_params &params_;
  Memory &shared_;
  const int thread_;
  PipelineState<kItems> item_;
  PipelineState<1> own_;
};

}  // namespace ig::wide
#endif
