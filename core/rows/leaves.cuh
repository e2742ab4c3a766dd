/* The leaves of the tree, where the rows are read. A block first describes a chunk of entries in
 * shared memory, a thread for each entry, so narrow rows read their ids as cheaply as wide ones.
 * Threads: a thread takes one packet of a leaf's columns, and loads a batch of rows before it adds
 *          any. Of short leaves it takes several at once, so that they too keep loads in flight.
 * Order:   sum = fma(weight, value, sum) in f32, by ascending rank. Chunks and packets do not
 *          affect it.
 *
 * `Entries` says where the entries come from. It has:
 *   kThreads            the block's threads
 *   kScatters           whether sums may be added to `to`, or rounded by chance
 *   kMayFold            whether the block may have whole segments, and fold them itself
 *   staged()            the block's Staged
 *   stage(Run)          by the whole block: describes those entries, from staged().terms[0] on
 *   place(index, Mark)  where the sum goes whose last entry is staged().terms[index] */
#ifndef IG_CORE_ROWS_LEAVES_CUH
#define IG_CORE_ROWS_LEAVES_CUH

#include "core/rows/fold.cuh"

namespace ig::rows {

struct alignas(IG_VECTOR_BYTES) Term {
  static constexpr int64_t kNoSource = INT64_MIN; /* in a bag of a gather: it adds nothing */

  int64_t source; /* the offset of its row in `from` */
  float weight;
  Mark mark;

  static IG_DEVICE Term nothing(Mark mark) { return {kNoSource, 0.0F, mark}; }
};

constexpr int kLongBatch = 8;

/* In shared memory. */
struct Staged {
  Term terms[IG_STAGED_ENTRIES + kLongBatch]; /* a batch may look past the last */
  /* The last terms of the leaves, in any order: short ones in front, long ones at the back. */
  uint16_t ends[IG_STAGED_ENTRIES];
  uint32_t leaves; /* how many: the short in the low half, and the long in the high */
};

/* The packets of a row that one block sums. */
struct Slab {
  int64_t begin, end;

  static IG_DEVICE Slab of(const ig_tree &tree, int index) {
    const int64_t begin = index * tree.slab_packets;
    return {begin, lesser(begin + tree.slab_packets, tree.packets)};
  }
};

template <typename To, typename From, int N, typename Entries>
class Leaves {
 public:
  IG_DEVICE Leaves(const ig_tree &tree, Entries &entries, Slab slab)
      : tree_(tree), entries_(entries), slab_(slab) {}

  /* By the whole block: the leaves that end in `chunk`. None of them begins before `earliest`. */
  IG_DEVICE void sum(Run chunk, uint32_t earliest) {
    first_ = chunk.begin - lesser(chunk.begin - earliest, (1U << IG_TREE_LEAF_BITS) - 1);
    if (ptx::thread_index() == 0) Entries::staged().leaves = 0;
    entries_.stage(Run{first_, chunk.end});
    ptx::sync_block();
    const Run staged = {chunk.begin - first_, chunk.end - first_};
    /* While threads are to spare, each leaf is better off with its own, and needs no list. */
    const bool crowded = staged.length() * (slab_.end - slab_.begin) > kThreads;
    listed_ = crowded || !Entries::kMayFold || !tree_.one_launch;
    Run shorts = {};
    Run longs = staged;
    if (listed_) {
      list_leaves(staged, crowded);
      ptx::sync_block();
      shorts = {0, Entries::staged().leaves % kLongLeaf};
      longs = {IG_STAGED_ENTRIES - Entries::staged().leaves / kLongLeaf, IG_STAGED_ENTRIES};
    }
    IG_NO_UNROLL
    for (int64_t at = slab_.begin; at < slab_.end && shorts.length() + longs.length() > 0;
         at += tree_.strip_packets) {
      const auto packets =
          static_cast<uint32_t>(lesser<int64_t>(tree_.strip_packets, slab_.end - at));
      sum_leaves<1, kLongBatch>(longs, at, packets);
      sum_leaves<kShortTogether, kShortLength>(shorts, at, packets);
    }
    ptx::sync_warp();
    ptx::sync_block();
    if constexpr (Entries::kMayFold) {
      if (tree_.one_launch && tree_.level_count > 1) fold_nodes(staged);
    }
  }

 private:
  static constexpr int kThreads = Entries::kThreads;
  static constexpr int kShortLength = 2;
  static constexpr int kShortTogether = 2048 / kThreads;
  static constexpr uint32_t kLongLeaf = 1 << 16; /* counts one in Staged::leaves */

  static IG_DEVICE Mark mark_at(uint32_t index) { return Entries::staged().terms[index].mark; }

  IG_DEVICE ig_tree_node node_at(uint32_t index) const {
    const Mark mark = mark_at(index);
    return {entries_.place(index, mark), first_ + index, mark.word};
  }

  IG_DEVICE void list_leaves(Run staged, bool crowded) const {
    IG_NO_UNROLL
    for (uint32_t first = staged.begin + warp_index() * kWarpSize; first < staged.end;
         first += kThreads) {
      const uint32_t index = first + thread_lane();
      const Mark mark = index < staged.end ? mark_at(index) : Mark{};
      const bool is_short = crowded && mark.offset_in_node(0) < kShortLength;
      const uint32_t shorts = ptx::ballot(mark.ends_leaf() && is_short);
      const uint32_t longs = ptx::ballot(mark.ends_leaf() && !is_short);
      uint32_t before = ptx::count_ones(shorts) + ptx::count_ones(longs) * kLongLeaf;
      if (thread_lane() == 0) before = ptx::atomic_add(&Entries::staged().leaves, before);
      before = ptx::shuffle(before, 0);
      if (!mark.ends_leaf()) continue;
      const uint32_t ahead = ptx::count_ones((is_short ? shorts : longs) & earlier_lanes());
      const uint32_t place = is_short ? before % kLongLeaf + ahead
                                      : IG_STAGED_ENTRIES - 1 - before / kLongLeaf - ahead;
      Entries::staged().ends[place] = static_cast<uint16_t>(index);
      if (!mark.is_in_first_node(0) && !tree_.one_launch) list_nodes(index, mark);
    }
  }

  /* For the launches that follow. */
  IG_DEVICE void list_nodes(uint32_t index, Mark mark) const {
    IG_NO_UNROLL for (int level = 1; level < tree_.level_count && mark.ends_node(level); level++) {
      tree_.levels[level].nodes[ptx::atomic_add(&tree_.node_counts[level], 1)] = node_at(index);
    }
  }

  /* One launch has one level above the leaves, whose nodes end more than a warp's width apart. */
  IG_DEVICE void fold_nodes(Run staged) const {
    static_assert(IG_ONE_LAUNCH_IDS <= 1 << (IG_TREE_LEAF_BITS + IG_TREE_FAN_BITS));
    IG_NO_UNROLL
    for (uint32_t first = staged.begin + warp_index() * kWarpSize; first < staged.end;
         first += kThreads) {
      const uint32_t index = first + thread_lane();
      const uint32_t ends = ptx::ballot(index < staged.end && mark_at(index).ends_node(1));
      if (ends == 0) continue;
      const ig_tree_node node = node_at(first + first_lane(ends));
      IG_NO_UNROLL
      for (int64_t column = slab_.begin * N; column < slab_.end * N; column += IG_FOLD_COLUMNS) {
        fold_node<To, 4>(tree_, 1, node, column);
      }
    }
    ptx::sync_block();
  }

  /* `listed` is a run of Staged::ends, or of the terms if there is no list. A thread takes
   * kTogether leaves at a time. */
  template <int kTogether, int kBatch>
  IG_DEVICE void sum_leaves(Run listed, int64_t first_packet, uint32_t packets) const {
    const uint32_t teams = (listed.length() + kTogether - 1) / kTogether;
    if (static_cast<uint32_t>(ptx::thread_index()) >= teams * packets) return;
    const RootWriter writer(tree_);
    const uint32_t team_step = kThreads / packets;
    uint32_t team = ptx::thread_index() / packets;
    uint32_t packet = ptx::thread_index() % packets;
    IG_NO_UNROLL while (team < teams) {
      sum_packet<kTogether, kBatch>(writer, Run{listed.begin + team, listed.end}, teams,
                                    (first_packet + packet) * N);
      packet += kThreads - team_step * packets;
      team += team_step + (packet >= packets ? 1 : 0);
      if (packet >= packets) packet -= packets;
    }
  }

  /* Of the first of those leaves, and of the next ones `step` apart. Several fit one batch. */
  template <int kTogether, int kBatch>
  IG_DEVICE void sum_packet(const RootWriter &writer, Run listed, uint32_t step,
                            int64_t column) const {
    Run left[kTogether] = {};
    Packet<To, N> formers[kTogether] = {};
    float sums[kTogether][N];
    IG_UNROLL for (uint32_t i = 0; i < kTogether; i++) {
      IG_UNROLL for (float &sum : sums[i]) sum = kEmptySum;
      if (i > 0 && i * step >= listed.length()) continue;
      const uint32_t at = listed.begin + i * step;
      const bool direct = kTogether == 1 && !listed_;
      const uint32_t last = direct ? at : Entries::staged().ends[at];
      const Mark mark = mark_at(last);
      if (direct && !mark.ends_leaf()) return;
      left[i] = {last - mark.offset_in_node(0), last + 1};
      if (Entries::kScatters && tree_.adds && mark.ends_root(0)) {
        formers[i] = writer.packet<To, N>(entries_.place(last, mark), column);
      }
    }
    IG_NO_UNROLL for (;; left[0].begin += kBatch) {
      add_batch<kTogether, kBatch>(left, column, sums);
      if (kTogether > 1 || left[0].length() <= kBatch) break;
    }
    IG_UNROLL for (int i = 0; i < kTogether; i++) {
      if (left[i].end == 0) break;
      const uint32_t last = left[i].end - 1;
      const Mark mark = mark_at(last);
      if (mark.ends_root(0)) {
        writer.write<Entries::kScatters>(entries_.place(last, mark), column, sums[i], formers[i]);
      } else {
        store_partial(partial_sum(tree_, 0, first_ + last, mark) + column, sums[i]);
      }
    }
  }

  /* Adds the first entries of each run. */
  template <int kTogether, int kBatch>
  IG_DEVICE void add_batch(const Run (&left)[kTogether], int64_t column,
                           float (&sums)[kTogether][N]) const {
    const Term *terms = Entries::staged().terms;
    const From *from =
        static_cast<const From *>(tree_.from.data) + column * (N > 1 ? 1 : tree_.from.strides[1]);
    Packet<From, N> values[kTogether][kBatch] = {};
    IG_UNROLL for (int i = 0; i < kTogether; i++) {
      IG_UNROLL for (uint32_t k = 0; k < kBatch; k++) {
        const int64_t source = terms[left[i].begin + k].source;
        if (k < left[i].length() && (Entries::kScatters || source != Term::kNoSource)) {
          values[i][k] = *reinterpret_cast<const Packet<From, N> *>(from + source);
        }
      }
    }
    /* The weights are read only now: the registers are full of loads. */
    ptx::forget_memory();
    IG_UNROLL for (int i = 0; i < kTogether; i++) {
      IG_UNROLL for (uint32_t k = 0; k < kBatch; k++) {
        if (k >= left[i].length()) continue;
        const float weight = terms[left[i].begin + k].weight;
        IG_UNROLL for (int j = 0; j < N; j++) {
          sums[i][j] = ptx::fma(weight, values[i][k].get(j), sums[i][j]);
        }
      }
    }
  }

  static IG_DEVICE void store_partial(float *partial, const float (&sums)[N]) {
    constexpr int kStore = N < IG_FOLD_PACKET ? N : int{IG_FOLD_PACKET};
    IG_UNROLL for (int first = 0; first < N; first += kStore) {
      Vector<float, kStore> piece;
      IG_UNROLL for (int j = 0; j < kStore; j++) piece.at[j] = sums[first + j];
      *reinterpret_cast<Vector<float, kStore> *>(partial + first) = piece;
    }
  }

  const ig_tree &tree_;
  Entries &entries_;
  const Slab slab_;
  uint32_t first_ = 0; /* the entry that terms[0] describes */
  bool listed_ = true;
};

}  // namespace ig::rows
#endif
