/* Scatter-add's first stage: a stable radix sort of the entries by id. */
#ifndef IG_BWD_SCATTER_SORT_H
#define IG_BWD_SCATTER_SORT_H

#include "core/base/workspace.h"
#include "core/rows/access.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  IG_SORT_DIGIT_BITS = 10,
  IG_SORT_DIGITS = 1 << IG_SORT_DIGIT_BITS,
  IG_SORT_CHUNK = 8 * IG_ROWS_THREADS, /* entries that a block orders at a time */
  IG_SORT_MOST_TILES = 1024,
  IG_SORT_SCAN_DIGITS = 32, /* for each block of the scan */
  IG_SHORT_SORT = 16384     /* up to this many entries, a pass is one launch */
};

/* An entry is one 64-bit word. From the top: its id; its column, if each element has an id; its
 * row in `values`. A skipped entry has the id `table_rows`, so it sorts last. The sort meets the
 * entries column by column, so sorting the id's bits alone puts whole words in order. */
typedef struct {
  uint32_t count;
  bool per_element;
  bool holds_values; /* the low 32 bits are not its row in `values`, but that row's one element */
  int column_shift, id_shift, id_bits;
} ig_entry_format;

/* IG_UNSUPPORTED if an entry does not fit its word. */
ig_status ig_choose_entry_format(const ig_rows_problem *problem, ig_entry_format *format);

/* Offsets in the workspace. */
typedef struct {
  size_t sorted, spare, tile_counts;
} ig_sort_buffers;

ig_sort_buffers ig_sort_reserve(ig_workspace *layout, const ig_entry_format *format);

/* Pieces of `values` to bring into L2 meanwhile. */
typedef struct {
  int pieces, bytes;
  int64_t step_bytes;
} ig_prefetch;

typedef struct {
  ig_rows_problem problem;
  ig_entry_format format;
  uint32_t *faults;
  uint32_t *node_counts; /* optional; the sort zeroes them for the leaves */
  ig_prefetch prefetch;
} ig_sort_job;

ig_status ig_sort_entries(ig_launch_chain *chain, const ig_sort_job *job, char *workspace,
                          const ig_sort_buffers *buffers);

/* One pass, for the kernels. */
typedef struct {
  ig_sort_job job;
  const uint64_t *from; /* NULL in the first pass, which reads the ids */
  uint64_t *to;
  /* [tiles + 1, digits]; the last row has the totals. NULL: each block counts every entry. */
  uint32_t *tile_counts;
  int tiles;
  uint32_t tile_entries; /* a multiple of IG_ROWS_THREADS */
  int shift, bits;       /* of this pass's digit */
} ig_sort_pass;

extern const ig_kernel ig_sort_count_ids, ig_sort_count_entries, ig_sort_scan;
extern const ig_kernel ig_sort_place_ids, ig_sort_place_entries;

#ifdef __cplusplus
}
#endif
#endif
