/* A forward call that serves chunks of another run's queries, as a sampler would, and must give
 * them the same bits.
 *
 *   if (igh_cut_is_equivalent(&cut)) {
 *     igh_attention_case c = igh_cut_case(&cut);
 *     igh_attention *run = igh_attention_new(backend, &c);
 *     igh_cut_copy_inputs(&cut, run);
 *     right = igh_attention_run(run, &report) && igh_cut_same_bits(&cut, run, &report);
 *   }
 */
#ifndef IGH_ATTENTION_CUT_H
#define IGH_ATTENTION_CUT_H

#include "fuzz/harness/attention.h"

enum { IGH_MOST_CHUNKS = 8 };

/* One sequence of the call: some of the cut sequence's queries, or a neighbour with other data. */
typedef struct {
  int64_t first, queries;
  bool is_neighbour;
  int64_t neighbour_keys;
  int64_t left_pad_q, left_pad_k;
} igh_chunk;

/* How the call is told what the whole's masks show. With ranges, those take the place of the causal
 * or window mask, unless the whole has its own. */
typedef enum { IGH_AS_IN_WHOLE, IGH_AS_RANGES, IGH_AS_BOOLEANS } igh_spelling;

typedef struct {
  const igh_attention *whole; /* collected */
  int64_t sequence;
  int64_t first_head, heads; /* query heads of one group; 0 heads: all of every group */
  int count;
  igh_chunk chunks[IGH_MOST_CHUNKS];

  /* Bottom-right places each chunk by the keys that it is given, and top-left by q_start. */
  ig_align align;
  bool keeps_later_keys; /* with top-left: those that the mask hides from the whole chunk */
  bool packed;
  igh_paging pages;
  int64_t spare_q, spare_k; /* rows added to max_seqlen */
  int32_t block_q, block_k; /* of a block mask that hides nothing, if the whole has none */
  igh_spelling spelling;

  int64_t lengths[IGH_RNG][IGH_MOST_CHUNKS + 1]; /* igh_cut_case fills these */
} igh_cut;

/* Whether a valid call gives each chunk the keys, positions and dropout mask of the whole. */
bool igh_cut_is_equivalent(const igh_cut *cut);
/* It points into the cut. Layouts, max_sms and the extra outputs are yours to change. */
igh_attention_case igh_cut_case(igh_cut *cut);
void igh_cut_copy_inputs(const igh_cut *cut, igh_attention *run);
/* Compares every forward output that both runs have; key_weights only if the groups are whole. */
bool igh_cut_same_bits(const igh_cut *cut, const igh_attention *run, igh_text *report);
void igh_cut_describe(const igh_cut *cut, igh_text *text);

#endif
