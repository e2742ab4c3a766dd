/* Draws top-k calls. Each query has tiles of its own, so they need other sizes than dense ones. */
#ifndef IGF_ATTENTION_TOP_K_H
#define IGF_ATTENTION_TOP_K_H

#include "fuzz/targets/attention_draw.h"

/* For a call that has its seeds. It replaces the head, the sizes and the backend. */
void igf_draw_top_k(igf_input *input, igf_attention *call);

/* Once the options are drawn, removes those that key_ids exclude, and adds more of the others. */
void igf_keep_top_k(igf_input *input, igh_attention_case *c);

/* The most queries that a pad or a neighbour may add: `dense`, or far fewer with key_ids. */
int64_t igf_most_extra_queries(const igh_attention_case *c, int64_t dense);

/* Pads a small call to more queries than the backward sums in one block. */
void igf_lengthen_top_k(igf_input *input, igh_attention_case *c);

#endif
