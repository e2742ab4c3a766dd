/* Checks a call's offsets, lengths and pages, and writes the table that kernels trust. */
#ifndef IG_CORE_ATTENTION_LENGTHS_CHECK_CUH
#define IG_CORE_ATTENTION_LENGTHS_CHECK_CUH

#include "core/attention/lengths.cuh"
#include "core/attention/pages.cuh"

namespace ig {

/* It lies in shared memory, and a whole block of kThreads calls it. */
template <int kThreads>
class LengthsCheck {
 public:
  /* The sequences before the first whose numbers are bad. */
  IG_DEVICE int count_sound(const ig_lengths &lengths, const ig_geometry &geometry) {
    const int thread = ptx::thread_index();
    int first_bad = geometry.sequences;
    IG_NO_UNROLL for (int64_t index = thread; index < first_bad; index += kThreads) {
      ig_sequence_rows rows;
      if (!read_rows(lengths, geometry, index, rows)) first_bad = static_cast<int>(index);
    }
    first_bad = least_in_warp(first_bad);
    if (thread % kWarpSize == 0) first_bad_[thread / kWarpSize] = first_bad;
    ptx::sync_block();
    return least_in_warp(first_bad_[thread % kWarpSize % kWarps]);
  }

  /* Each entry is written once, so several blocks may write one table. It ends with a barrier. */
  IG_DEVICE void write_table(const ig_lengths &lengths, const ig_geometry &geometry, int sound) {
    const int thread = ptx::thread_index();
    if (thread == 0 && sound < geometry.sequences) report_fault(lengths, IG_FAULT_BAD_LENGTH);
    IG_NO_UNROLL for (int64_t first = 0; first < geometry.sequences; first += kThreads) {
      has_bad_page_[thread] = false;
      if (lengths.pages.rows != 0 && first < sound) {
        check_pages(lengths, geometry, static_cast<int>(first),
                    lesser(static_cast<int>(sound - first), kThreads));
      }
      ig_sequence_rows rows = {};
      if (first + thread < sound) {
        read_rows(lengths, geometry, first + thread, rows);
      } else if (geometry.packed != 0) {
        rows = {{geometry.rows[IG_QUERIES], geometry.rows[IG_KEYS]}, {}};
      }
      if (has_bad_page_[thread]) {
        report_fault(lengths, IG_FAULT_BAD_ID);
        rows.count[IG_KEYS] = 0;
      }
      if (first + thread < geometry.sequences) {
        const_cast<ig_sequence_rows *>(geometry.table)[first + thread] = rows;
      }
    }
    ptx::sync_block();
  }

 private:
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kLeastTeam = 16; /* threads for one sequence, which may be long */

  static IG_DEVICE int least_in_warp(int value) {
    IG_UNROLL for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
      value = lesser(value, ptx::shuffle_xor(value, lanes));
    }
    return value;
  }

  IG_DEVICE void check_pages(const ig_lengths &lengths, const ig_geometry &geometry, int first,
                             int count) {
    const int team = greater(kThreads / count, kLeastTeam);
    ptx::sync_block();
    IG_NO_UNROLL for (int i = ptx::thread_index() / team; i < count; i += kThreads / team) {
      ig_sequence_rows rows;
      read_rows(lengths, geometry, first + i, rows);
      if (finds_bad_page(lengths.pages, geometry, Sequence::of(geometry, first + i, rows),
                         ptx::thread_index() % team, team)) {
        has_bad_page_[i] = true;
      }
    }
    ptx::sync_block();
  }

  int first_bad_[kWarps];
  bool has_bad_page_[kThreads];
};

}  // namespace ig
#endif
