/* The forward of each family. */
#ifndef IG_FWD_FORWARD_H
#define IG_FWD_FORWARD_H

#include "core/attention_plan.h"

/* Q, K and V are aligned to 16 bytes. O is too if it has 16-bit elements, and otherwise takes
 * stores of two floats. Each calls ig_plan_sequences once, and writes only the sequences' rows. */
ig_status ig_forward_sm90(ig_attention_plan *plan);
ig_status ig_forward_portable(ig_attention_plan *plan);

#endif
