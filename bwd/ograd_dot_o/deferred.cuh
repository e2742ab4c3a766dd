/* The statistics that OGradDotO leaves to DqDkDv. They have the bits that it would give them.
 * Warps: each draws chunks by ticket, and copies the next while it sums one, with a lane to a row.
 *        Ordinary loads would be too slow, since shared memory leaves L1 little room for them.
 * No deadlock: the first block to arrive writes until no chunk is left, and waits for nothing. */
#ifndef IG_BWD_OGRAD_DOT_O_DEFERRED_CUH
#define IG_BWD_OGRAD_DOT_O_DEFERRED_CUH

#include "bwd/common/large_rows.cuh"
#include "bwd/common/row_stats.cuh"
#include "bwd/ograd_dot_o/params.h"
#include "core/device/element.cuh"

namespace ig::backward {

IG_DEVICE uint32_t *done_of(const ig_deferred_stats &params, const ig_geometry &geometry,
                            int sequence, int key_head) {
  return params.counters + IG_STATS_DONE + (sequence * geometry.heads_k + key_head);
}

template <typename Element, int kSlabs>
class StatsWriter {
  static constexpr int kVector = 8, kRowVectors = IG_SLAB / kVector;
  static constexpr int kChunkRows = IG_STATS_CHUNK_ROWS / kSlabs;
  using Words = Vector<uint32_t, 4>;

 public:
  /* A warp's. Each half of a chunk has a slab of 32 rows, of O and of dO. */
  struct Memory {
    Words halves[2][2][kWarpSize * kRowVectors];
  };

  IG_DEVICE StatsWriter(const ig_deferred_stats &params, const ig_geometry &geometry,
                        const ig_stats_table &table, Memory &memory)
      : params_(params), geometry_(geometry), table_(table), memory_(memory) {}

  IG_DEVICE void run() const {
    Chunk chunk = find(draw());
    copy(chunk, 0);
    copy(chunk, 1);
    uint32_t ticket = draw();
    IG_NO_UNROLL while (chunk.exists) {
      const Chunk next = find(ticket);
      ticket = draw();
      float lses[2 / kSlabs];
      IG_UNROLL for (int i = 0; i < 2 / kSlabs; i++) lses[i] = load_lse(chunk, i * kWarpSize);
      float sums[kRowVectors];
      IG_UNROLL for (int half = 0; half < 2; half++) {
        if (half % kSlabs == 0) fill(sums, 0);
        add(half, sums);
        copy(next, half);
        if (half % kSlabs == kSlabs - 1)
          store(chunk, half / kSlabs * kWarpSize, lses[half / kSlabs], sums);
      }
      ptx::sync_warp();
      if (lane_ == 0)
        ptx::add_release(done_of(params_, geometry_, chunk.sequence,
                                 chunk.head / (geometry_.heads_q / geometry_.heads_k)),
                         1);
      ptx::sync_warp();
      chunk = next;
    }
  }

 private:
  struct Chunk {
    int sequence, head, first_row;
    bool exists;
  };

  /* Only the first lane has it. */
  IG_DEVICE uint32_t draw() const {
    return lane_ == 0 ? ptx::atomic_add(params_.counters + IG_STATS_TICKETS, 1) : 0;
  }

  IG_DEVICE Chunk find(uint32_t drawn) const {
    const uint32_t ticket = ptx::shuffle(drawn, 0);
    const uint32_t head = ticket / params_.head_chunks;
    return {static_cast<int>(head / geometry_.heads_q), static_cast<int>(head % geometry_.heads_q),
            static_cast<int>(ticket % params_.head_chunks) * kChunkRows, ticket < params_.chunks};
  }

  IG_DEVICE int dim() const { return static_cast<int>(params_.o.shape[IG_AXIS_DIM]); }

  /* Lanes that read one vector of their rows meet in no bank. */
  static IG_DEVICE int place(int row, int vector) {
    return row * kRowVectors + (vector ^ row % kRowVectors);
  }

  IG_DEVICE void copy(const Chunk &chunk, int half) const {
    constexpr int kPassRows = kWarpSize / kRowVectors;
    const int row = lane_ / kRowVectors;
    const int first_row = chunk.first_row + half / kSlabs * kWarpSize + row;
    const int column = half % kSlabs * IG_SLAB + lane_ % kRowVectors * kVector;
    const int rows = chunk.exists && column < dim() ? geometry_.max_q - first_row : 0;
    IG_UNROLL for (int operand = 0; operand < 2; operand++) {
      const ig_tensor &tensor = operand == 0 ? params_.o : params_.d_o;
      int64_t offset = row_offset(tensor, {chunk.sequence, 0, 0}, chunk.head, first_row) + column;
      IG_UNROLL for (int down = 0; down < kWarpSize; down += kPassRows) {
        if (down < rows) {
          ptx::copy_async(&memory_.halves[half][operand][place(row + down, lane_ % kRowVectors)],
                          static_cast<const Element *>(tensor.data) + offset, sizeof(Words));
        }
        offset += kPassRows * tensor.strides[IG_AXIS_ROW];
      }
    }
    ptx::copy_commit();
  }

  /* A row past the sequence sums whatever lies there, and `store` drops that. */
  IG_DEVICE void add(int half, float (&sums)[kRowVectors]) const {
    ptx::copy_wait<1>();
    ptx::sync_warp();
    IG_UNROLL for (int vector = 0; vector < kRowVectors; vector++) {
      const Words o = memory_.halves[half][0][place(lane_, vector)];
      const Words d_o = memory_.halves[half][1][place(lane_, vector)];
      float sum = sums[vector];
      IG_UNROLL for (int at = 0; at < kVector; at++) {
        sum = ptx::fma(unpack<Element>(o.at[at / 2], at % 2),
                       unpack<Element>(d_o.at[at / 2], at % 2), sum);
      }
      if (half % kSlabs * IG_SLAB + vector * kVector < dim()) sums[vector] = sum;
    }
    ptx::sync_warp();
  }

  IG_DEVICE float load_lse(const Chunk &chunk, int further) const {
    const int row = chunk.first_row + further + lane_;
    if (row >= geometry_.max_q) return -kInfinity;
    return static_cast<const float *>(
        params_.lse.data)[statistic_offset(params_.lse, {chunk.sequence, 0, 0}, chunk.head, row)];
  }

  IG_DEVICE void store(const Chunk &chunk, int further, float lse,
                       const float (&sums)[kRowVectors]) const {
    const int row = chunk.first_row + further + lane_;
    if (row / 2 * 2 >= geometry_.max_q) return;
    ig_row_stats *stats =
        stats_of(table_, geometry_, Sequence::longest(geometry_, chunk.sequence), chunk.head, row);
    const float delta =
        ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    if (!needs_mark(lse)) stats->lse[row % 2] = unmarked(lse, params_.lse_factor);
    stats->delta[row % 2] = lse != -kInfinity ? delta : 0;
  }

  const ig_deferred_stats &params_;
  const ig_geometry &geometry_;
  const ig_stats_table &table_;
  Memory &memory_;
  const int lane_ = lane_index();
};

/* By the whole block, while the start of its shared memory is free: a Memory for each warp. */
template <typename Element, int kSlabs, int kWarps>
IG_DEVICE void write_deferred_stats(const ig_deferred_stats &params, const ig_geometry &geometry,
                                    const ig_stats_table &table, uint32_t &arrival) {
  using Writer = StatsWriter<Element, kSlabs>;
  ptx::wait_previous_kernel();
  if (ptx::thread_index() == 0) arrival = ptx::atomic_add(params.counters + IG_STATS_ARRIVALS, 1);
  ptx::sync_block();
  /* Blocks that arrive together tend to share a path to L2, so the writers are spread out. */
  const int place = ptx::uniform(static_cast<int>(arrival)) * params.blocks % ptx::block_count();
  if (place >= params.blocks) return;
  Writer(params, geometry, table,
         ptx::shared_memory<typename Writer::Memory[kWarps]>()[warp_index()])
      .run();
  ptx::fence_async_shared();
  ptx::sync_block();
}

/* By a thread that will bulk-copy statistics of that KV head's group. */
IG_DEVICE void wait_for_stats(const ig_deferred_stats &params, const ig_geometry &geometry,
                              int sequence, int key_head, int group_heads) {
  if (params.blocks == 0) return;
  ptx::wait_until_equal(done_of(params, geometry, sequence, key_head),
                        params.head_chunks * group_heads);
  ptx::fence_async_global();
}

}  // namespace ig::backward
#endif
