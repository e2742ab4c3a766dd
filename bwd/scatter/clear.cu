/* Zeroes a strided table, for a scatter-add that overwrites. sm_80 and later. */
#include "bwd/scatter/scatter.h"
#include "core/rows/block.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = IG_ROWS_THREADS;
using Zeros = Vector<uint32_t, IG_VECTOR_BYTES / sizeof(uint32_t)>;

template <typename Word>
IG_DEVICE void clear_with(const ig_scatter_clear_params &params) {
  for (int64_t task = grid_thread_index(kThreads); task < params.teams * params.packets;
       task += int64_t{ptx::block_count()} * kThreads) {
    char *column = params.data + task % params.packets * params.packet_step_bytes;
    for (int64_t row = task / params.packets; row < params.rows; row += params.teams) {
      *reinterpret_cast<Word *>(column + row * params.row_bytes) = Word{};
    }
  }
}

IG_DEVICE void clear(const ig_scatter_clear_params &params) {
  follow_previous_kernel();
  if (params.packet_bytes == IG_VECTOR_BYTES) {
    clear_with<Zeros>(params);
  } else if (params.packet_bytes == sizeof(uint32_t)) {
    clear_with<uint32_t>(params);
  } else {
    clear_with<uint16_t>(params);
  }
}

struct Named {
  uint32_t bits[kThreads / kWarpSize]; /* one for each of a block's rows */
};

IG_DEVICE bool is_among_sorted(const ig_scatter_params &params, uint64_t row) {
  const auto id_at = [&](uint32_t index) {
    return params.entries[index] >> params.format.id_shift;
  };
  uint32_t index = 0;
  for (uint32_t left = params.format.count; left > 1; left -= left / 2) {
    if (id_at(index + left / 2) <= row) index += left / 2;
  }
  return id_at(index) == row;
}

/* By the whole block, for up to kThreads rows. It searches sorted entries, or else reads all ids.
 */
IG_DEVICE void find_named(const ig_scatter_params &params, int64_t first, int count, Named &named) {
  const ig_rows_problem &problem = params.tree.problem;
  const int thread = ptx::thread_index();
  const bool sorted = params.entries != nullptr;
  const uint32_t found =
      ptx::ballot(sorted && thread < count && is_among_sorted(params, first + thread));
  if (thread_lane() == 0) named.bits[warp_index()] = found;
  ptx::sync_block();
  if (sorted) return;
  for (int64_t index = thread; index < problem.count; index += kThreads) {
    const int64_t id = load_integer(problem.args.ids, index);
    if (is_summed(problem, id) && id >= first && id < first + count) {
      ptx::atomic_or(&named.bits[(id - first) / kWarpSize], 1U << (id - first) % kWarpSize);
    }
  }
  ptx::sync_block();
}

/* The sums will write the rows that an id names. A warp takes each of the others. */
IG_DEVICE void clear_unnamed(const ig_scatter_params &params) {
  follow_previous_kernel();
  auto &named = ptx::shared_memory<Named>();
  const ig_tensor &table = params.tree.to;
  IG_HANDLES(IG_F32_F16_BF16);
  const int bytes = table.dtype == IG_F32 ? 4 : 2;
  const int64_t packets = table.shape[1] * bytes / IG_VECTOR_BYTES;
  const int64_t share = (table.shape[0] + ptx::block_count() - 1) / ptx::block_count();
  const int64_t end = lesser(share * (ptx::block_index() + 1), table.shape[0]);
  for (int64_t first = share * ptx::block_index(); first < end; first += kThreads) {
    const auto count = static_cast<int>(lesser<int64_t>(kThreads, end - first));
    find_named(params, first, count, named);
    for (int row = warp_index(); row < count; row += kThreads / kWarpSize) {
      if ((named.bits[row / kWarpSize] >> row % kWarpSize & 1) != 0) continue;
      char *start = static_cast<char *>(table.data) + (first + row) * table.strides[0] * bytes;
      for (int64_t packet = thread_lane(); packet < packets; packet += kWarpSize) {
        reinterpret_cast<Zeros *>(start)[packet] = {};
      }
    }
    ptx::sync_block();
  }
}

}  // namespace

IG_KERNEL(ig_scatter_clear, ig_scatter_clear_params, kThreads, 1, 0, clear);
IG_KERNEL(ig_scatter_clear_unnamed, ig_scatter_params, kThreads, 1, sizeof(Named), clear_unnamed);

}  // namespace ig::rows
