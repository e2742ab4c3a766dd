/* The leaves of the tree, where the rows are read. A block first describes a chunk of entries in
 * shared memory, a thread for each entry, so narrow rows read their ids as cheaply as wide ones.
 * Threads: a team takes the leaves that end in a window of the chunk, and a thread one packet of
 *          their columns. It loads a batch of rows, with the former sums that those entries
 *          complete, before it adds any; so short segments and long ones both keep loads in flight.
 * Order:   sum = fma(weight, value, sum) in f32, by ascending rank. Chunks, windows and packets do
 *          not affect it.
 *
 * `Entries` says where the entries come from. It has:
 *   kThreads, kBatch    the block's threads, and the entries that each has in flight
 *   kScatters           whether sums may be added to `to`, or rounded by chance
 *   stage(Run)          by the whole block: describes those entries, from terms()[0] on
 *   place(index, Mark)  where the sum goes whose last entry is terms()[index] */
#ifndef IG_CORE_ROWS_LEAVES_CUH
#define IG_CORE_ROWS_LEAVES_CUH

#include "core/rows/fold.cuh"

#ifndef X_BATCH
#define X_BATCH (N > 1 && kThreads == 1024 ? 4 : 8)
#endif
namespace ig::rows {

struct alignas(IG_VECTOR_BYTES) Term {
  static constexpr int64_t kNoSource = INT64_MIN;

  int64_t source; /* the offset of its row in `from` */
  float weight;
  Mark mark;

  static IG_DEVICE Term nothing(Mark mark) { return {kNoSource, 0.0F, mark}; }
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
    entries_.stage(Run{first_, chunk.end});
    ptx::sync_block();
    const Run staged = {chunk.begin - first_, chunk.end - first_};
    if (!tree_.one_launch) list_nodes(staged);
    IG_NO_UNROLL for (int64_t at = slab_.begin; at < slab_.end; at += tree_.strip_packets) {
      sum_strip(staged, at, lesser<int64_t>(tree_.strip_packets, slab_.end - at));
    }
    ptx::sync_block();
    if constexpr (Entries::kMayFold) {
      if (tree_.one_launch && tree_.level_count > 1) fold_nodes(staged);
    }
  }

 private:
  static constexpr int kThreads = Entries::kThreads;
  static constexpr int kBatch = X_BATCH;
  /* Long enough to hide a window's start, and short enough that the teams end together. */
  static constexpr uint32_t kLongestWindow = 128;

  IG_DEVICE ig_tree_node node_at(uint32_t index) const {
    const Mark mark = entries_.terms()[index].mark;
    return {entries_.place(index, mark), first_ + index, mark.word};
  }

  /* For the launches that follow. */
  IG_DEVICE void list_nodes(Run staged) const {
    IG_NO_UNROLL
    for (uint32_t index = staged.begin + ptx::thread_index(); index < staged.end;
         index += kThreads) {
      const Mark mark = entries_.terms()[index].mark;
      IG_NO_UNROLL for (int level = 1; level < tree_.level_count && mark.ends_node(level); level++) {
        tree_.levels[level].nodes[ptx::atomic_add(&tree_.node_counts[level], 1)] = node_at(index);
      }
    }
    ptx::sync_warp();
  }

  /* One launch has one level above the leaves, whose nodes end more than a warp's width apart. */
  IG_DEVICE void fold_nodes(Run staged) const {
    static_assert(IG_ONE_LAUNCH_IDS <= 1 << (IG_TREE_LEAF_BITS + IG_TREE_FAN_BITS));
    IG_NO_UNROLL
    for (uint32_t first = staged.begin + warp_index() * kWarpSize; first < staged.end;
         first += kThreads) {
      const uint32_t index = first + thread_lane();
      const uint32_t ends =
          ptx::ballot(index < staged.end && entries_.terms()[index].mark.ends_node(1));
      if (ends == 0) continue;
      const ig_tree_node node = node_at(first + ptx::count_ones(ends - 1));
      IG_NO_UNROLL
      for (int64_t column = slab_.begin * N; column < slab_.end * N; column += IG_FOLD_COLUMNS) {
        fold_node<To, 4>(tree_, 1, node, column);
      }
    }
    ptx::sync_block();
  }

  /* Where the leaf begins that is still open before entry `index`. */
  IG_DEVICE uint32_t open_leaf(uint32_t index) const {
    if (index == 0) return 0;
    const Mark before = entries_.terms()[index - 1].mark;
    return before.ends_leaf() ? index : index - 1 - before.offset_in_node(0);
  }

  IG_DEVICE void sum_strip(Run staged, int64_t first_packet, uint32_t packets) const {
    const uint32_t turns = (staged.length() * packets - 1) / (kThreads * kLongestWindow) + 1;
    const uint32_t teams = greater(turns * kThreads / packets, 1U);
    /* With an odd length, the teams of a warp read different banks. */
    const uint32_t length = ((staged.length() - 1) / teams + 1) | (packets < 8 ? 1 : 0);
    const RootWriter writer(tree_);
    IG_NO_UNROLL for (uint32_t task = ptx::thread_index();; task += kThreads) {
      const uint32_t window = staged.begin + task / packets * length;
      if (window >= staged.end) break;
      const int64_t column = (first_packet + task % packets) * N;
      const uint32_t end = open_leaf(lesser(window + length, staged.end));
      float sums[N];
      IG_UNROLL for (float &sum : sums) sum = kEmptySum;
      IG_NO_UNROLL for (uint32_t first = open_leaf(window); first < end; first += kBatch) {
        add_batch(writer, Run{first, end}, column, sums);
      }
    }
    ptx::sync_warp();
  }

  /* Adds the first entries of `left`. */
  IG_DEVICE void add_batch(const RootWriter &writer, Run left, int64_t column,
                           float (&sums)[N]) const {
    const Term *terms = entries_.terms() + left.begin;
    const From *from =
        static_cast<const From *>(tree_.from.data) + column * (N > 1 ? 1 : tree_.from.strides[1]);
    const int count = static_cast<int>(left.length());
    Packet<From, N> values[kBatch] = {};
    Packet<To, N> formers[kBatch] = {};
    IG_UNROLL for (int k = 0; k < kBatch; k++) {
      const Term term = terms[lesser(k, count - 1)];
      if (k < count && term.source != Term::kNoSource) {
        values[k] = *reinterpret_cast<const Packet<From, N> *>(from + term.source);
      }
      if (Entries::kScatters && k < count && tree_.adds && term.mark.ends_root(0)) {
        formers[k] = writer.packet<To, N>(entries_.place(left.begin + k, term.mark), column);
      }
    }
    /* Weights and marks are read again: the registers are full of loads. */
    ptx::forget_memory();
    IG_UNROLL for (int k = 0; k < kBatch; k++) {
      if (k == count) break;
      const float weight = terms[k].weight;
      const Mark mark = terms[k].mark;
      IG_UNROLL for (int j = 0; j < N; j++) sums[j] = ptx::fma(weight, values[k].get(j), sums[j]);
      if (!mark.ends_leaf()) continue;
      if (mark.ends_root(0)) {
        const ig_tree_place place = entries_.place(left.begin + k, mark);
        writer.write<Entries::kScatters>(place, column, sums, formers[k]);
      } else {
        store_partial(partial_sum(tree_, 0, first_ + left.begin + k, mark) + column, sums);
      }
      IG_UNROLL for (float &sum : sums) sum = kEmptySum;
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
  uint32_t first_ = 0; /* the entry that terms()[0] describes */
};

}  // namespace ig::rows
#endif
