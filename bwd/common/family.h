/* The backward of each family. */
#ifndef IG_BWD_COMMON_FAMILY_H
#define IG_BWD_COMMON_FAMILY_H

#include "bwd/common/params.h"
#include "core/plan/dispatch.h"
#include "core/plan/sequences.h"

/* A family's backward. Q, K, V and dO are aligned to 16 bytes. It calls ig_plan_sequences and then
 * ig_ograd_dot_o once each, and writes only the sequences' rows of dQ, dK and dV. It leaves
 * OGradDotO's table in `stats`. */
typedef ig_status ig_backward_family(ig_attention_plan *plan, ig_stats_table *stats);
#define IG_DECLARE_BACKWARD(family, ...) ig_backward_family ig_backward_##family;
IG_FAMILIES(IG_DECLARE_BACKWARD)

#endif
