/* The scores of a warp's fragment that the key ranges show. */
#ifndef IG_CORE_ATTENTION_KEY_RANGES_CUH
#define IG_CORE_ATTENTION_KEY_RANGES_CUH

#include "core/attention/fragment.cuh"
#include "core/attention/masks.h"
#include "core/attention/sequence.cuh"

namespace ig {

/* Where the ranges of one head of one sequence lie. */
struct HeadRanges {
  int64_t offset;

  static IG_DEVICE HeadRanges of(const ig_key_ranges &ranges, const Sequence &sequence, int head) {
    return {sequence.index * ranges.sequence_stride + head * ranges.head_stride +
            sequence.k.start * ranges.start_stride};
  }

  IG_DEVICE const int32_t *bounds(const ig_key_ranges &ranges, int key, int which) const {
    const int first = 2 * which;
    return ranges.bounds + (offset + key * ranges.key_stride + first * ranges.bound_stride);
  }

  /* One range of a key of the sequence. It is clipped, so that no sum with it overflows. */
  IG_DEVICE Span queries_of(const ig_key_ranges &ranges, int key, int which) const {
    const int32_t *pair = bounds(ranges, key, which);
    return {clamp(pair[0], 0, IG_MAX_SEQLEN), clamp(pair[ranges.bound_stride], 0, IG_MAX_SEQLEN)};
  }
};

/* For a fragment whose rows are keys: one bit for each of a lane's columns that sees `key`. */
IG_DEVICE uint32_t queries_in_ranges(const ig_key_ranges &ranges, HeadRanges head, int key,
                                     int first_query) {
  uint32_t shown = 0;
  IG_NO_UNROLL for (int which = 0; which < ranges.count; which++) {
    shown |= columns_in(lane_index(), head.queries_of(ranges, key, which), first_query);
  }
  return shown;
}

/* Take the eight lanes that hold the same columns of a fragment. In each byte, bit b of the r-th
 * lane changes places with bit r of the b-th. */
IG_DEVICE uint32_t transpose_bytes_in_column(uint32_t word, int lane) {
  IG_UNROLL for (int step = 0; step < 3; step++) {
    const int bits = 1 << step;
    const uint32_t low = (step == 0 ? 0x55U : (step == 1 ? 0x33U : 0x0fU)) * 0x01010101U;
    const uint32_t other = ptx::shuffle_xor(word, 4 * bits);
    word = (lane & 4 * bits) != 0 ? (word & ~low) | (other >> bits & low)
                                  : (word & low) | (other << bits & ~low);
  }
  return word;
}

/* By a warp, for a fragment whose rows are the 16 queries from `first_query` on: one bit for each
 * of a lane's columns that each of its rows sees. A lane reads one key in 32, and learns of the
 * others by a transpose. A column past the last key gets that key's bit. */
template <int kColumns>
IG_DEVICE void find_keys_in_ranges(uint32_t (&shown)[2], const ig_key_ranges &ranges,
                                   HeadRanges head, int first_query, Span keys) {
  const int lane = lane_index();
  const int own = keys.begin + lane / 8 * 8 + lane % 4 * 2 + lane / 4 % 2;
  const auto rows_before = [&](int query) {
    return (1U << clamp(query - first_query, 0, IG_WARP_ROWS)) - 1;
  };
  shown[0] = shown[1] = 0;
  IG_NO_UNROLL for (int which = 0; which < ranges.count; which++) {
    /* The sm90 forward has no registers for all these loads at once. */
    IG_NO_UNROLL for (int byte = 0; byte * kWarpSize < kColumns; byte++) {
      const Span seen =
          head.queries_of(ranges, lesser(own + byte * kWarpSize, keys.end - 1), which);
      const uint32_t rows = rows_before(seen.end) & ~rows_before(seen.begin);
      shown[0] |= (rows & 0xffU) << (8 * byte);
      shown[1] |= rows >> 8 << (8 * byte);
    }
  }
  IG_UNROLL for (uint32_t &word : shown) word = transpose_bytes_in_column(word, lane);
}

/* By a warp. Clears the bits of the keys that the ranges hide from a lane's two queries, which
 * query_of(half) gives. All the warp's lie among `queries`, in any order. */
template <int kColumns, typename QueryOf>
IG_DEVICE void hide_keys_outside_ranges(uint32_t (&visible)[2], const ig_key_ranges &ranges,
                                        HeadRanges head, Span queries, QueryOf query_of,
                                        Span keys) {
  IG_NO_UNROLL for (int done = 0; done < queries.size(); done += IG_WARP_ROWS) {
    uint32_t shown[2];
    find_keys_in_ranges<kColumns>(shown, ranges, head, queries.begin + done, keys);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int row = query_of(half) - queries.begin - done;
      const int holder = (row & 7) * 4 + lane_index() % 4;
      const uint32_t first = ptx::shuffle(shown[0], holder);
      const uint32_t second = ptx::shuffle(shown[1], holder);
      if (Span{0, IG_WARP_ROWS}.holds(row)) visible[half] &= row < 8 ? first : second;
    }
  }
}

}  // namespace ig
#endif
