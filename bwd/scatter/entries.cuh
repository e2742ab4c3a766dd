/* How a pass of the sort gets its entries. The first makes them from the ids. */
#ifndef IG_BWD_SCATTER_ENTRIES_CUH
#define IG_BWD_SCATTER_ENTRIES_CUH

#include "bwd/scatter/sort.h"
#include "core/rows/access.cuh"

namespace ig::rows {

/* A thread's entries: first, first + step and so on, up to `end`. */
struct Rounds {
  uint32_t first, step, end;

  IG_DEVICE uint32_t index(int round) const { return first + round * step; }
  IG_DEVICE bool holds(int round) const {
    return static_cast<int>(round * step) < static_cast<int>(end - first);
  }

  /* Rounds past the end get 0. */
  template <typename Stored, typename Loaded, int N>
  IG_DEVICE void load(const void *list, int64_t stride, Loaded (&loaded)[N]) const {
    const Stored *own = static_cast<const Stored *>(list) + first * stride;
    IG_UNROLL for (int k = 0; k < N; k++) loaded[k] = holds(k) ? own[k * (step * stride)] : 0;
  }
};

/* These two fill in the ids, and the bits below them. */
template <int N>
IG_DEVICE void load_by_row(const ig_sort_job &job, Rounds rounds, bool with_values,
                           int64_t (&ids)[N], uint64_t (&entries)[N]) {
  const ig_rows &args = job.problem.args;
  IG_HANDLES(IG_F32_F16_BF16);
  if (!with_values || !job.format.holds_values) {
    IG_UNROLL for (int k = 0; k < N; k++) entries[k] = rounds.index(k);
  } else if (args.values.dtype == IG_F32) {
    rounds.load<uint32_t>(args.values.data, args.values.strides[0], entries);
  } else {
    rounds.load<uint16_t>(args.values.data, args.values.strides[0], entries);
  }
  if (args.ids.dtype == IG_I64) {
    rounds.load<int64_t>(args.ids.data, args.ids.strides[0], ids);
  } else {
    rounds.load<int32_t>(args.ids.data, args.ids.strides[0], ids);
  }
}

template <int N>
IG_DEVICE void load_by_element(const ig_sort_job &job, Rounds rounds, int64_t (&ids)[N],
                               uint64_t (&entries)[N]) {
  const ig_tensor &matrix = job.problem.args.ids;
  const auto rows = static_cast<uint32_t>(job.problem.count);
  int64_t offsets[N];
  IG_UNROLL for (int k = 0; k < N; k++) {
    const uint32_t index = lesser(rounds.index(k), rounds.end - 1);
    const uint32_t column = index / rows;
    const uint32_t row = index % rows;
    entries[k] = uint64_t{column} << job.format.column_shift | row;
    offsets[k] = row * matrix.strides[0] + column * matrix.strides[1];
  }
  load_ids(matrix, offsets, ids);
}

/* Returns whether it met a bad id. Without kWhole, only the entries' ids are right. */
template <bool kFromIds, bool kWhole, int N>
IG_DEVICE bool load_entries(const ig_sort_pass &pass, Rounds rounds, uint64_t (&entries)[N]) {
  bool saw_bad_id = false;
  if constexpr (kFromIds) {
    const ig_sort_job &job = pass.job;
    int64_t ids[N];
    if (job.format.per_element && !job.format.holds_values) {
      load_by_element(job, rounds, ids, entries);
    } else {
      load_by_row(job, rounds, kWhole, ids, entries);
    }
    IG_UNROLL for (int k = 0; k < N; k++) {
      saw_bad_id |= rounds.holds(k) && is_bad(job.problem, ids[k]);
      const int64_t id = is_summed(job.problem, ids[k]) ? ids[k] : job.problem.table_rows;
      entries[k] = (kWhole ? entries[k] : 0) | static_cast<uint64_t>(id) << job.format.id_shift;
    }
  } else {
    rounds.load<uint64_t>(pass.from, 1, entries);
  }
  return saw_bad_id;
}

/* By a whole grid. The memory is idle while ids are put in order. */
IG_DEVICE void prefetch_values(const ig_sort_job &job) {
  const auto *values = static_cast<const char *>(job.problem.args.values.data);
  IG_NO_UNROLL
  for (int piece = ptx::thread_index() * ptx::block_count() + ptx::block_index();
       piece < job.prefetch.pieces; piece += ptx::block_count() * IG_ROWS_THREADS) {
    ptx::prefetch(values + piece * job.prefetch.step_bytes, job.prefetch.bytes);
  }
}

}  // namespace ig::rows
#endif
