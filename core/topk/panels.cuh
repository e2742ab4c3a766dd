/* The portable top-k mainloop. A block of four warps takes 16 heads of a query. For each tile of
 * slots, the keys' rows pass in panels of 64 columns, once for each product that needs them. */
#ifndef IG_CORE_TOPK_PANELS_CUH
#define IG_CORE_TOPK_PANELS_CUH

#include <cstddef>

#include "core/attention/segments.cuh"
#include "core/portable/products.cuh"
#include "core/topk/logits.cuh"
#include "core/topk/query.cuh"

namespace ig::topk {

constexpr int kWarps = IG_TOPK_THREADS / kWarpSize;
constexpr int kWarpSlots = IG_SLOT_TILE / kWarps;
constexpr int kPanelValues = IG_SLAB / 2; /* of one lane */
using WarpScores = float[1][kWarpSlots / 2];

template <typename Element>
using Strip = portable::Tile<Element, IG_WARP_ROWS, IG_SLAB>;

/* By the whole block, from the row that starts at `offset`: each thread gives its own row's. */
template <typename Element>
IG_DEVICE void load_strip(Strip<Element> &strip, const ig_tensor &tensor, bool exists,
                          int64_t offset, int first_column) {
  constexpr int kVector = portable::kVectorBytes / sizeof(Element);
  constexpr int kRowThreads = IG_TOPK_THREADS / IG_WARP_ROWS;
  const int thread = ptx::fresh_thread_index();
  const int columns = exists ? static_cast<int>(tensor.shape[IG_AXIS_DIM]) - first_column : 0;
  IG_UNROLL for (int pass = 0; pass < IG_SLAB; pass += kRowThreads * kVector) {
    const int column = pass + thread % kRowThreads * kVector;
    const int count = clamp(columns - column, 0, kVector);
    ptx::copy_async(strip.at(thread / kRowThreads, column),
                    static_cast<const Element *>(tensor.data) +
                        (count > 0 ? offset + first_column + column : 0),
                    count * static_cast<int>(sizeof(Element)));
  }
}

IG_DEVICE int strip_row() { return ptx::fresh_thread_index() / (IG_TOPK_THREADS / IG_WARP_ROWS); }

/* Of 16 heads of Q or dO. */
template <typename Element>
IG_DEVICE void load_heads(Strip<Element> &strip, const ig_topk_inputs &inputs, int operand,
                          const Query &query, int first_member, int first_column) {
  const ig_tensor &tensor = inputs.operands[IG_QUERIES][operand];
  const bool exists = strip_row() < inputs.group - first_member;
  load_strip(strip, tensor, exists,
             exists ? query.offset_in(tensor, inputs.group, first_member + strip_row()) : 0,
             first_column);
}

/* Calls visit(item) for each of the block's items. A warp keeps its copy in `items`, in shared
 * memory, which spares its registers. */
template <typename Visit>
IG_DEVICE void for_block_items(const ig_topk_inputs &inputs, int heads, Item (&items)[kWarps],
                               bool &saw_bad_id, Visit visit) {
  IG_NO_UNROLL for (uint32_t index = ptx::block_index(); index < Item::count(inputs, heads);
                    index += ptx::block_count()) {
    Item item = {};
    if (!item.find(inputs, heads, index, saw_bad_id)) continue;
    Item &own = items[fresh_warp_index()];
    ptx::sync_warp();
    if (lane_index() == 0) own = item;
    ptx::sync_warp();
    ptx::forget_memory();
    visit(own);
  }
}

IG_DEVICE int panels_of(const ig_topk_inputs &inputs, int operand) {
  return tiles_for(static_cast<int>(inputs.operands[IG_KEYS][operand].shape[IG_AXIS_DIM]), IG_SLAB);
}

/* A tile has dot products with the first kDotted operands, and then a weighted sum of kSummed,
 * which is IG_OPERANDS for none. All threads call start, dots for each, and add_weighted, in that
 * order. */
template <typename Element, int kDotted, int kSummed>
class Panels {
  static constexpr int kStages = std::is_same_v<Element, float> ? 3 : 4;

  struct Panel {
    Strip<Element> heads, slots[kWarps];
  };

 public:
  struct Memory {
    Panel panels[kStages];
    Quad scores[kDotted][kTileValues / 4][kWarpSize];
    KeyPlace places[IG_SLOT_TILE];
    Item items[kWarps];
  };

  IG_DEVICE Panels(const ig_topk_inputs &inputs, Memory &memory, const Query &query,
                   int first_member)
      : inputs_(inputs), memory_(memory), query_(query), first_member_(first_member) {}

  /* If it returns no slot, the tile is over. */
  IG_DEVICE SlotBits start(int tile, bool &saw_bad_id) {
    const Slots slots(inputs_, query_);
    SlotBits seen = 0;
    int own = kNoKey;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int id = slots.id_in(tile * IG_SLOT_TILE + half * kWarpSize + lane_index());
      const bool is_seen = slots.sees(id);
      saw_bad_id |= slots.is_bad(id);
      seen |= SlotBits{ptx::ballot(is_seen)} << (half * kWarpSize);
      if (is_seen && half == static_cast<int>(fresh_warp_index())) own = id;
    }
    if (seen == 0) return 0;
    const KeyPlace place =
        own != kNoKey ? query_.place_of(inputs_.pages, own) : KeyPlace{0, kNoKey};
    ptx::sync_block();
    if (ptx::thread_index() < IG_SLOT_TILE) memory_.places[ptx::thread_index()] = place;
    ptx::sync_block();
    taken_ = 0;
    IG_NO_UNROLL for (int index = 0; index < kStages - 1; index++) load(index);
    return seen;
  }

  /* Each warp gets those of its own 16 slots. */
  IG_DEVICE void dots(WarpScores &scores, ig_operand operand) {
    fill(scores[0], 0);
    IG_NO_UNROLL for (int left = panels_of(inputs_, operand); left > 0; left--) {
      const Panel &panel = take();
      portable::add_dots<false>(scores, panel.heads, 0, panel.slots[warp_index()]);
    }
  }

  /* Each warp gets all. */
  IG_DEVICE void dots(Scores &scores, ig_operand operand) {
    WarpScores own;
    dots(own, operand);
    auto &quads = memory_.scores[operand];
    const int lane = lane_index();
    IG_UNROLL for (int i = 0; i < 2; i++) quads[2 * warp_index() + i][lane] =
        quad_of(&own[0][ptrdiff_t{4} * i]);
    ptx::sync_block();
    IG_UNROLL for (int i = 0; i < kTileValues; i++) scores[i] = quads[i / 4][lane].at[i % 4];
  }

  /* A warp sums every fourth panel, from its own index on. */
  template <int kCount>
  IG_DEVICE void add_weighted(float (&sums)[kCount], Scores &weights) {
    IG_UNROLL for (int own = 0; own < kCount / kPanelValues; own++) {
      const int panels = lesser(panels_of(inputs_, kSummed) - own * kWarps, kWarps);
      IG_NO_UNROLL for (int warp = 0; warp < panels; warp++) {
        const Panel &panel = take();
        if (warp != warp_index()) continue;
        add_panel(reinterpret_cast<float(&)[1][kPanelValues]>(sums[own * kPanelValues]), weights,
                  panel);
      }
    }
  }

  /* Calls visit(first column, values) for each panel of such sums. */
  template <int kCount, typename Visit>
  static IG_DEVICE void for_panels(float (&sums)[kCount], Visit visit) {
    IG_UNROLL for (int own = 0; own < kCount / kPanelValues; own++) {
      visit((own * kWarps + warp_index()) * IG_SLAB,
            reinterpret_cast<float(&)[kPanelValues]>(sums[own * kPanelValues]));
    }
  }

 private:
  static IG_DEVICE void add_panel(float (&sums)[1][kPanelValues], Scores &weights,
                                  const Panel &panel) {
    constexpr int kRun = kWarpSlots / 2;
    if constexpr (std::is_same_v<Element, float>) {
      /* The weights rotate through a loop, since ptxas would load far ahead, and spill. */
      IG_NO_UNROLL for (int strip = 0; strip < kWarps; strip++) {
        WarpScores first;
        IG_UNROLL for (int i = 0; i < kRun; i++) first[0][i] = weights[i];
        portable::add_weighted(sums, first, panel.slots[strip]);
        IG_UNROLL for (int i = 0; i < kTileValues; i++) {
          weights[i] = i + kRun < kTileValues ? weights[i + kRun] : first[0][i % kRun];
        }
      }
    } else {
      IG_UNROLL for (int strip = 0; strip < kWarps; strip++) {
        portable::add_weighted(
            sums, reinterpret_cast<const WarpScores &>(weights[ptrdiff_t{strip} * kRun]),
            panel.slots[strip]);
      }
    }
  }

  IG_DEVICE const Panel &take() {
    ptx::copy_wait<kStages - 2>();
    ptx::sync_block();
    load(taken_ + kStages - 1);
    return memory_.panels[taken_++ % kStages];
  }

  /* Past the tile's last panel it commits an empty group, so that the waits can count. */
  IG_DEVICE void load(int index) {
    Panel &panel = memory_.panels[index % kStages];
    int product = 0;
    for (; product < kDotted && index >= panels_of(inputs_, product); product++) {
      index -= panels_of(inputs_, product);
    }
    const int operand = product < kDotted ? product : kSummed;
    if (operand < IG_OPERANDS && index < panels_of(inputs_, operand)) {
      if (product < kDotted) {
        load_heads(panel.heads, inputs_, operand, query_, first_member_, index * IG_SLAB);
      }
      const ig_tensor &tensor = inputs_.operands[IG_KEYS][operand];
      IG_UNROLL for (int strip = 0; strip < kWarps; strip++) {
        const KeyPlace place = memory_.places[strip * kWarpSlots + strip_row()];
        load_strip(panel.slots[strip], tensor, place.row != kNoKey,
                   query_.key_offset(tensor, place), index * IG_SLAB);
      }
    }
    ptx::copy_commit();
  }

  const ig_topk_inputs &inputs_;
  Memory &memory_;
  const Query &query_;
  const int first_member_;
  int taken_ = 0;
};

}  // namespace ig::topk
#endif
