/* Small kernels that are right, unless their parameters ask for one flaw. */
#ifndef IGT_SIMULATOR_FLAWS_H
#define IGT_SIMULATOR_FLAWS_H

#include "core/device/launch.h"

enum { IGT_BLOCKS = 8, IGT_THREADS = 128, IGT_WORDS = 2048, IGT_BOX_ROWS = 8 };

typedef struct {
  ig_tile_map map;       /* the input, as one box */
  const uint32_t *input; /* IGT_WORDS of them, each a finite float and two finite bf16 */
  uint32_t *output;      /* as many, at first all 0 */
  bool flawed;
} igt_params;

// clang-format off
/* X(flaw, part of the simulator's report) */
#define IGT_REPORTED_FLAWS(X) \
  X(bytes_that_never_come, "waits in barrier_wait") \
  X(named_barrier_short_of_a_warp, "waits in named_sync") \
  X(turn_by_block_index, "waits in wait_until_equal") \
  X(more_registers_than_were_freed, "waits in grow_registers") \
  X(lanes_in_different_instructions, "while other lanes of the warp are in") \
  X(uniform_of_differing_values, "uniform: lane") \
  X(mbarrier_never_set_up, "before barrier_init") \
  X(misaligned_bulk_source, "bulk_load: misaligned") \
  X(misaligned_box, "box_load: misaligned") \
  X(misaligned_copy_async, "copy_async: misaligned") \
  X(misaligned_matrix_row, "load_matrices: misaligned") \
  X(layout_larger_than_shared_memory, "shared_memory: 16400 bytes at 0 lie outside") \
  X(bulk_load_past_shared_memory, "bulk_load: 1024 bytes at 15376 lie outside") \
  X(wgmma_operand_past_shared_memory, "an operand at 16384 lies outside") \
  X(box_wholly_outside_its_map, "wholly outside") \
  X(map_never_encoded, "never encoded") \
  X(wgmma_without_a_fence, "without a wgmma_fence") \
  X(exit_during_a_bulk_store, "exit while a bulk copy")

/* Flaws in ordinary loads and stores, which only the sanitizers see. */
#define IGT_SANITIZED_FLAWS(X) \
  X(store_past_shared_memory, "heap-buffer-overflow") \
  X(bulk_load_past_the_input, "heap-buffer-overflow") \
  X(misaligned_vector, "misaligned address")

/* Flaws whose output depends on the schedule. */
#define IGT_RACES(X) \
  X(no_wait_for_a_box) X(no_wait_for_a_wgmma) X(wait_for_too_few_wgmmas) \
  X(no_wait_for_copy_async) X(wait_for_too_few_copies) X(no_block_barrier) X(no_warp_barrier) \
  X(source_reused_before_it_is_read) X(sum_in_order_of_arrival) X(turn_passed_before_the_add_ends)

/* Flaws whose output is poison. */
#define IGT_POISONED_FLAWS(X) X(shared_memory_never_written) X(stmatrix_without_a_proxy_fence)
// clang-format on

#endif
