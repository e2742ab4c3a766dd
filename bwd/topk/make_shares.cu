/* The shares of top-k attention, from sm_80 on, out of what query_gradient.cu has left.
 * Math:  a slot's share of dK is dS^T Q, and that of dV is P^T dO.
 * Tiles: an item is the heads of one query's shares, a part at a time. 64 columns of that part's Q
 *        and dO stay, and the slots pass.
 * Warps: each of four takes 16 slots at a time.
 * Order: heads ascend, in f32. Where one share holds both gradients, dK's terms come first. */
#include "bwd/topk/gradient.cuh"
#include "core/topk/panels.cuh"

namespace ig::topk {
namespace {

constexpr int kPartStrips = IG_PART_HEADS / IG_WARP_HEADS;

template <typename Element>
struct PartMemory {
  Strip<Element> strips[IG_OPERANDS][kPartStrips];
  Item items[kWarps];
};

/* With the bits of ptx::add_bf16s, which only Hopper has. */
IG_DEVICE void add_in_registers(ShareWords *place, const ShareWords &pairs) {
  ShareWords sums = *place;
  IG_UNROLL for (int i = 0; i < 4; i++) {
    sums.at[i] = ptx::pack<Bf16>(unpack<Bf16>(sums.at[i], 0) + unpack<Bf16>(pairs.at[i], 0),
                                 unpack<Bf16>(sums.at[i], 1) + unpack<Bf16>(pairs.at[i], 1));
  }
  *place = sums;
}

template <typename Element>
class PartShares {
 public:
  IG_DEVICE PartShares(const ig_topk_backward_params &params, const Item &item, int first_member)
      : params_(params),
        item_(item),
        first_member_(first_member),
        strips_(tiles_for(lesser<int>(params.inputs.group - first_member, IG_PART_HEADS),
                          IG_WARP_HEADS)) {}

  IG_DEVICE void run() const {
    IG_NO_UNROLL for (int column = 0;
                      has(IG_SCORE_OPERAND, column) || has(IG_VALUE_OPERAND, column);
                      column += IG_SLAB) {
      load(column);
      IG_NO_UNROLL for (int slot = warp_index() * kWarpSlots; slot < item_.tiles * IG_SLOT_TILE;
                        slot += IG_SLOT_TILE) {
        make(column, slot);
      }
    }
  }

 private:
  IG_DEVICE int columns_from(int operand, int column) const {
    const ig_tensor &tensor = params_.inputs.operands[IG_QUERIES][operand];
    return static_cast<int>(tensor.shape[IG_AXIS_DIM]) - column;
  }

  IG_DEVICE bool has(int operand, int column) const { return columns_from(operand, column) > 0; }

  IG_DEVICE void load(int column) const {
    ptx::sync_block();
    IG_NO_UNROLL for (int i = 0; i < IG_OPERANDS * strips_; i++) {
      const int operand = i % IG_OPERANDS;
      const int strip = i / IG_OPERANDS;
      load_heads(ptx::shared_memory<PartMemory<Element>>().strips[operand][strip], params_.inputs,
                 operand, item_.query, first_member_ + strip * IG_WARP_HEADS, column);
    }
    portable::finish_loads();
  }

  IG_DEVICE void make(int column, int first_slot) const {
    const ig_shares &shares = params_.shares;
    const int64_t first = int64_t{item_.index} * params_.inputs.slots + first_slot;
    const int row = lane_index() % kWarpSlots;
    const uint32_t seen = ptx::ballot(first_slot + row < params_.inputs.slots &&
                                      shares.rows[first + row] != IG_NO_SHARE);
    if (seen == 0) return;
    float sums[1][kPanelValues] = {};
    IG_NO_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
      if (!has(operand, column)) continue;
      add(sums, operand, first, seen);
      if (shares.dv_column == 0) continue;
      store(first, seen, operand * shares.dv_column + column, columns_from(operand, column),
            sums[0]);
      fill(sums[0], 0);
    }
    if (shares.dv_column != 0) return;
    store(first, seen, column, columns_from(IG_SCORE_OPERAND, column), sums[0]);
  }

  IG_DEVICE void store(int64_t first_entry, uint32_t seen, int first_column, int columns,
                       const float (&sums)[kPanelValues]) const {
    if (params_.shares.is_f32 != 0) {
      LaneShares<float>(params_.shares, first_entry, seen).store(first_column, columns, sums);
    } else if (is_second_part(params_.shares, first_member_)) {
      LaneShares<Bf16, add_in_registers>(params_.shares, first_entry, seen)
          .store(first_column, columns, sums);
    } else {
      LaneShares<Bf16>(params_.shares, first_entry, seen).store(first_column, columns, sums);
    }
  }

  IG_DEVICE void add(float (&sums)[1][kPanelValues], int operand, int64_t first_entry,
                     uint32_t seen) const {
    const int lane = lane_index();
    IG_NO_UNROLL for (int strip = 0; strip < strips_; strip++) {
      float weights[1][IG_WARP_HEADS / 2] = {};
      IG_UNROLL for (int i = 0; i < IG_WARP_HEADS / 2; i += 2) {
        const int row = row_in_warp(lane, half_of(i));
        if ((seen >> row & 1U) == 0) continue;
        const auto pair = *reinterpret_cast<const Vector<Element, 2> *>(
            static_cast<const Element *>(params_.weights) +
            ((first_entry + row) * IG_OPERANDS + operand) * params_.stored_heads +
            (first_member_ - item_.first_member + strip * IG_WARP_HEADS + slot_of_value(lane, i)));
        weights[0][i] = ptx::to_float(pair.at[0]);
        weights[0][i + 1] = ptx::to_float(pair.at[1]);
      }
      ptx::sync_warp();
      portable::add_weighted(sums, weights,
                             ptx::shared_memory<PartMemory<Element>>().strips[operand][strip]);
    }
  }

  const ig_topk_backward_params &params_;
  const Item &item_;
  const int first_member_, strips_;
};

template <typename Element>
IG_DEVICE void make_shares(const ig_topk_backward_params &params) {
  follow_previous_kernel();
  bool saw_bad_id = false;
  const auto visit = [&](const Item &item) {
    if (item.tiles == 0) return;
    const int heads = lesser(params.inputs.group - item.first_member, params.shares.heads);
    IG_NO_UNROLL for (int done = 0; done < heads; done += IG_PART_HEADS) {
      PartShares<Element>(params, item, item.first_member + done).run();
    }
  };
  for_block_items(params.inputs, params.shares.heads,
                  ptx::shared_memory<PartMemory<Element>>().items, saw_bad_id, visit);
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, stem)                                           \
  IG_KERNEL(stem##_##dtype, ig_topk_backward_params, IG_TOPK_THREADS, 4, \
            sizeof(ig::topk::PartMemory<IG_ELEMENT_##dtype>),            \
            ig::topk::make_shares<IG_ELEMENT_##dtype>);
IG_FLOAT_DTYPES(IG_DEFINE, ig_make_shares)
