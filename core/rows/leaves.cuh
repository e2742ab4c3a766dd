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

/* The packets of a row that one block sums. */
struct Slab {
  int64_t begin, end;

  static IG_DEVICE Slab of(const ig_tree &tree, int index) {
    const int64_t begin = index * tree.slab_packets;
    return {begin, lesser(begin + tree.slab_packets, tree.packets)};
  }
};

/* What all the threads of a block have to remember while their loads are in flight. */
struct Progress {
  Slab slab;
  ig_dropout_stream stream;
  Run all; /* the entries that the block takes parts of */
  uint32_t parts;
  uint32_t first; /* the entry that terms[0] describes */
  Run chunk;      /* the terms at which a leaf may end */
  bool crowded, listed;
};

/* In shared memory. */
struct Staged {
  Term terms[IG_STAGED_ENTRIES + kLongBatch]; /* a batch may look past the last */
  /* The last terms of the leaves, in any order: short ones in front, long ones at the back. */
  uint16_t ends[IG_STAGED_ENTRIES];
  uint32_t leaves;   /* how many: the short in the low half, and the long in the high */
  Progress progress; /* of a block that has no registers to spare */
};

template <typename To, typename From, int N, typename Entries>
class Leaves {
 public:
  IG_DEVICE Leaves(const ig_tree &tree, Entries &entries, Slab slab)
      : tree_(tree), entries_(entries) {
    if (!keeps_progress()) return;
    progress().slab = slab;
    if (Entries::kScatters) progress().stream = RootWriter::stream_of(tree);
  }

  /* By the whole block: the leaves that end in every `step`-th of the even parts of `all`, from
   * `part` on. None of them begins before `earliest`. */
  IG_DEVICE void sum(Run all, uint32_t parts, uint32_t part, uint32_t step,
                     uint32_t earliest) const {
    if (keeps_progress()) progress().all = all, progress().parts = parts;
    IG_NO_UNROLL for (; part < parts; part += step) {
      sum_chunk(parts > 1 ? all.part(part, parts) : all, earliest);
      all = progress().all, parts = progress().parts;
    }
  }

  IG_DEVICE void sum(Run own, uint32_t earliest) const {
    sum(own, (own.length() + IG_LONGEST_CHUNK - 1) / IG_LONGEST_CHUNK, 0, 1, earliest);
  }

 private:
  static constexpr int kThreads = Entries::kThreads;
  static constexpr bool kSparesRegisters = kThreads < IG_ROWS_THREADS;
  static constexpr int kShortLength = 2;
  static constexpr int kShortTogether = 2048 / kThreads;
  static constexpr uint32_t kLongLeaf = 1 << 16; /* counts one in Staged::leaves */

  IG_DEVICE Progress &progress() const {
    return kSparesRegisters ? own_progress_ : Entries::staged().progress;
  }
  static IG_DEVICE bool keeps_progress() { return kSparesRegisters || ptx::thread_index() == 0; }

  IG_DEVICE void sum_chunk(Run chunk, uint32_t earliest) const {
    const uint32_t first =
        chunk.begin - lesser(chunk.begin - earliest, (1U << IG_TREE_LEAF_BITS) - 1);
    if (ptx::thread_index() == 0) Entries::staged().leaves = 0;
    if (keeps_progress()) {
      progress().first = first;
      progress().chunk = {chunk.begin - first, chunk.end - first};
      /* While threads are to spare, each leaf is better off with its own, and needs no list. */
      progress().crowded = chunk.length() * (slab().end - slab().begin) > kThreads;
      progress().listed = progress().crowded || !tree_.one_launch;
    }
    entries_.stage(Run{first, chunk.end});
    ptx::sync_block();
    if (is_listed()) {
      list_leaves(progress().chunk, progress().crowded);
      ptx::sync_block();
    }
    IG_NO_UNROLL
    for (uint32_t strip = 0;
         first_packet(strip) < slab().end && shorts().length() + longs().length() > 0; strip++) {
      sum_long_leaves(strip);
      sum_short_leaves(strip);
    }
    ptx::sync_warp();
    ptx::sync_block();
    if constexpr (Entries::kMayFold) {
      if (tree_.one_launch && tree_.level_count > 1) fold_nodes(progress().chunk);
    }
  }

  IG_DEVICE const Slab &slab() const { return progress().slab; }
  IG_DEVICE bool is_listed() const { return !Entries::kMayFold || progress().listed; }
  static IG_DEVICE Run shorts() { return {0, Entries::staged().leaves % kLongLeaf}; }
  IG_DEVICE Run longs() const {
    if (!is_listed()) return progress().chunk;
    return {IG_STAGED_ENTRIES - Entries::staged().leaves / kLongLeaf, IG_STAGED_ENTRIES};
  }
  static IG_DEVICE Mark mark_at(uint32_t index) { return Entries::staged().terms[index].mark; }

  IG_DEVICE ig_tree_node node_at(uint32_t index) const {
    const Mark mark = mark_at(index);
    return {entries_.place(index, mark), progress().first + index, mark.word};
  }

  IG_DEVICE void list_leaves(Run staged, bool crowded) const {
    IG_NO_UNROLL
    for (uint32_t first = staged.begin + ptx::fresh_thread_index() / kWarpSize * kWarpSize;
         first < staged.end; first += kThreads) {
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
    for (uint32_t first = staged.begin + ptx::fresh_thread_index() / kWarpSize * kWarpSize;
         first < staged.end; first += kThreads) {
      const uint32_t index = first + thread_lane();
      const uint32_t ends = ptx::ballot(index < staged.end && mark_at(index).ends_node(1));
      if (ends == 0) continue;
      const ig_tree_node node = node_at(first + first_lane(ends));
      IG_NO_UNROLL
      for (int64_t column = slab().begin * N; column < slab().end * N; column += IG_FOLD_COLUMNS) {
        fold_node<To, 4>(tree_, 1, node, column);
      }
    }
    ptx::sync_block();
  }

  IG_DEVICE int64_t first_packet(uint32_t strip) const {
    return slab().begin + int64_t{strip} * tree_.strip_packets;
  }

  IG_DEVICE uint32_t packets_of(uint32_t strip) const {
    return static_cast<uint32_t>(
        lesser<int64_t>(tree_.strip_packets, slab().end - first_packet(strip)));
  }

  /* Only the item stays in a register while a batch is in flight. */
  IG_DEVICE void sum_long_leaves(uint32_t strip) const {
    /* Before Hopper, eight sums and a table's former values leave no room for a whole batch. */
    constexpr int kBatch = ptx::kIsBeforeHopper && Entries::kScatters && N == 8 ? 6 : kLongBatch;
    IG_NO_UNROLL for (uint32_t item = ptx::fresh_thread_index();; item += kThreads) {
      const Run listed = longs();
      const uint32_t packets = packets_of(strip);
      if (item >= listed.length() * packets) break;
      sum_packet<1, kBatch>(Run{listed.begin + item / packets, listed.end}, 0,
                            (first_packet(strip) + item % packets) * N);
    }
  }

  /* A thread takes several at a time, and has no time for a division. */
  IG_DEVICE void sum_short_leaves(uint32_t strip) const {
    const uint32_t count = shorts().length();
    const uint32_t teams = (count + kShortTogether - 1) / kShortTogether;
    const uint32_t packets = packets_of(strip);
    const uint32_t thread = ptx::fresh_thread_index();
    if (thread >= teams * packets) return;
    const uint32_t team_step = kThreads / packets;
    uint32_t team = thread / packets;
    uint32_t packet = thread % packets;
    IG_NO_UNROLL while (team < teams) {
      sum_packet<kShortTogether, kShortLength>(Run{team, count}, teams,
                                               (first_packet(strip) + packet) * N);
      packet += kThreads - team_step * packets;
      team += team_step + (packet >= packets ? 1 : 0);
      if (packet >= packets) packet -= packets;
    }
  }

  /* `listed` is a run of Staged::ends, or of the terms if there is no list. This sums a packet of
   * its first leaf, and of the next ones `step` apart. Several fit one batch. */
  template <int kTogether, int kBatch>
  IG_DEVICE void sum_packet(Run listed, uint32_t step, int64_t column) const {
    const RootWriter writer(tree_, progress().stream);
    Run left[kTogether] = {};
    Packet<To, N> formers[kTogether] = {};
    float sums[kTogether][N];
    IG_UNROLL for (uint32_t i = 0; i < kTogether; i++) {
      IG_UNROLL for (float &sum : sums[i]) sum = kEmptySum;
      if (i > 0 && i * step >= listed.length()) continue;
      const uint32_t at = listed.begin + i * step;
      const bool direct = kTogether == 1 && !is_listed();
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
        store_partial(partial_sum(tree_, 0, progress().first + last, mark) + column, sums[i]);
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
  mutable Progress own_progress_ = {};
};

}  // namespace ig::rows
#endif
