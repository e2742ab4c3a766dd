/* Scatter-add's third stage, sm_80 and later: the leaves of the tree, where `values` is read.
 * It also lists the nodes above them.
 * Threads: a team takes the leaves that end in a window of sorted entries, and a thread one packet
 *          of their columns. It loads a batch of values, with the table rows that those entries
 *          complete, before it adds any; so single rows and hot ones both keep loads in flight.
 * Order:   sum = fma(weight, value, sum) in f32, by ascending row of `values`. Windows and packets
 *          do not affect it. */
#include "bwd/scatter/tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = 512;
constexpr int kBatch = IG_SCATTER_BATCH;

/* The start of the leaf that holds `index`. */
IG_DEVICE uint32_t leaf_begin(const ig_scatter_tree &tree, uint32_t index) {
  if (index >= tree.format.count) return tree.format.count;
  return index - Mark{tree.marks[index]}.offset_in_node(0);
}

IG_DEVICE void list_nodes_ending_at(const ig_scatter_tree &tree, uint32_t index, Mark mark) {
  IG_NO_UNROLL for (int level = 1; level < tree.level_count; level++) {
    if (!mark.ends_node(level)) return;
    tree.levels[level].node_ends[ptx::atomic_add(&tree.node_counts[level], 1)] = index;
  }
}

/* Apart from the sums, where one lane's atomic would leave its warp divided. */
IG_DEVICE void list_nodes(const ig_scatter_tree &tree) {
  const uint32_t threads = ptx::block_count() * kThreads;
  IG_NO_UNROLL for (uint32_t first = grid_thread_index(kThreads); first < tree.format.count;
                    first += kBatch * threads) {
    uint32_t ends = 0;
    IG_UNROLL for (int k = 0; k < kBatch; k++) {
      const uint32_t index = first + k * threads;
      const Mark mark{index < tree.format.count ? tree.marks[index] : 0};
      ends |= (mark.ends_node(1) ? 1U : 0U) << k;
    }
    IG_NO_UNROLL for (uint32_t index = first; ends != 0; ends /= 2, index += threads) {
      if (ends % 2 != 0) list_nodes_ending_at(tree, index, Mark{tree.marks[index]});
    }
  }
  ptx::sync_warp();
}

template <typename Table, typename Value, int N>
struct LeafSummer {
  const ig_scatter_tree &tree;
  const Rounder &rounder;
  int64_t column;
  float sums[N];

  IG_DEVICE void restart() {
    IG_UNROLL
    for (float &sum : sums) sum = kEmptySum;
  }

  IG_DEVICE int64_t column_for(uint64_t entry) const {
    return N > 1 ? column : column + column_of(tree.format, entry);
  }

  IG_DEVICE Packet<Table, N> &table_packet(uint64_t entry) const {
    return packet_at<Table, N>(tree.problem.args.table, id_of(tree.format, entry),
                               column_for(entry));
  }

  /* Reads the entry and its mark again, from the cache: registers are full of loads. */
  IG_DEVICE void finish_leaf(uint32_t last, const Packet<Table, N> &former) {
    const Mark mark{tree.marks[last]};
    if (mark.ends_root(0)) {
      apply_mean(tree.problem.args, mark, sums);
      IG_UNROLL
      for (int j = 0; j < N; j++) sums[j] += former.get(j);
      const uint64_t entry = tree.entries[last];
      rounder.store<Table>(id_of(tree.format, entry), column_for(entry), sums);
    } else {
      constexpr int kStore = N < IG_SCATTER_FOLD_PACKET ? N : int{IG_SCATTER_FOLD_PACKET};
      auto *partial =
          reinterpret_cast<Vector<float, kStore> *>(partial_sum(tree, 0, last, mark) + column);
      IG_UNROLL
      for (int store = 0; store < N / kStore; store++) {
        Vector<float, kStore> piece;
        IG_UNROLL
        for (int j = 0; j < kStore; j++) piece.at[j] = sums[store * kStore + j];
        partial[store] = piece;
      }
    }
    restart();
  }

  /* Skipped entries and those past `end` come after the window's last leaf and end none, so what
   * they add is never stored. Returns false once only skipped entries are left. */
  IG_DEVICE bool add_batch(uint32_t first, uint32_t end) {
    const ig_rows &args = tree.problem.args;
    uint64_t entries[kBatch];
    Mark marks[kBatch];
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      entries[k] = tree.entries[lesser(first + k, end - 1)];
      marks[k] = Mark{first + k < end ? tree.marks[first + k] : 0};
    }
    /* The next batch's loads wait for these. */
    const uint32_t ahead = lesser(first + 2 * kBatch - 1, end - 1);
    ptx::prefetch_near(&tree.entries[lesser(first + kBatch + kBatch / 2 - 1, ahead)]);
    ptx::prefetch_near(&tree.entries[ahead]);
    ptx::prefetch_near(&tree.marks[ahead]);
    const bool more = id_of(tree.format, entries[kBatch - 1]) != tree.problem.table_rows;

    Packet<Value, N> values[kBatch];
    Packet<Table, N> formers[kBatch] = {};
    float weights[kBatch];
    uint32_t leaf_ends = 0;
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      const uint32_t row = source_row_of(tree.format, entries[k]);
      values[k] = packet_at<Value, N>(args.values, row, column_for(entries[k]));
      weights[k] = load_weight(args.weights, row);
      if (marks[k].ends_root(0) && !args.overwrite) formers[k] = table_packet(entries[k]);
      if (marks[k].ends_segment() || marks[k].fills_node(0)) leaf_ends |= 1U << k;
    }
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      IG_UNROLL
      for (int j = 0; j < N; j++) sums[j] = ptx::fma(weights[k], values[k].get(j), sums[j]);
      if ((leaf_ends >> k & 1) != 0) finish_leaf(first + k, formers[k]);
    }
    return more;
  }
};

template <typename Table, typename Value, int N>
IG_DEVICE void sum_leaves(const ig_scatter_leaves_params &params) {
  follow_previous_kernel();
  if (params.tree.level_count > 1) list_nodes(params.tree);
  const Rounder rounder(params.tree.problem.args);
  for (int64_t task = grid_thread_index(kThreads); task < params.windows * params.packets;
       task += int64_t{ptx::block_count()} * kThreads) {
    const uint32_t window = static_cast<uint32_t>(task / params.packets) * params.window_entries;
    const uint32_t end = leaf_begin(params.tree, window + params.window_entries);
    LeafSummer<Table, Value, N> summer{params.tree, rounder, task % params.packets * N, {}};
    summer.restart();
    uint32_t first = leaf_begin(params.tree, window);
    while (first < end && summer.add_batch(first, end)) first += kBatch;
  }
}

}  // namespace

#define IG_DEFINE_SCATTER(Table, Value) \
  IG_ROW_KERNELS(ig_scatter, ig_scatter_leaves_params, kThreads, sum_leaves, Table, Value);
IG_ROW_TYPE_PAIRS(IG_DEFINE_SCATTER)

}  // namespace ig::rows
