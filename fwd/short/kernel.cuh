/* Attention forward for short sequences, from sm_80 on.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: a block keeps all of K and V of one head of one sequence. It is as small as the call
 *        allows, and other blocks on its multiprocessor hide its loads.
 * Warps: each takes 16 queries of one of the group's heads at a time.
 * Order: up to 64 keys are one tile in every family. More are taken in the sm90 family's tiles. */
#ifndef IG_FWD_SHORT_KERNEL_CUH
#define IG_FWD_SHORT_KERNEL_CUH

#include "core/attention/bias_words.cuh"
#include "core/attention/score_tile.cuh"
#include "core/short/tile.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/short/short.h"

namespace ig::short_sequences {

/* A tile has kKeys keys. Only with more than IG_SHORT_ROWS may there be several. */
template <typename Element, int kWidth, ig_tier kTier, int kKeys>
class Forward {
  using Shape = short_sequences::Shape<Element, kKeys>;
  using Tile = short_sequences::Tile<Element, kWidth>;
  static constexpr bool kFull = kTier == IG_TIER_full;
  static constexpr bool kBiased = kTier == IG_TIER_biased;
  static constexpr bool kIsOneTile = kKeys == IG_SHORT_ROWS;
  using Softmax = OnlineSoftmax<kFull, kSm90SlackBits<Element>, kBiased>;

 public:
  static IG_DEVICE void run(const ig_short_forward_params &params) {
    follow_previous_kernel();
    const ig_geometry &geometry = params.inputs.geometry;
    const auto block = static_cast<uint32_t>(ptx::block_index());
    const uint32_t group = block / params.runs;
    const Sequence sequence = Sequence::find(geometry, static_cast<int>(group / geometry.heads_k));
    const int first = static_cast<int>(block % params.runs) * params.run;
    const int end =
        lesser(first + params.run, tiles_for(sequence.q.count, IG_WARP_ROWS) * params.group_heads);
    if (first >= end) return;
    Forward(params, sequence, static_cast<int>(group % geometry.heads_k))
        .run_fragments({first, end});
  }

 private:
  IG_DEVICE Forward(const ig_short_forward_params &params, const Sequence &sequence, int key_head)
      : params_(params),
        inputs_(params.inputs),
        sequence_(sequence),
        q_(params.q, warp_index() * IG_WARP_ROWS),
        k_(params.keys[IG_SCORE_OPERAND]),
        v_(params.keys[IG_VALUE_OPERAND]),
        key_head_(key_head),
        keys_(!kIsOneTile ||
                      Mask::of(inputs_.geometry, sequence).key_tiles(0, IG_SHORT_ROWS).count() > 0
                  ? tiles_for(sequence.k.count, 16) * 16
                  : 0) {}

  IG_DEVICE void run_fragments(Span fragments) const {
    const int threads = params_.warps * kWarpSize;
    const auto &keys = inputs_.operands[IG_KEYS];
    k_.load(keys[IG_SCORE_OPERAND], sequence_.k, key_head_, 0, keys_, ptx::thread_index(), threads);
    v_.load(keys[IG_VALUE_OPERAND], sequence_.k, key_head_, 0, keys_, ptx::thread_index(), threads);
    int fragment = fragments.begin + warp_index();
    HeadRow next = load_queries(fragment, fragments.end);
    portable::finish_loads();
    IG_NO_UNROLL while (fragment < fragments.end) {
      const HeadRow own = next;
      fragment += params_.warps;
      run_fragment(own, [&] {
        ptx::sync_warp();
        next = load_queries(fragment, fragments.end);
        ptx::copy_commit();
      });
      ptx::copy_wait<0>();
      ptx::sync_warp();
    }
  }

  /* The heads of the group change fastest. */
  IG_DEVICE HeadRow load_queries(int fragment, int end) const {
    if (fragment >= end) return {};
    const int group = params_.group_heads;
    const int row =
        group == 1 ? fragment : static_cast<int>(static_cast<uint32_t>(fragment) / group);
    const HeadRow own = {(key_head_ - row) * group + fragment, row * IG_WARP_ROWS};
    q_.load(inputs_.operands[IG_QUERIES][IG_SCORE_OPERAND], sequence_.q, own.head, own.row,
            IG_WARP_ROWS, lane_index(), kWarpSize);
    return own;
  }

  /* It calls load_next once it has done with the queries. */
  template <typename LoadNext>
  IG_DEVICE void run_fragment(HeadRow own, LoadNext load_next) const {
    Softmax softmax;
    Slab<kWidth> sum = {};
    Packed<kKeys> weights;
    if constexpr (!kIsOneTile) softmax.start_empty();
    IG_NO_UNROLL for (int first = 0;; first += kKeys) {
      const FirstColumns part = {keys_ - first};
      const bool is_last = kIsOneTile || part.columns <= kKeys;
      typename Shape::Scores scores = {};
      find_logits(scores, own, first, part);
      if (is_last) load_next();
      if constexpr (kIsOneTile) {
        softmax.start(scores[0], inputs_.terms, part);
      } else {
        softmax.add(
            scores[0], inputs_.terms,
            [&](const auto &rescale) {
              IG_UNROLL for (int i = 0; i < kWidth / 2 && first > 0; i++) sum[i] *=
                  rescale.factor[half_of(i)];
            },
            part);
      }
      if constexpr (kFull) drop(scores[0], own);
      part.visit<kKeys / 2>([&](int i) {
        if (i % 2 == 0)
          weights.words[i / 8][i / 2 % 4] = ptx::pack<Element>(scores[0][i], scores[0][i + 1]);
      });
      if constexpr (kWidth > 0) add_values(sum, weights, first, 0);
      if (is_last) break;
    }
    const RowTotals totals = store_statistics(own, softmax);
    IG_NO_UNROLL for (int column = 0; column < v_.width(); column += IG_SLAB) {
      if constexpr (kWidth == 0) {
        fill(sum, 0);
        add_values(sum, weights, 0, column);
      }
      store_slab<Element>(params_.outputs.o, sequence_.q, own, column, sum,
                          [&](int half, float value) { return totals.output(half, value); });
    }
  }

  IG_DEVICE void multiply(float (&scores)[kKeys / 2], int first, int keys) const {
    if constexpr (kWidth == 0) {
      q_.for_steps([&](int column) {
        uint32_t queries[4];
        q_.read_left(0, column, queries);
        IG_UNROLL for (int key = 0; key < kKeys; key += 16) {
          if (key < keys) k_.add_dots(scores, key, queries, key, column);
        }
      });
    } else {
      Packed<kWidth> queries;
      q_.for_steps([&](int column) { q_.read_left(0, column, queries.words[column / 16]); });
      IG_UNROLL for (int key = 0; key < kKeys; key += 32) {
        if (key >= keys) break;
        const int second = key + 16 < keys ? key + 16 : key; /* or any that exist, to be masked */
        q_.for_steps([&](int column) {
          k_.add_dots(scores, key, queries.words[column / 16], first + key, column);
          k_.add_dots(scores, key + 16, queries.words[column / 16], first + second, column);
        });
      }
    }
  }

  /* Hidden ones are -inf. */
  IG_DEVICE void find_logits(typename Shape::Scores &scores, HeadRow own, int first,
                             FirstColumns part) const {
    const ig_score_terms &terms = inputs_.terms;
    BiasWords<Element, kKeys> bias;
    if constexpr (kBiased) bias.load(terms, sequence_, own.head, own.row, first);
    multiply(scores[0], first, part.columns);
    if constexpr (kBiased) bias.make_logits(scores[0], terms, part);
    HeadTerms head;
    head.find<kTier>(terms, sequence_, own.head);
    const ScoreTile<Shape> score_tile(inputs_, sequence_, head, own.row, first, false);
    if constexpr (kFull) {
      if (terms.softcap != 0) take_tanh(scores[0], terms.scale);
      score_tile.make_logits(scores);
    }
    if constexpr (kIsOneTile) return score_tile.apply_mask(scores);
    hide_past(scores[0], sequence_.k.count - first);
  }

  /* Only in the run of columns where the keys end, since no later one is used. */
  static IG_DEVICE void hide_past(float (&scores)[kKeys / 2], int keys) {
    constexpr int kRun = FirstColumns::kRun;
    if (keys >= kKeys) return;
    const int left = keys - lane_index() % 4 * 2;
    IG_UNROLL for (int first = 0; first < kKeys; first += kRun) {
      if (!Span{first, first + kRun}.holds(keys)) continue;
      IG_UNROLL for (int i = first / 2; i < (first + kRun) / 2; i++) {
        if (i / 4 * 8 + i % 2 >= left) scores[i] = -kInfinity;
      }
    }
  }

  IG_DEVICE void drop(float (&weights)[kKeys / 2], HeadRow own) const {
    const ig_score_terms &terms = inputs_.terms;
    if (terms.dropout.threshold == 0) return;
    uint32_t kept[2];
    KeepBits<kKeys, false>::draw(terms, dropout_stream(terms, sequence_.index, own.head), own.row,
                                 0, kept);
    hide(weights, kept, 0);
  }

  IG_DEVICE void add_values(Slab<kWidth> &sum, const Packed<kKeys> &weights, int first,
                            int column) const {
    IG_UNROLL for (int key = 0; key < kKeys; key += 16) {
      if (first + key >= keys_) break;
      v_.add_weighted(sum, weights.words[key / 16], first + key, column);
    }
  }

  IG_DEVICE RowTotals store_statistics(HeadRow own, const Softmax &softmax) const {
    const ig_forward_outputs &outputs = params_.outputs;
    RowTotals totals = {};
    IG_UNROLL for (int half = 0; half < 2; half++) totals.set(half, softmax.sums(half));
    if (outputs.sink.ndim != 0) {
      IG_UNROLL for (int half = 0; half < 2; half++)
          totals.add_sink(half, load_sink(outputs.sink, own.head));
    }
    if constexpr (kFull) {
      IG_UNROLL for (float &inverse : totals.inverse) inverse *= inputs_.terms.dropout.keep_scale;
    }
    const int half = lane_index() % 4;
    const int row = own.row + row_in_warp(lane_index(), half);
    if (half < 2 && row < sequence_.q.count) {
      forward::store_statistics(outputs, sequence_.q, {own.head, row},
                                half == 0 ? totals.lse[0] : totals.lse[1],
                                half == 0 ? totals.sums[0].max_logit : totals.sums[1].max_logit);
    }
    ptx::sync_warp();
    return totals;
  }

  const ig_short_forward_params &params_;
  const ig_attention_inputs &inputs_;
  const Sequence &sequence_;
  const Tile q_, k_, v_;
  const int key_head_;
  const int keys_; /* a multiple of 16; 0 if no query sees one */
};

}  // namespace ig::short_sequences

#define IG_DEFINE_SHORT_FORWARD(stem, keys, blocks, dtype, width, tier)           \
  IG_KERNEL(stem##_##dtype##_##width##_##tier, ig_short_forward_params,           \
            IG_SHORT_FORWARD_WARPS *ig::kWarpSize, blocks, IG_SHORT_SHARED_BYTES, \
            ig::short_sequences::Forward<IG_ELEMENT_##dtype, width, IG_TIER_##tier, keys>::run);

#endif
