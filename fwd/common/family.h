/* The forward of each family. */
#ifndef IG_FWD_COMMON_FAMILY_H
#define IG_FWD_COMMON_FAMILY_H

#include "core/plan/dispatch.h"
#include "fwd/common/params.h"

/* A family's forward. Q, K and V are aligned to 16 bytes, unless ig_takes_transposed_values holds
 * for V. O is aligned too if it has 16-bit elements, and otherwise takes stores of two floats. It
 * calls ig_plan_sequences once, and writes only the sequences' rows. */
typedef ig_status ig_forward_family(ig_attention_plan *plan,
                                    const ig_forward_statistics *statistics);
#define IG_DECLARE_FORWARD(family, ...) ig_forward_family ig_forward_##family;
IG_FAMILIES(IG_DECLARE_FORWARD)

#endif
