/* The dropout mask of a warp's scores. */
#ifndef IG_CORE_ATTENTION_DROPOUT_CUH
#define IG_CORE_ATTENTION_DROPOUT_CUH

#include "core/attention/fragment.cuh"
#include "core/attention/score_terms.h"
#include "core/base/philox.h"

namespace ig {

IG_DEVICE ig_dropout_stream dropout_stream(const ig_score_terms &terms, int sequence, int head) {
  const ig_dropout &dropout = terms.dropout;
  uint64_t seed = dropout.seed;
  uint64_t offset = dropout.offset;
  if (dropout.rng != nullptr) {
    seed += dropout.rng[0];
    offset += dropout.rng[dropout.rng_stride];
  }
  return ig_dropout_stream_of(seed, offset, terms.batch_start + sequence, terms.head_start + head);
}

/* One bit for each of a lane's values, in the order that `hide` takes. With kTransposed the
 * fragment's rows are keys. Its corner is a multiple of 16 in the sequence. */
template <int kColumns, bool kTransposed>
class KeepBits {
 public:
  /* By a whole warp. The threshold is not 0. */
  static IG_DEVICE void draw(const ig_score_terms &terms, const ig_dropout_stream &head_stream,
                             int first_query, int first_key, uint32_t (&kept)[2]) {
    ig_dropout_stream stream = head_stream;
    /* The round keys then stay in uniform registers. */
    IG_UNROLL for (uint32_t &word : stream.key) word = ptx::uniform(static_cast<int>(word));
    const uint32_t query = static_cast<uint32_t>(terms.q_start) + first_query;
    const uint32_t key = static_cast<uint32_t>(terms.k_start) + first_key;
    if (((terms.q_start | terms.k_start) & 15) == 0) {
      by_patch(stream, terms.dropout.threshold, query, key, kept);
    } else {
      by_score(stream, terms.dropout.threshold, query, key, kept);
    }
  }

 private:
  /* Lanes l and l ^ 4 share two patches in each 16 columns. Each draws one, and they swap bits. */
  static IG_DEVICE void by_patch(const ig_dropout_stream &stream, uint32_t threshold,
                                 uint32_t query, uint32_t key, uint32_t (&kept)[2]) {
    const auto lane = static_cast<uint32_t>(lane_index());
    const bool odd = (lane & 4) != 0;
    const uint32_t row = lane / 8 * 2;
    const uint32_t column = lane % 4 * 2;
    query += (kTransposed ? column : row) + (odd ? 8 : 0);
    key += kTransposed ? row : column;
    const uint32_t highest_dropped = (threshold << 16) - 1;
    uint32_t bits[2] = {}; /* for the even row and the odd one */
    IG_UNROLL for (uint32_t first = 0; first < kColumns; first += 16) {
      const ig_dropout_patch patch = kTransposed ? ig_dropout_patch_of(stream, query + first, key)
                                                 : ig_dropout_patch_of(stream, query, key + first);
      IG_UNROLL for (int i = 0; i < 4; i++) {
        const uint32_t bit = 1U << (first / 4 + (kTransposed ? i / 2 : i % 2));
        uint32_t &row_bits = bits[kTransposed ? i % 2 : i / 2];
        if (patch.word[i] << 16 > highest_dropped) row_bits |= bit;
        if (patch.word[i] > highest_dropped) row_bits |= bit << 2;
      }
    }
    const uint32_t received = ptx::shuffle_xor(odd ? bits[0] : bits[1], 4);
    const uint32_t near = odd ? received : bits[0]; /* of the first eight queries */
    const uint32_t far = odd ? bits[1] : received;
    constexpr uint32_t kFirstKeys = 0x33333333;
    kept[0] = kTransposed ? (near & kFirstKeys) | (far << 2 & ~kFirstKeys) : near;
    kept[1] = kTransposed ? (near >> 2 & kFirstKeys) | (far & ~kFirstKeys) : far;
  }

  /* Starts that are no multiple of 16 put patches across lanes and tiles. */
  static IG_DEVICE void by_score(const ig_dropout_stream &stream, uint32_t threshold,
                                 uint32_t query, uint32_t key, uint32_t (&kept)[2]) {
    const int lane = lane_index();
    kept[0] = kept[1] = 0;
    IG_NO_UNROLL for (int bit = 0; bit < kColumns / 4; bit++) {
      const int column = bit / 2 * 8 + lane % 4 * 2 + bit % 2;
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const int row = row_in_warp(lane, half);
        const bool keeps = ig_dropout_keeps(stream, threshold, query + (kTransposed ? column : row),
                                            key + (kTransposed ? row : column));
        kept[half] |= (keeps ? 1U : 0U) << bit;
      }
    }
  }
};

}  // namespace ig
#endif
