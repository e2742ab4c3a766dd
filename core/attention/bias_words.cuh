/* The biased tier's logits. The bias has the inputs' type and contiguous keys, so a warp can load
 * its part early, into few registers. The bits are those of make_logits. */
#ifndef IG_CORE_ATTENTION_BIAS_WORDS_CUH
#define IG_CORE_ATTENTION_BIAS_WORDS_CUH

#include "core/attention/fragment.cuh"
#include "core/attention/score_terms.h"
#include "core/attention/sequence.cuh"

namespace ig {

/* For a fragment whose rows are queries. */
template <typename Element, int kColumns>
class BiasWords {
 public:
  /* It reads nothing past the sequence's queries, of which there are some, or past its keys. */
  IG_DEVICE void load(const ig_score_terms &terms, const Sequence &sequence, int head,
                      int first_query, int first_key) {
    const ig_tensor &bias = terms.bias;
    const int lane = lane_index();
    const int key = first_key + lane % 4 * 2;
    const Element *plane = static_cast<const Element *>(bias.data) +
                           SequenceHead{sequence.index, head}.offset_in(bias) + key;
    const Element *rows[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      rows[half] = plane + clamp(first_query + row_in_warp(lane, half), 0, sequence.q.count - 1) *
                               bias.strides[2];
    }
    const int keys = ptx::uniform(sequence.k.count);
    const auto pair_at = [&](int word) { return rows[word % 2] + word / 2 * 8; };
    if (terms.bias_in_pairs != 0 && first_key + kColumns <= keys) {
      IG_UNROLL for (int word = 0; word < kWords; word++) {
        words_[word] = *reinterpret_cast<const uint32_t *>(pair_at(word));
      }
    } else if (terms.bias_in_pairs != 0 && keys % 2 == 0) {
      IG_UNROLL for (int word = 0; word < kWords; word++) {
        words_[word] =
            word / 2 * 8 < keys - key ? *reinterpret_cast<const uint32_t *>(pair_at(word)) : 0;
      }
    } else {
      IG_UNROLL for (int word = 0; word < kWords; word++) {
        const uint32_t low = word / 2 * 8 < keys - key ? pair_at(word)[0].bits : 0;
        const uint32_t high = word / 2 * 8 + 1 < keys - key ? pair_at(word)[1].bits : 0;
        words_[word] = low + (high << 16);
      }
    }
  }

  template <typename Part = AllValues>
  IG_DEVICE void make_logits(float (&values)[kColumns / 2], const ig_score_terms &terms,
                             Part part = {}) const {
    part.template visit<kColumns / 2>([&](int i) {
      values[i] = ptx::fma(values[i], terms.first_factor, unpack<Element>(words_[i / 2], i % 2));
    });
  }

 private:
  static constexpr int kWords = kColumns / 4;

  uint32_t words_[kWords];
};

}  // namespace ig
#endif
