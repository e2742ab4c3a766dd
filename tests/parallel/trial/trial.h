/* One random problem, solved by the ranks together and checked against one process. */
#ifndef PARALLEL_TRIAL_H
#define PARALLEL_TRIAL_H

#include "drivers/parallel/group.h"
#include "fuzz/harness/attention.h"

typedef enum { CP_RING, CP_HEADS, CP_QUERIES, CP_MODES } cp_mode;

typedef struct {
  cp_mode mode;
  igh_attention_case problem; /* the whole of it */
  const int64_t *cuts;        /* as the mode's header takes them */
  bool no_judge;
} cp_trial;

static inline int cp_chunk_count(cp_mode mode, int ranks) {
  return mode == CP_RING ? 2 * ranks : ranks;
}

/* Rank 0 makes the inputs, deals them out, and returns the whole problem with the ranks' results in
 * its mirrors. The other ranks return NULL. */
igh_attention *cp_solve_together(cp_group *group, const cp_trial *trial);

/* The rest is for rank 0 alone. */

igh_attention *cp_solve_alone(ig_backend backend, const cp_trial *trial);
/* Whether the two match as docs/parallel.md demands. If not, `report` says where. */
bool cp_results_match(const cp_trial *trial, const igh_attention *together,
                      const igh_attention *alone, igh_text *report);
uint64_t cp_results_hash(const igh_attention *run);
/* Of the forward's outputs alone. */
uint64_t cp_forward_hash(const igh_attention *run);

typedef struct {
  double largest, difference;
  int64_t differing; /* elements */
} cp_gap;

cp_gap cp_gap_between(const igh_tensor *got, const igh_tensor *want);

#endif
