/* Decides whether DqDkDv writes the statistics in OGradDotO's place, and with how many blocks. */
#ifndef IG_BWD_SM90_DEFERRAL_H
#define IG_BWD_SM90_DEFERRAL_H

#include "bwd/sm90/params.h"
#include "core/plan/plan.h"

/* The counters that it would need, or 0 for a call whose statistics cannot be deferred. */
int64_t ig_deferred_counters(const ig_attention_plan *plan);

/* Once `main` has its schedule and its counters. It defers nothing where that would not pay. */
ig_deferred_stats ig_defer_stats(const ig_attention_plan *plan, ig_tier tier,
                                 const ig_sm90_backward_params *main);

#endif
