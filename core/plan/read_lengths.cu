/* Checks a call's offsets and lengths, and writes the table that the other kernels trust. Each
 * block also makes one schedule, by sorting the sequences into classes of length. */
#include "core/attention/lengths.cuh"
#include "core/device/warp.cuh"
#include "core/plan/sequences.h"

namespace ig {
namespace {

constexpr int kThreads = IG_ROW_KERNEL_THREADS;
constexpr int kWarps = kThreads / kWarpSize;

struct Shared {
  int first_bad[kWarps];
  uint32_t counts[IG_WORK_CLASSES], next_places[IG_WORK_CLASSES];
};

IG_DEVICE int count_sound(const ig_read_lengths_params &params, Shared &shared) {
  const int thread = ptx::thread_index();
  int first_bad = params.geometry.sequences;
  for (int64_t index = thread; index < first_bad; index += kThreads) {
    ig_sequence_rows rows;
    if (!read_rows(params.lengths, params.geometry, index, rows))
      first_bad = static_cast<int>(index);
  }
  const auto least_in_warp = [](int value) {
    IG_UNROLL for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
      value = lesser(value, ptx::shuffle_xor(value, lanes));
    }
    return value;
  };
  first_bad = least_in_warp(first_bad);
  if (thread % kWarpSize == 0) shared.first_bad[thread / kWarpSize] = first_bad;
  ptx::sync_block();
  return least_in_warp(shared.first_bad[thread % kWarpSize]);
}

/* Up to 8 tiles, each count has its own class. Beyond, there are four classes to a doubling. */
IG_DEVICE int class_of(int tiles) {
  const int shift = greater(29 - ptx::count_leading_zeros(tiles - 1), 0);
  return 4 * shift + ((tiles - 1) >> shift);
}

IG_DEVICE uint32_t most_tiles_of(int length_class) {
  const int shift = greater(length_class / 4 - 1, 0);
  return static_cast<uint32_t>(length_class - 4 * shift + 1) << shift;
}

/* Thread c describes class c, and the thread after those ends the list. */
IG_DEVICE void describe_class(const ig_work_rule &rule, const ig_schedule &schedule,
                              Shared &shared) {
  const int own = ptx::thread_index() < IG_WORK_CLASSES ? ptx::thread_index() : -1;
  if (own >= 0 ? shared.counts[own] == 0 : ptx::thread_index() > IG_WORK_CLASSES) return;
  ig_work_class described = {};
  int place = 0;
  for (int longer = IG_WORK_CLASSES - 1; longer > own; longer--) {
    const uint32_t count = shared.counts[longer];
    place += count > 0 ? 1 : 0;
    described.first_sequence += count;
    described.first_ticket += count * rule.sequence_head_sets * most_tiles_of(longer);
  }
  if (own >= 0) {
    described.order = ig_order_work(&rule, shared.counts[own], most_tiles_of(own));
    shared.next_places[own] = described.first_sequence;
  }
  schedule.classes[place] = described;
}

IG_DEVICE void read_lengths(const ig_read_lengths_params &params) {
  auto &shared = ptx::shared_memory<Shared>();
  const ig_geometry &geometry = params.geometry;
  const ig_work_rule &rule = params.rules[ptx::block_index()];
  const ig_schedule &schedule = params.schedules[ptx::block_index()];
  const int thread = ptx::thread_index();
  const bool leads = ptx::block_index() == 0;
  if (thread < IG_WORK_CLASSES) shared.counts[thread] = 0;
  follow_previous_kernel();
  const int sound = count_sound(params, shared);
  if (leads && thread == 0) {
    if (params.tickets != nullptr) *params.tickets = 0;
    if (sound < geometry.sequences) report_fault(params.lengths, IG_FAULT_BAD_LENGTH);
  }
  const auto tiles_of = [&](const ig_sequence_rows &rows) {
    return tiles_for(rule.side == IG_QUERIES ? rows.count[IG_QUERIES] : rows.count[IG_KEYS],
                     rule.tile_rows);
  };
  for (int64_t index = thread; index < geometry.sequences; index += kThreads) {
    ig_sequence_rows rows = {};
    if (index < sound) {
      read_rows(params.lengths, params.geometry, index, rows);
    } else if (geometry.packed != 0) {
      rows = {{geometry.rows[IG_QUERIES], geometry.rows[IG_KEYS]}, {}};
    }
    if (leads) const_cast<ig_sequence_rows *>(geometry.table)[index] = rows;
    if (tiles_of(rows) > 0) ptx::atomic_add(&shared.counts[class_of(tiles_of(rows))], 1);
  }
  ptx::sync_block();
  describe_class(rule, schedule, shared);
  ptx::sync_block();
  for (int64_t index = thread; index < sound; index += kThreads) {
    ig_sequence_rows rows;
    read_rows(params.lengths, params.geometry, index, rows);
    if (tiles_of(rows) == 0) continue;
    const uint32_t place = ptx::atomic_add(&shared.next_places[class_of(tiles_of(rows))], 1);
    schedule.sorted[place] = static_cast<int32_t>(index);
  }
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_read_lengths, ig_read_lengths_params, ig::kThreads, 1, sizeof(ig::Shared),
          ig::read_lengths);
