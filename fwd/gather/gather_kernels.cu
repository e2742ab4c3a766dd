/* Gather without bags, sm_80 and later.
 * Math:    values[i] = weights[i] * table[ids[i]], in f32; zeros for an id outside the table.
 * Threads: a thread keeps one packet of columns, and its team takes every `teams`-th row. */
#include "core/rows/access.cuh"
#include "fwd/gather/gather.h"

namespace ig::rows {
namespace {

constexpr int kBatch = 4; /* rows that a thread has in flight */

/* Returns whether it met a bad id. */
template <typename Table, typename Value, int N>
IG_DEVICE bool gather_batch(const ig_gather_params &params, int64_t first_row, int64_t column) {
  const ig_rows_problem &problem = params.problem;
  const ig_rows &args = problem.args;
  int64_t offsets[kBatch];
  float weights[kBatch];
  IG_UNROLL
  for (int k = 0; k < kBatch; k++) {
    const int64_t row = lesser(first_row + k * params.teams, problem.count - 1);
    offsets[k] = row * args.ids.strides[0] + (N > 1 ? 0 : column * params.id_column_stride);
    weights[k] = load_weight(args.weights, row);
  }
  int64_t ids[kBatch];
  load_ids(args.ids, offsets, ids);

  bool saw_bad_id = false;
  bool wanted[kBatch];
  Packet<Table, N> packets[kBatch] = {};
  IG_UNROLL
  for (int k = 0; k < kBatch; k++) {
    saw_bad_id |= is_bad(problem, ids[k]);
    wanted[k] = first_row + k * params.teams < problem.count && column < problem.width;
    const bool found = is_in_table(problem, ids[k]);
    if (wanted[k] && found) packets[k] = packet_at<Table, N>(args.table, ids[k], column);
    if (!found) weights[k] = 0.0F;
  }
  IG_UNROLL
  for (int k = 0; k < kBatch; k++) {
    if (!wanted[k]) break;
    float products[N];
    IG_UNROLL
    for (int j = 0; j < N; j++) products[j] = weights[k] * packets[k].get(j);
    packet_at<Value, N>(args.values, first_row + k * params.teams, column) =
        Packet<Value, N>::rounded(products);
  }
  return saw_bad_id;
}

struct Kernel {
  using Params = ig_gather_params;
  static constexpr int kThreads = IG_ROWS_THREADS;
  static constexpr int kSharedBytes = 0;

  template <typename Table, typename Value, int N>
  static IG_DEVICE void run(const Params &params) {
    bool saw_bad_id = false;
    for (int64_t task = grid_thread_index(kThreads); task < params.teams * params.packets;
         task += int64_t{ptx::block_count()} * kThreads) {
      const int64_t column = task % params.packets * N;
      IG_NO_UNROLL
      for (int64_t row = task / params.packets; row < params.problem.count;
           row += kBatch * params.teams) {
        saw_bad_id |= gather_batch<Table, Value, N>(params, row, column);
      }
    }
    report_bad_ids(params.faults, saw_bad_id);
  }
};

}  // namespace

IG_ROW_TYPE_PAIRS(IG_ROW_KERNELS, ig_gather)

}  // namespace ig::rows
