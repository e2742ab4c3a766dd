/* The loaders of the sm90 forward by cells: a warp for K and one for V. Each brings the keys of
 * every cell that either consumer sees. */
#ifndef IG_FWD_SM90_CELL_LOADER_CUH
#define IG_FWD_SM90_CELL_LOADER_CUH

#include "fwd/sm90/shared.cuh"

namespace ig::forward {

template <int kDim>
class CellLoader {
  using Memory = Shared<kDim, kDim, IG_CELL>;

 public:
  IG_DEVICE CellLoader(const ig_sm90_forward_params &params, Memory &shared, int loader)
      : params_(params),
        shared_(shared),
        operand_(loader == 0 ? IG_VALUE_OPERAND : IG_SCORE_OPERAND) {}

  IG_DEVICE void run() {
    if (params_.needs_previous != 0) ptx::wait_previous_kernel();
    if (params_.splits.most > 1) ptx::release_next_kernel();
    IG_NO_UNROLL for (uint32_t received = 0;; received++) {
      const auto place = PipelineState<Memory::kItems>::after(received);
      ptx::barrier_wait(&shared_.described[place.stage], place.parity);
      const CellItem &item = shared_.items[place.stage];
      if (ptx::uniform(item.steps) == 0) return;
      load_item(item);
    }
  }

 private:
  IG_DEVICE void load_item(const CellItem &item) {
    const int size = segment_cells(params_.splits);
    const int end = ptx::uniform(item.cells.end);
    if (end == 0) ask_for_next_item();
    IG_NO_UNROLL for (int first = ptx::uniform(item.cells.begin); first < end; first += size) {
      if (first + size >= end) ask_for_next_item();
      const Span segment = {first, first + size};
      const uint32_t seen[2] = {uniform_bits(item.seen(0, segment).visible),
                                uniform_bits(item.seen(1, segment).visible)};
      IG_NO_UNROLL for (uint32_t cells = seen[0] | seen[1]; cells != 0; cells &= cells - 1) {
        const int bit = count_trailing_zeros(cells);
        load(item, (first & -IG_WORD_TILES) + bit,
             static_cast<int>((seen[0] >> bit & 1U) + 2 * (seen[1] >> bit & 1U)));
      }
    }
  }

  /* Both loaders ask, since nothing else holds the producer back over items without cells. */
  IG_DEVICE void ask_for_next_item() const { ptx::barrier_arrive_warp(&shared_.next_item_due); }

  /* `consumers` has a bit for each that sees the cell. */
  IG_DEVICE void load(const CellItem &item, int cell, int consumers) {
    const BoxCorner corner =
        item.sequence.k.corner(params_.geometry.max_k, item.key_head, cell * IG_CELL);
    const int slabs = params_.slabs[operand_];
    auto &pipeline = shared_.pipelines[operand_];
    const CellPlace place = counts_.take(state_.stage, consumers);
    pipeline.acquire(state_, consumers == 3);
    if (ptx::elect_one()) {
      shared_.tiles[operand_][place.stage].load(
          params_.keys[operand_], corner, slabs,
          pipeline.expect(place, Tile<IG_CELL, kDim>::bytes(slabs)));
    }
    ptx::sync_warp();
    state_.advance();
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  const int operand_;
  PipelineState<Memory::kStages> state_;
  CellCounts counts_;
};

}  // namespace ig::forward
#endif
