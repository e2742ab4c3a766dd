/* The forward of each family. */
#ifndef IG_FWD_FORWARD_H
#define IG_FWD_FORWARD_H

#include "core/attention_plan.h"
#include "fwd/forward_params.h"

/* Q, K and V are aligned to 16 bytes. O is too if it has 16-bit elements, and otherwise takes
 * stores of two floats. Each calls ig_plan_sequences once, and writes only the sequences' rows.
 * The first takes no key splits. */
typedef ig_status ig_forward_family(ig_attention_plan *plan,
                                    const ig_forward_statistics *statistics);
ig_forward_family ig_forward_sm90, ig_forward_wide, ig_forward_portable;

/* Whether the wide forward reads this V as it is, although its rows are not contiguous. */
bool ig_takes_transposed_values(const ig_attention_plan *plan);

#endif
