/* Host decisions that the portable family's kernels share. */
#ifndef IG_CORE_PORTABLE_PLAN_H
#define IG_CORE_PORTABLE_PLAN_H

#include "core/plan/dispatch.h"
#include "core/plan/operands.h"
#include "core/portable/params.h"

/* For items that each own `rows` rows of one head of a side. */
ig_work_rule ig_portable_rule(const ig_attention_plan *plan, ig_side side, int rows);

ig_portable_work ig_portable_work_of(const ig_schedule *schedule, int64_t columns);

static inline int64_t ig_portable_items(const ig_portable_work *work) {
  return (int64_t)work->schedule.most_items * work->chunks;
}

/* Enqueues the block mask's table for a job's items, and adds it to `inputs`. */
ig_status ig_portable_table(ig_attention_plan *plan, ig_job job, const ig_chosen_kernel *chosen,
                            ig_attention_inputs *inputs);

/* For a kernel whose blocks take its items in turn. */
ig_status ig_portable_launch(ig_attention_plan *plan, const ig_kernel *kernel, int64_t items,
                             const void *params);

#endif
