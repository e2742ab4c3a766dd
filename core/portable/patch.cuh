/* The mask and the options of one fragment of scores. */
#ifndef IG_CORE_PORTABLE_PATCH_CUH
#define IG_CORE_PORTABLE_PATCH_CUH

#include "core/portable/params.h"
#include "core/score_terms.cuh"

namespace ig::portable {

/* 16 rows by kColumns of a sequence's scores. With kTransposed its rows are keys. */
template <int kColumns, bool kTransposed>
struct Patch {
  using Values = float[kColumns / 2];

  const ig_portable_inputs &inputs;
  const Sequence &sequence;
  const HeadTerms &head;
  int first_query, first_key;

  IG_DEVICE bool drops() const { return inputs.terms.dropout.threshold != 0; }

  IG_DEVICE void draw_kept(uint32_t (&kept)[2]) const {
    KeepBits<kColumns, kTransposed>::draw(inputs.terms, head.stream, first_query, first_key, kept);
  }

  /* With a softcap, it takes the dot products after take_tanh. */
  template <typename Element>
  IG_DEVICE void make_logits(Values &values) const {
    ScorePlace<kTransposed>(inputs.geometry, sequence, first_query, first_key)
        .template make_logits<Element>(values, inputs.terms, head);
  }

  /* Replaces the values that the mask hides, and those of columns past the sequence. */
  IG_DEVICE void apply_mask(Values &values, float replacement) const {
    const Mask mask = Mask::of(inputs.geometry, sequence);
    if (is_clear(mask)) return;
    const int lane = lane_index();
    uint32_t visible[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int row = row_in_warp(lane, half);
      if constexpr (kTransposed) {
        visible[half] = columns_in(lane, mask.queries_of(first_key + row), first_query);
      } else {
        visible[half] = columns_in(lane, mask.band_keys(first_query + row), first_key) |
                        columns_before(lane, mask.sink_end(first_query + row) - first_key);
      }
    }
    hide(values, visible, replacement);
  }

 private:
  IG_DEVICE bool is_clear(const Mask &mask) const {
    const int last_query = first_query + (kTransposed ? kColumns : IG_WARP_ROWS) - 1;
    const int last_key = first_key + (kTransposed ? IG_WARP_ROWS : kColumns) - 1;
    return (kTransposed ? last_query < mask.queries : last_key < mask.keys) &&
           last_key - first_query <= mask.high && first_key - last_query >= mask.low;
  }
};

}  // namespace ig::portable
#endif
