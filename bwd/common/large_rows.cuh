/* How the backward's kernels weigh the rows whose LSE is large. OGradDotO marks such a row in the
 * table of statistics, and keeps its LSE in two parts in a second table. A kernel that meets the
 * mark takes that LSE out of the row's scores, and goes on as for any row: the mark counts as 0. */
#ifndef IG_BWD_COMMON_LARGE_ROWS_CUH
#define IG_BWD_COMMON_LARGE_ROWS_CUH

#include "bwd/common/params.h"
#include "core/attention/lse.cuh"

namespace ig::backward {

constexpr float kLargeMark = -0.0F;

IG_DEVICE bool is_marked(float lse) { return ptx::float_bits(lse) == 0x80000000U; }

IG_DEVICE bool needs_mark(float lse) { return is_large(lse) && __builtin_fabsf(lse) != kInfinity; }

/* What the table has for any other LSE. Adding 0 turns a -0, which would be the mark, into 0. */
IG_DEVICE float unmarked(float lse, float factor) {
  return lse != -kInfinity ? ptx::fma(lse, factor, 0) : kInfinity;
}

/* The large LSEs of the rows from a pair of statistics on. Only those of marked rows are set. */
IG_DEVICE Lse *large_lses_of(const ig_stats_table &table, const ig_row_stats *pair) {
  return reinterpret_cast<Lse *>(table.large) + 2 * (pair - table.pairs);
}

/* By a warp, after OGradDotO. */
IG_DEVICE bool has_large_rows(const ig_stats_table &table) {
  uint32_t flags = 0;
  IG_UNROLL for (int first = 0; first < IG_MOST_STATS_BLOCKS; first += kWarpSize) {
    const int at = first + lane_index();
    if (at < table.flag_count) flags |= table.large_flags[at];
  }
  return ptx::any(flags != 0);
}

/* A row's term in the sink's gradient. */
IG_DEVICE float sink_term(float sink, Lse lse, float delta) {
  return -ptx::exp2(Lse{sink, 0}.less(lse) * kLog2E) * delta;
}

/* With kNatural, the score is a logit. A row that is not marked has an `lse` of 0. */
template <bool kNatural>
IG_DEVICE void lower(float &score, Lse lse, const ig_score_terms &terms) {
  if constexpr (kNatural) {
    score = lowered_score(score, lse, 1, 1);
  } else if (lse.high != 0) {
    score = lowered_score(score, lse, terms.scale, terms.inverse_scale);
  }
}

/* For a warp's fragment of transposed scores, whose columns are queries. Each lane loads the LSEs
 * of two columns, so that the warp waits for memory once. */
template <bool kNatural, int kPairs>
IG_DEVICE void lower_large_columns(float (&scores)[kPairs], const ig_row_stats (&stats)[kPairs],
                                   const Lse *const &large, const ig_score_terms &terms) {
  constexpr int kRun = kPairs < kWarpSize ? kPairs : kWarpSize;
  IG_UNROLL for (int first = 0; first < kPairs; first += kRun) {
    const int lane = lane_index();
    const int pair = first + lane % kRun;
    const auto marks = *reinterpret_cast<const Vector<float, 2> *>(stats[pair].lse);
    if (!ptx::any(is_marked(marks.at[0]) || is_marked(marks.at[1]))) continue;
    Lse own[2] = {};
    IG_UNROLL for (int column = 0; column < 2; column++) {
      if (is_marked(marks.at[column])) own[column] = large[2 * pair + column];
    }
    IG_UNROLL for (int i = 0; i < kRun; i += i % 2 == 0 ? 1 : 3) {
      const int holder = i / 4 * 4 + lane % 4;
      const Lse lse = {ptx::shuffle(own[i % 2].high, holder), ptx::shuffle(own[i % 2].low, holder)};
      lower<kNatural>(scores[first + i], lse, terms);
      lower<kNatural>(scores[first + i + 2], lse, terms);
    }
  }
}

}  // namespace ig::backward
#endif
