/* What a consumer warp of the sm90 forward does at the end of a segment: it folds in the earlier
 * ones, and keeps the result for the next, or stores it. */
#ifndef IG_FWD_SM90_EPILOGUE_CUH
#define IG_FWD_SM90_EPILOGUE_CUH

#include "fwd/common/statistics.cuh"
#include "fwd/sm90/shared.cuh"

namespace ig::forward {

/* What a lane's earlier segments gave, beyond what fits its warp's shared memory. */
template <typename Memory>
struct EarlierRest {
  static constexpr int kQuads = Memory::kDimV / 8 - Memory::kEarlierQuads;

  Quad quads[kQuads > 0 ? kQuads : 1];
  Fold folds[2]; /* the latest */
};

template <typename Element, typename Memory, ig_tier kTier>
class Epilogue {
  static constexpr int kDim = Memory::kDimV;
  using Accumulator = float[kDim / 2];
  static constexpr int kSharedQuads = Memory::kEarlierQuads;

 public:
  /* `warp` counts among the consumers' warps. */
  IG_DEVICE Epilogue(const ig_sm90_forward_params &params, Memory &shared, int warp,
                     const Item &item, bool has_earlier, bool is_last)
      : params_(params),
        shared_(shared),
        warp_(warp),
        item_(item),
        has_earlier_(has_earlier),
        is_last_(is_last) {}

  /* Does all that it can before the segment's last P V has ended. */
  IG_DEVICE void take_sums(EarlierRest<Memory> &rest, const RowSums (&own)[2]) {
    RowSums sums[2] = {own[0], own[1]};
    if (has_earlier_) {
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const Fold fold = Fold::of(rest.folds[half].sums, own[half]);
        rest.folds[half] = fold;
        sums[half] = fold.sums;
      }
    }
    if (Memory::kHasWarpMemory && ptx::elect_one()) ptx::bulk_wait_read();
    ptx::sync_warp();
    if (is_last_) return find_totals(sums);
    IG_UNROLL for (int half = 0; half < 2; half++) rest.folds[half].sums = sums[half];
  }

  /* This and take_accumulator follow take_sums. */
  IG_DEVICE void store_sums() const {
    if (!is_last_) return;
    const int half = lane_index() % 4;
    const HeadRow own = row_of(half);
    const Rows rows = item_.sequence.q;
    const bool stores = half < 2 && exists(own);
    const RowSums row = half == 0 ? totals_.sums[0] : totals_.sums[1];
    if (!is_staged_ && item_.parts.is_split()) {
      if (stores) store_part_sums(params_.splits, part_of(own), row);
    } else if (stores) {
      store_statistics(params_.outputs, rows, own, half == 0 ? totals_.lse[0] : totals_.lse[1],
                       row.max_logit);
    }
    ptx::sync_warp();
  }

  IG_DEVICE void take_accumulator(EarlierRest<Memory> &rest, Accumulator &accumulator) const {
    const int lane = lane_index();
    const auto earlier = [&](int quad) -> Quad & {
      if constexpr (kSharedQuads > 0) {
        if (quad < kSharedQuads) return memory().earlier[quad][lane];
      }
      return rest.quads[quad - kSharedQuads];
    };
    if (has_earlier_) {
      const Fold folds[2] = {rest.folds[0], rest.folds[1]};
      IG_UNROLL for (int i = 0; i < kDim / 8; i++) {
        /* Or all would load at once, and spill. */
        if (Memory::kIsWide && i > 0 && i % 4 == 0) ptx::sync_warp();
        join_quad(folds, earlier(i), &accumulator[4 * i]);
      }
    }
    ptx::sync_warp();
    if (is_last_) return store(accumulator);
    IG_UNROLL for (int i = 0; i < kDim / 8; i++) earlier(i) = quad_of(&accumulator[4 * i]);
  }

 private:
  IG_DEVICE void find_totals(const RowSums (&sums)[2]) {
    const ig_forward_outputs &outputs = params_.outputs;
    is_staged_ = ptx::uniform(item_.is_staged) != 0;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      totals_.set(half, item_.is_blank != 0 ? RowSums::of_no_key() : sums[half]);
    }
    if (outputs.sink.ndim != 0) add_sinks();
    if constexpr (kHasDropout<kTier>) {
      IG_UNROLL for (float &inverse : totals_.inverse) inverse *= params_.terms.dropout.keep_scale;
    }
    if (!is_staged_ && item_.parts.is_split()) fill(totals_.inverse, 1);
  }

  IG_DEVICE void add_sinks() {
    const int last_head = item_.head + params_.packing.heads - 1;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      totals_.add_sink(
          half, is_packed() ? load_sink(params_.outputs.sink, lesser(row_of(half).head, last_head))
                            : item_.sink);
    }
  }

  /* The next product overwrites the accumulator, but to the compiler it lives on. A wide head has
   * no registers for a copy. */
  IG_DEVICE void store(Accumulator &accumulator) const {
    Accumulator copy;
    Accumulator &values = Memory::kIsWide ? accumulator : copy;
    IG_UNROLL for (int i = 0; i < kDim / 2; i++) {
      values[i] = totals_.output(half_of(i), accumulator[i]);
    }
    if (is_staged_) {
      if constexpr (Memory::kHasWarpMemory) {
        return store_staged(values);
      } else {
        return store_through_queries(values);
      }
    }
    if (item_.is_blank != 0) fill(values, 0);
    if (item_.parts.is_split() || params_.outputs.o.dtype == IG_F32) {
      store_f32(values);
    } else {
      store_directly(values);
    }
    ptx::sync_warp();
  }

  IG_DEVICE bool is_packed() const { return params_.packing.heads > 1; }

  IG_DEVICE HeadRow row_of(int half) const {
    return item_.at(params_.packing, warp_ / kWarpgroupWarps,
                    warp_ % kWarpgroupWarps * IG_WARP_ROWS + row_in_warp(lane_index(), half));
  }

  IG_DEVICE bool exists(HeadRow own) const {
    const int rows = item_.sequence.q.count;
    const int end_head = item_.head + params_.packing.heads;
    return own.row < rows && own.head < end_head;
  }

  IG_DEVICE int dim() const { return static_cast<int>(params_.outputs.o.shape[IG_AXIS_DIM]); }

  IG_DEVICE int64_t offset_of(HeadRow own) const {
    return row_offset(params_.outputs.o, item_.sequence.q, own.head, own.row);
  }

  IG_DEVICE int64_t part_of(HeadRow own) const {
    return item_.parts.index(params_.geometry, own.head, own.row);
  }

  /* A part, or O. The host has staged an O with an odd dim, so the last pair reaches only into
   * padding. */
  IG_DEVICE void store_f32(const Accumulator &values) const {
    const ig_key_splits &splits = params_.splits;
    const int column = lane_index() % 4 * 2;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const HeadRow own = row_of(half);
      if (!exists(own)) continue;
      const bool is_split = item_.parts.is_split();
      const int columns = (is_split ? splits.width : dim()) - column;
      if (columns <= 0) continue;
      float *row = is_split ? splits.values + part_of(own) * splits.width
                            : static_cast<float *>(params_.outputs.o.data) + offset_of(own);
      store_f32_row(row + column, columns, half, values);
    }
  }

  /* Rows of several heads fit no box of a warp's own. A staged O may end within 16 bytes, and then
   * has padding. */
  template <int kFirst = 0>
  IG_DEVICE void store_directly(const Accumulator &values) const {
    int64_t starts[2];
    int columns[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const HeadRow own = row_of(half);
      columns[half] = exists(own) ? dim() - kFirst : 0;
      starts[half] = exists(own) ? offset_of(own) : 0;
    }
    store_rounded_rows(static_cast<Element *>(params_.outputs.o.data) + kFirst, starts, columns,
                       kDim, columns_of<kFirst, kDim>(values));
  }

  IG_DEVICE auto &memory() const { return shared_.warps[warp_]; }

  /* One lane calls store_boxes(corner), once all have written their part of the warp's rows. */
  template <typename StoreBoxes>
  IG_DEVICE void send_staged(StoreBoxes store_boxes) const {
    const BoxCorner corner = item_.sequence.q.corner(params_.geometry.max_q, item_.head,
                                                     item_.first_query + warp_ * IG_WARP_ROWS);
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) {
      store_boxes(corner);
      ptx::bulk_commit();
    }
    ptx::sync_warp();
  }

  /* Each warp stages and stores its own rows, so it waits for no other. */
  IG_DEVICE void store_staged(const Accumulator &values) const {
    constexpr int kStaged = WarpMemory<kDim>::kStaged;
    Packed<kStaged> rounded;
    rounded.template round<Element>(columns_of<0, kStaged>(values));
    memory().o.write(0, rounded);
    send_staged([&](BoxCorner corner) { memory().o.store(params_.o, corner); });
    if constexpr (kStaged < kDim) store_directly<kStaged>(values);
  }

  /* The warp has read the next item's held columns, and the rest of this item's Q is dead. */
  IG_DEVICE void store_through_queries(const Accumulator &values) const {
    constexpr int kHeld = Memory::kHeld;
    const int consumer = warp_ / kWarpgroupWarps;
    const int row = warp_ % kWarpgroupWarps * IG_WARP_ROWS;
    auto &held = shared_.held_q[consumer];
    auto &rest = shared_.q[(&item_ - shared_.items) % Memory::kQStages][consumer];
    Packed<kHeld> rounded;
    rounded.template round<Element>(columns_of<0, kHeld>(values));
    held.write(row, rounded);
    rounded.template round<Element>(columns_of<kHeld, kDim>(values));
    rest.write(row, rounded);
    send_staged([&](BoxCorner corner) {
      held.store(params_.o, corner, row);
      corner.at[0] = kHeld;
      rest.store(params_.o, corner, row);
    });
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  const int warp_;
  const Item &item_;
  const bool has_earlier_, is_last_;
  bool is_staged_ = false;
  RowTotals totals_ = {};
};

}  // namespace ig::forward
#endif
