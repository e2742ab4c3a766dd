/* The check that a token's result is its own: a sequence is served again in random chunks. */
#ifndef IGF_ATTENTION_CUTS_H
#define IGF_ATTENTION_CUTS_H

#include "fuzz/harness/attention_cut.h"
#include "fuzz/targets/attention_draw.h"

enum { IGF_MOST_CUTS = 4 };

/* Draws the calls that serve one sequence of a run in chunks, and gives their number. It is 0 only
 * if the run has no query, or key splits that may change its bits. */
int igf_draw_cuts(igf_input *input, const igh_attention *whole, igh_cut cuts[IGF_MOST_CUTS]);
/* Fills in a call that is all zeros. It points into the cut. */
void igf_draw_cut_call(igf_input *input, igf_attention *call, const igf_attention *first,
                       igh_cut *cut);

#endif
