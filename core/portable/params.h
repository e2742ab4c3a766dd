/* What the host passes to every kernel of the portable family. */
#ifndef IG_CORE_PORTABLE_PARAMS_H
#define IG_CORE_PORTABLE_PARAMS_H

#include "core/attention/operands.h"
#include "core/attention/schedule.h"
#include "core/attention/tiers.h"

enum {
  IG_PORTABLE_THREADS = 128,
  IG_PORTABLE_CHUNK = 128 /* the most columns of a head that a block holds at once */
};

/* The queries of an item of dQ. Those of dK and dV own `rows`, and have twice the sums for each. */
IG_HOST_AND_DEVICE int ig_portable_dq_rows(ig_tier tier, int rows) {
  return tier == IG_TIER_plain ? 128 : rows;
}

/* The rows that pass at a step: the most that fit the registers and the shared memory. */
IG_HOST_AND_DEVICE int ig_portable_step(ig_job job, bool is_f32, int dim, ig_tier tier, int rows) {
  if (is_f32) return job != IG_JOB_output && dim >= IG_PORTABLE_CHUNK ? 16 : 32;
  if (job == IG_JOB_dq && dim > 64 && rows > 64) return 32;
  const bool many_sums = rows > 64 || (dim > 64 && tier == IG_TIER_full);
  return job == IG_JOB_dk_dv && many_sums ? 32 : 64;
}

/* Each of the schedule's items is done once for each chunk of the output's columns. */
typedef struct {
  ig_schedule schedule; /* a head set is one head */
  int32_t chunks;
} ig_portable_work;

#endif
