/* Zeroes a strided table, for a scatter-add that overwrites. sm_80 and later. */
#include "bwd/scatter/scatter.h"
#include "core/rows/access.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = 1024;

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
  if (params.packet_bytes == IG_VECTOR_BYTES) {
    clear_with<Vector<uint32_t, IG_VECTOR_BYTES / sizeof(uint32_t)>>(params);
  } else if (params.packet_bytes == sizeof(uint32_t)) {
    clear_with<uint32_t>(params);
  } else {
    clear_with<uint16_t>(params);
  }
}

}  // namespace

IG_KERNEL(ig_scatter_clear, ig_scatter_clear_params, kThreads, 1, 0, clear);

}  // namespace ig::rows
