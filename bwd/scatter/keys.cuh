/* For the paths on which every block reads all the ids. A key is an id that fits 31 bits. */
#ifndef IG_BWD_SCATTER_KEYS_CUH
#define IG_BWD_SCATTER_KEYS_CUH

#include "core/rows/block.cuh"

namespace ig::rows {

/* The key of padding, of a bad id, and of a round past the warp's entries. */
constexpr uint32_t kNoKey = UINT32_MAX;

template <typename Id, int kRounds>
IG_DEVICE void load_keys_from(const ig_rows_problem &problem, const Deal &deal,
                              uint32_t (&keys)[kRounds]) {
  const int64_t stride = problem.args.ids.strides[0];
  const Id *next = static_cast<const Id *>(problem.args.ids.data) + deal.first * stride;
  const uint32_t end = lesser(deal.warp_end(), static_cast<uint32_t>(problem.count));
  const auto left = static_cast<int>(end - deal.first);
  Id ids[kRounds];
  IG_UNROLL for (int k = 0; k < kRounds; k++) {
    ids[k] = k * kWarpSize < left ? next[k * (kWarpSize * stride)] : -1;
  }
  const int64_t padding_id = problem.args.padding_id;
  const bool pads = problem.args.has_padding_id && is_in_table(problem, padding_id);
  const uint32_t padding = pads ? static_cast<uint32_t>(padding_id) : kNoKey;
  IG_UNROLL for (int k = 0; k < kRounds; k++) {
    const auto key = static_cast<uint32_t>(ids[k]);
    keys[k] = is_in_table(problem, ids[k]) && key != padding ? key : kNoKey;
  }
}

template <int kRounds>
IG_DEVICE void load_keys(const ig_rows_problem &problem, const Deal &deal,
                         uint32_t (&keys)[kRounds]) {
  if (problem.args.ids.dtype == IG_I64) {
    load_keys_from<int64_t>(problem, deal, keys);
  } else {
    load_keys_from<int32_t>(problem, deal, keys);
  }
}

/* The blocks share this, unlike the rest. Each lends it `threads` of them, in whole warps. */
IG_DEVICE void check_ids(const ig_rows_problem &problem, uint32_t *faults, int thread,
                         int threads) {
  bool saw_bad_id = false;
  IG_NO_UNROLL
  for (int index = ptx::block_index() * threads + thread; index < problem.count;
       index += ptx::block_count() * threads) {
    saw_bad_id |= is_bad(problem, load_integer(problem.args.ids, index));
  }
  report_bad_ids(faults, saw_bad_id);
}

}  // namespace ig::rows
#endif
