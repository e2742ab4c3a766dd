#include "bwd/scatter/sort.h"

#include <inttypes.h>

#include "core/base/report.h"

enum { MOST_BLOCKS = 128 };

/* The widest digits can save a pass, but for few entries their counts would double the workspace.
 */
static int most_digit_bits(const ig_entry_format *format) {
  return format->count >= 4 * IG_SHORT_SORT ? IG_SORT_DIGIT_BITS : IG_SORT_DIGIT_BITS - 1;
}

static int bits_to_hold(int64_t value) {
  return value <= 0 ? 0 : 64 - __builtin_clzll((uint64_t)value);
}

ig_status ig_choose_entry_format(const ig_rows_problem *problem, ig_entry_format *format) {
  const bool per_element = ig_has_id_per_element(problem);
  int64_t columns = per_element ? problem->width : 1;
  if (problem->args.ids.ndim == 2 && problem->width == 0) columns = 0;
  /* The sums then read the values in order, where they would fetch a sector for each. */
  const bool holds_values = problem->width == 1 && problem->count > IG_SHORT_SORT &&
                            problem->table_rows <= UINT32_MAX && !ig_has_bags(problem) &&
                            problem->args.weights.ndim == 0;
  const int column_shift = holds_values ? 32 : bits_to_hold(problem->count - 1);
  *format = (ig_entry_format){.count = (uint32_t)(problem->count * columns),
                              .per_element = per_element,
                              .holds_values = holds_values,
                              .column_shift = column_shift,
                              .id_shift = column_shift + bits_to_hold(columns - 1),
                              .id_bits = bits_to_hold(problem->table_rows | 1)};
  if (format->count > 0 && format->id_shift + format->id_bits > 64) {
    return ig_fail(IG_UNSUPPORTED,
                   "rows.table has %" PRId64 " rows; with this many ids the limit is 2^%d - 1",
                   problem->table_rows, 64 - format->id_shift);
  }
  return IG_OK;
}

ig_sort_buffers ig_sort_reserve(ig_workspace *layout, const ig_entry_format *format) {
  ig_sort_buffers buffers;
  buffers.sorted = ig_workspace_add(layout, format->count, sizeof(uint64_t));
  buffers.spare = ig_workspace_add(layout, format->count, sizeof(uint64_t));
  int64_t tiles = format->count / IG_SORT_CHUNK + MOST_BLOCKS;
  if (tiles > IG_SORT_MOST_TILES) tiles = IG_SORT_MOST_TILES;
  buffers.tile_counts =
      ig_workspace_add(layout, format->count > IG_SHORT_SORT ? (uint64_t)tiles + 1 : 0,
                       sizeof(uint32_t) << most_digit_bits(format));
  return buffers;
}

ig_status ig_sort_entries(ig_launch_chain *chain, const ig_sort_job *job, char *workspace,
                          const ig_sort_buffers *buffers) {
  const ig_entry_format *format = &job->format;
  const int passes = (int)ig_count_groups(format->id_bits, most_digit_bits(format));
  const int64_t most_blocks = ig_limit_blocks(chain->device, MOST_BLOCKS);
  int64_t tiles = ig_count_groups(format->count, most_blocks * IG_SORT_CHUNK) * most_blocks;
  if (tiles > IG_SORT_MOST_TILES) tiles = IG_SORT_MOST_TILES;
  const int64_t per_thread = ig_count_groups(format->count, tiles * IG_ROWS_THREADS);
  ig_sort_pass pass = {.job = *job,
                       .tile_entries = (uint32_t)(per_thread * IG_ROWS_THREADS),
                       .shift = format->id_shift,
                       .bits = (int)ig_count_groups(format->id_bits, passes)};
  if (format->count > IG_SHORT_SORT) {
    pass.tile_counts = (uint32_t *)(workspace + buffers->tile_counts);
  }
  pass.tiles = (int)ig_count_groups(format->count, pass.tile_entries);

  for (int left = passes; left > 0; left--) {
    const bool first = left == passes;
    pass.from = pass.to;
    pass.to = (uint64_t *)(workspace + (left % 2 == 1 ? buffers->sorted : buffers->spare));
    if (pass.tile_counts != NULL) {
      const ig_kernel *count = first ? &ig_sort_count_ids : &ig_sort_count_entries;
      IG_TRY(ig_launch_blocks(chain, count, pass.tiles, &pass));
      IG_TRY(ig_launch_blocks(chain, &ig_sort_scan, (1 << pass.bits) / IG_SORT_SCAN_DIGITS, &pass));
    }
    const ig_kernel *place = first ? &ig_sort_place_ids : &ig_sort_place_entries;
    IG_TRY(ig_launch_blocks(chain, place, pass.tiles, &pass));
    pass.shift += pass.bits;
  }
  return IG_OK;
}
