/* Checks a call's offsets, lengths and pages, and writes the table that the other kernels trust.
 * Each block also makes one schedule, by sorting the sequences into classes of length. A forward
 * has one block, which shares out the parts of its key splits too. */
#include "core/attention/key_splits.cuh"
#include "core/attention/lengths_check.cuh"
#include "core/device/warp.cuh"
#include "core/plan/sequences.h"

namespace ig {
namespace {

constexpr int kThreads = IG_ROW_KERNEL_THREADS;

struct Shared {
  LengthsCheck<kThreads> check;
  uint32_t counts[IG_WORK_CLASSES], next_places[IG_WORK_CLASSES];
  uint32_t parts, split_rows;
};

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

/* The table is whole. */
IG_DEVICE void share_out_parts(const ig_read_lengths_params &params, int sound, Shared &shared) {
  const ig_key_splits &splits = params.splits;
  IG_NO_UNROLL for (int64_t index = ptx::thread_index(); index < sound; index += kThreads) {
    const Sequence sequence = Sequence::find(params.geometry, static_cast<int>(index));
    const int count = splits_wanted(splits, params.geometry, sequence);
    const int64_t parts = int64_t{count} * sequence.q.count;
    /* The first test keeps the counter from wrapping round. */
    const auto fits = [&](uint32_t first) { return first + parts <= splits.most_parts; };
    int first = -1;
    if (count > 1 && fits(ptx::atomic_add(&shared.parts, 0))) {
      const uint32_t taken = ptx::atomic_add(&shared.parts, static_cast<uint32_t>(parts));
      if (fits(taken)) first = static_cast<int>(taken);
    }
    splits.first_parts[index] = first;
    if (first < 0) continue;
    ig_split_row *rows = splits.rows + ptx::atomic_add(&shared.split_rows, sequence.q.count);
    IG_NO_UNROLL for (int row = 0; row < sequence.q.count; row++) rows[row] = {sequence.index, row};
  }
  ptx::sync_block();
  if (ptx::thread_index() == 0) *splits.row_count = shared.split_rows;
}

/* For each head set of a sound sequence. */
IG_DEVICE int count_items(const ig_read_lengths_params &params, const ig_work_rule &rule,
                          int index) {
  ig_sequence_rows rows;
  read_rows(params.lengths, params.geometry, index, rows);
  const int count = rule.side == IG_QUERIES ? rows.count[IG_QUERIES] : rows.count[IG_KEYS];
  const int tiles = tiles_for(count * greater(rule.pack, 1), rule.tile_rows);
  if (params.splits.most == 1) return tiles;
  return tiles *
         parts_of(params.splits, params.geometry, Sequence::find(params.geometry, index)).count;
}

IG_DEVICE void read_lengths(const ig_read_lengths_params &params) {
  auto &shared = ptx::shared_memory<Shared>();
  const ig_work_rule &rule = params.rules[ptx::block_index()];
  const ig_schedule &schedule = params.schedules[ptx::block_index()];
  const int thread = ptx::thread_index();
  if (thread < IG_WORK_CLASSES) shared.counts[thread] = 0;
  if (thread == 0) shared.parts = shared.split_rows = 0;
  follow_previous_kernel();
  const int sound = shared.check.count_sound(params.lengths, params.geometry);
  if (ptx::block_index() == 0) {
    if (thread == 0 && params.tickets != nullptr) *params.tickets = 0;
    shared.check.write_table(params.lengths, params.geometry, sound);
    if (params.splits.most > 1) share_out_parts(params, sound, shared);
  }
  IG_NO_UNROLL for (int64_t index = thread; index < sound; index += kThreads) {
    const int items = count_items(params, rule, static_cast<int>(index));
    if (items > 0) ptx::atomic_add(&shared.counts[class_of(items)], 1);
  }
  ptx::sync_block();
  describe_class(rule, schedule, shared);
  ptx::sync_block();
  IG_NO_UNROLL for (int64_t index = thread; index < sound; index += kThreads) {
    const int items = count_items(params, rule, static_cast<int>(index));
    if (items == 0) continue;
    const uint32_t place = ptx::atomic_add(&shared.next_places[class_of(items)], 1);
    schedule.sorted[place] = static_cast<int32_t>(index);
  }
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_read_lengths, ig_read_lengths_params, ig::kThreads, 1, sizeof(ig::Shared),
          ig::read_lengths);
