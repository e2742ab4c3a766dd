/* The arithmetic on a warp's scores, whose rows are heads and whose columns are slots. Every top-k
 * kernel uses this, so all give the same bits. */
#ifndef IG_CORE_TOPK_LOGITS_CUH
#define IG_CORE_TOPK_LOGITS_CUH

#include "core/attention/score_terms.cuh"
#include "core/attention/softmax.cuh"
#include "core/topk/params.h"

namespace ig::topk {

constexpr int kTileValues = IG_SLOT_TILE / 2; /* of one lane */
using Scores = float[kTileValues];
using SlotBits = uint64_t; /* one for each slot of a tile whose key is seen */
constexpr SlotBits kAllSlots = ~SlotBits{0};
using Softmax = OnlineSoftmax<true>;

IG_DEVICE int slot_of_value(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

/* It selects, so no NaN stays. */
template <int kCount>
IG_DEVICE void hide_slots(float (&values)[kCount], SlotBits seen, float replacement) {
  if (seen == kAllSlots) return;
  const SlotBits own = seen >> slot_of_value(lane_index(), 0);
  IG_UNROLL for (int i = 0; i < kCount; i++) {
    if ((own >> slot_of_value(0, i) & 1U) == 0) values[i] = replacement;
  }
}

/* After this, a score times terms.first_factor is its logit. */
template <int kCount>
IG_DEVICE void cap(float (&scores)[kCount], const ig_score_terms &terms) {
  if (terms.softcap != 0) take_tanh(scores, terms.scale);
}

template <int kCount>
IG_DEVICE void make_logits(float (&scores)[kCount], const ig_score_terms &terms) {
  cap(scores, terms);
  IG_UNROLL for (float &score : scores) score *= terms.first_factor;
}

/* Turns a tile's scores into weights. If a shift moves, it first calls rescale(Softmax::Rescale).
 */
template <typename Rescale>
IG_DEVICE void add_tile(Softmax &softmax, Scores &scores, const ig_score_terms &terms,
                        SlotBits seen, Rescale rescale) {
  if (terms.is_natural != 0) make_logits(scores, terms);
  hide_slots(scores, seen, -kInfinity);
  softmax.add(scores, terms, rescale);
}

/* An LSE of +inf stands for a row that has no weights. */
IG_DEVICE float weight_of(float logit, Lse lse) {
  return ptx::exp2(((logit - lse.high) - lse.low) * kLog2E);
}

}  // namespace ig::topk
#endif
