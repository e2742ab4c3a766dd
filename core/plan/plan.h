/* Host decisions that the attention forward and backward share. */
#ifndef IG_CORE_PLAN_PLAN_H
#define IG_CORE_PLAN_PLAN_H

#include "core/attention/geometry.h"
#include "core/attention/key_splits.h"
#include "core/attention/pages.h"
#include "core/base/tensor.h"
#include "core/base/workspace.h"
#include "core/device/launch.h"
#include "core/plan/cells.h"
#include "core/plan/score_terms.h"
#include "core/plan/variants.h"

/* A row of IG_ATTENTION_VARIANTS. */
typedef struct {
  const char *name;
  ig_family family;
  ig_dtype dtype;
  int dim;
} ig_variant;

typedef struct {
  ig_attention_problem problem; /* tensors that are copied give way to their copies */
  uint32_t *faults;
  ig_device device;
  ig_backend backend;
  const ig_variant *variant; /* set by ig_choose_variant */
  ig_geometry geometry;
  ig_score_terms terms;
  ig_mask_cells cells;
  ig_pass pass; /* and so is this */
  ig_key_splits splits;
  bool checks_inline;   /* the forward's own kernel checks the lengths, and clears outside them */
  bool sms_are_limited; /* by max_sms */
  bool has_whole_gpu, asked_for_whole_gpu; /* see ig_has_whole_gpu */
  bool banded; /* the mask hides whole tiles, so work items differ in length */

  bool dry;
  bool next_overlaps; /* the next kernel may start before the last has ended */
  ig_workspace layout;
  uintptr_t workspace;
} ig_attention_plan;

/* Calls `enqueue` dry, to size the workspace and find every refusal before anything is written.
 * Unless this is a query (core/base/backend.h), it then calls it again in earnest. */
ig_status ig_run_attention(const ig_context *context, const ig_attention_problem *problem,
                           size_t *query, ig_status (*enqueue)(ig_attention_plan *plan));

/* For a choice that changes no bit, and that does not pay under max_sms. The workspace is then
 * sized for both answers, so that it does not follow max_sms. */
static inline bool ig_has_whole_gpu(ig_attention_plan *plan) {
  plan->asked_for_whole_gpu = true;
  return plan->has_whole_gpu;
}

/* An aligned buffer of count * each bytes in the workspace. */
void *ig_plan_take(ig_attention_plan *plan, uint64_t count, uint64_t each);

/* The next kernel will start only once the one before it has ended. An overlap saves about two
 * microseconds, but on Hopper some kernels that fill the GPU then run several percent slower. */
void ig_plan_no_overlap(ig_attention_plan *plan);

/* Does nothing when dry. Every kernel but a call's first may overlap the one before it, and so must
 * call ptx::wait_previous_kernel. */
ig_status ig_plan_launch(ig_attention_plan *plan, const ig_kernel *kernel, int64_t blocks,
                         const void *params);

/* The same with smaller blocks than the kernel's own. */
ig_status ig_plan_launch_sized(ig_attention_plan *plan, const ig_kernel *kernel, int64_t blocks,
                               ig_block_size size, const void *params);

/* The same for a kernel whose warps share out `units` of work. */
ig_status ig_plan_launch_rows(ig_attention_plan *plan, const ig_kernel *kernel, int64_t units,
                              const void *params);

/* The same for units that may be too few to fill the GPU, and are each slow. */
ig_status ig_plan_launch_few_rows(ig_attention_plan *plan, const ig_kernel *kernel, int64_t units,
                                  const void *params);

ig_geometry ig_geometry_of(const ig_attention_problem *problem);
ig_pages ig_pages_of(const ig_attention_problem *problem);

/* Whether keys outnumber the queries, as when those continue a cache. Only speed follows from it.
 */
bool ig_continues_cache(const ig_attention_problem *problem);

/* Whether the call hides scores by data on the device, so that kernels skip tiles by a tile table.
 */
static inline bool ig_has_tile_table(const ig_attention_problem *problem) {
  return ig_present(&problem->args.block_mask) || ig_present(&problem->args.key_ranges);
}

/* Both sizes are multiples of 64, and one is not a multiple of 128. */
static inline bool ig_has_blocks_of_64(const ig_attention_problem *problem) {
  return (problem->args.block_q | problem->args.block_k) % 128 == 64;
}

static inline int64_t ig_tiles_for(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

static inline int64_t ig_clamp(int64_t value, int64_t low, int64_t high) {
  if (value > high) return high;
  return value < low ? low : value;
}

#endif
