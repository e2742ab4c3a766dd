/* How a call's dot products become logits. */
#ifndef IG_CORE_PLAN_SCORE_TERMS_H
#define IG_CORE_PLAN_SCORE_TERMS_H

#include "core/attention/score_terms.h"
#include "core/attention/tiers.h"

/* The terms that give the softmax logits. Neither function sets the masks. */
ig_score_terms ig_score_terms_of(const ig_attention_problem *problem);

/* The IG_OPTIONs that the scale, the softcap, ALiBi and the bias need. */
unsigned ig_logit_options(const ig_attention_problem *problem);

/* The terms of the tiers below the full one, which give the softmax scores. The call does not need
 * IG_OPTION_ANY_LOGITS. */
ig_score_terms ig_scaled_terms_of(const ig_attention_problem *problem);

#endif
