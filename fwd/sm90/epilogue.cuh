/* What a consumer warp of the sm90 forward does at the end of a segment: it folds in the earlier
 * ones, and keeps the result for the next, or stores it. */
#ifndef IG_FWD_SM90_EPILOGUE_CUH
#define IG_FWD_SM90_EPILOGUE_CUH

#include "fwd/common/statistics.cuh"
#include "fwd/sm90/shared.cuh"

namespace ig::forward {

/* What a lane's earlier segments gave, beyond what fits its warp's shared memory. */
template <int kDim>
struct EarlierRest {
  static constexpr int kQuads = kDim / 8 - WarpMemory<kDim>::kQuads;

  Quad quads[kQuads > 0 ? kQuads : 1];
  RowSums sums[2];
};

template <typename Element, int kDim, int kRows, ig_tier kTier>
class Epilogue {
  using Accumulator = float[kDim / 2];
  static constexpr int kSharedQuads = WarpMemory<kDim>::kQuads;

 public:
  /* `warp` counts among the consumers' warps. */
  IG_DEVICE Epilogue(const ig_sm90_forward_params &params, Shared<kDim, kRows> &shared, int warp,
                     const Item &item)
      : params_(params), memory_(shared.warps[warp]), warp_(warp), item_(item) {}

  IG_DEVICE RowTotals totals_of(const RowSums (&sums)[2]) const {
    const ig_tensor &sink = params_.outputs.sink;
    RowTotals totals = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      totals.set(half, item_.is_blank != 0 ? RowSums::of_no_key() : sums[half]);
    }
    if (sink.ndim == 0) return totals;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int last_head = item_.head + params_.packing.heads - 1;
      totals.add_sink(
          half, is_packed() ? load_sink(sink, lesser(row_of(half).head, last_head)) : item_.sink);
    }
    return totals;
  }

  IG_DEVICE void add_earlier(const EarlierRest<kDim> &rest, RowSums (&sums)[2],
                             Accumulator &accumulator) const {
    const int lane = lane_index();
    const Fold folds[2] = {Fold::of(rest.sums[0], sums[0]), Fold::of(rest.sums[1], sums[1])};
    IG_UNROLL for (int half = 0; half < 2; half++) sums[half] = folds[half].sums;
    IG_UNROLL for (int i = 0; i < kDim / 8; i++) {
      join_quad(folds, i < kSharedQuads ? memory_.earlier[i][lane] : rest.quads[i - kSharedQuads],
                &accumulator[4 * i]);
    }
  }

  IG_DEVICE void keep(EarlierRest<kDim> &rest, const RowSums (&sums)[2],
                      const Accumulator &accumulator) const {
    wait_for_staged();
    const int lane = lane_index();
    IG_UNROLL for (int half = 0; half < 2; half++) rest.sums[half] = sums[half];
    IG_UNROLL for (int i = 0; i < kDim / 8; i++) {
      (i < kSharedQuads ? memory_.earlier[i][lane] : rest.quads[i - kSharedQuads]) =
          quad_of(&accumulator[4 * i]);
    }
  }

  IG_DEVICE void store(RowTotals totals, const Accumulator &accumulator) const {
    const ig_forward_outputs &outputs = params_.outputs;
    const Rows rows = item_.sequence.q;
    const int first_row = item_.first_query + warp_ * IG_WARP_ROWS;
    if (ptx::uniform(is_packed() || first_row < rows.count ? 1 : 0) == 0) return;
    const bool is_split = item_.parts.is_split();
    IG_UNROLL for (float &inverse : totals.inverse) {
      if constexpr (kHasDropout<kTier>) inverse *= params_.terms.dropout.keep_scale;
      if (is_split) inverse = 1;
    }
    Accumulator values;
    IG_UNROLL for (int i = 0; i < kDim / 2; i++) values[i] =
        totals.output(half_of(i), accumulator[i]);
    if (item_.is_blank != 0) fill(values, 0);
    if (is_split) {
      store_parts(totals, values);
    } else {
      if (outputs.o.dtype == IG_F32) {
        store_f32(values);
      } else if (is_packed()) {
        store_packed(values);
      } else {
        store_staged(values, rows.corner(params_.geometry.max_q, item_.head, first_row));
      }
      const int half = lane_index() % 4;
      const HeadRow own = row_of(half);
      if (half < 2 && exists(own)) {
        const float max_logit = half == 0 ? totals.sums[0].max_logit : totals.sums[1].max_logit;
        store_statistics(outputs, rows, own, half == 0 ? totals.lse[0] : totals.lse[1], max_logit);
      }
    }
    ptx::sync_warp();
  }

 private:
  IG_DEVICE bool is_packed() const { return params_.packing.heads > 1; }

  IG_DEVICE HeadRow row_of(int half) const {
    return item_.at(params_.packing, warp_ / kWarpgroupWarps,
                    warp_ % kWarpgroupWarps * IG_WARP_ROWS + row_in_warp(lane_index(), half));
  }

  IG_DEVICE bool exists(HeadRow own) const {
    return own.row < item_.sequence.q.count && own.head < item_.head + params_.packing.heads;
  }

  IG_DEVICE int dim() const { return static_cast<int>(params_.outputs.o.shape[IG_AXIS_DIM]); }

  IG_DEVICE int64_t offset_of(HeadRow own) const {
    return row_offset(params_.outputs.o, item_.sequence.q, own.head, own.row);
  }

  IG_DEVICE void store_parts(const RowTotals &totals, const Accumulator &values) const {
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const HeadRow own = row_of(half);
      if (!exists(own)) continue;
      store_part(params_.splits, item_.parts.index(params_.geometry, own.head, own.row),
                 totals.sums[half], 0, half, values);
    }
  }

  /* The host has staged an O with an odd dim, so the last pair reaches only into padding. */
  IG_DEVICE void store_f32(const Accumulator &values) const {
    const int column = lane_index() % 4 * 2;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const HeadRow own = row_of(half);
      if (!exists(own) || column >= dim()) continue;
      store_f32_row(static_cast<float *>(params_.outputs.o.data) + offset_of(own) + column,
                    dim() - column, half, values);
    }
  }

  /* A warp's rows are of several heads, which no box of its own can hold. A staged O may end within
   * 16 bytes, and then has padding. */
  IG_DEVICE void store_packed(const Accumulator &values) const {
    int64_t starts[2];
    int columns[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const HeadRow own = row_of(half);
      columns[half] = exists(own) ? dim() : 0;
      starts[half] = exists(own) ? offset_of(own) : 0;
    }
    store_rounded_rows(static_cast<Element *>(params_.outputs.o.data), starts, columns, kDim,
                       values);
  }

  static IG_DEVICE void wait_for_staged() {
    if (ptx::elect_one()) ptx::bulk_wait_read();
    ptx::sync_warp();
  }

  /* Each warp stages and stores its own rows, so it waits for no other. */
  IG_DEVICE void store_staged(const Accumulator &values, BoxCorner corner) const {
    Packed<kDim> rounded;
    rounded.template round<Element>(values);
    wait_for_staged();
    memory_.o.write(0, rounded);
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) {
      memory_.o.store(params_.o, corner);
      ptx::bulk_commit();
    }
  }

  const ig_sm90_forward_params &params_;
  WarpMemory<kDim> &memory_;
  const int warp_;
  const Item &item_;
};

}  // namespace ig::forward
#endif
