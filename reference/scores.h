/* The score of query i and key j in one head of one sequence: masks, bias and dropout. */
#ifndef IG_REFERENCE_SCORES_H
#define IG_REFERENCE_SCORES_H

#include <float.h>
#include <math.h>

#include "core/base/philox.h"
#include "reference/band.h"
#include "reference/common.h"

typedef struct {
  ig_dropout_stream stream;
  uint32_t threshold;
  uint32_t q_start, k_start;
} ig_ref_dropout;

typedef struct {
  const ig_attention_problem *problem;
  ig_ref_sequence sequence;
  int64_t index, kv_index;
  ig_ref_band band;
  double alibi;
  ig_ref_dropout dropout;
  double kept_factor; /* 1 / (1 - dropout) */
  bool rounds_huge_logits;
} ig_ref_head;

typedef struct {
  double k[IG_MAX_DIM], v[IG_MAX_DIM_V];
} ig_ref_key;

typedef struct {
  double value;      /* -inf if the key is hidden */
  double derivative; /* of the value by q.k */
} ig_ref_score;

ig_ref_dropout ig_ref_dropout_of(const ig_attention *args, int64_t sequence, int64_t head);
ig_ref_head ig_ref_head_of(const ig_ref_call *call, const ig_ref_sequence *sequence, int64_t index);
/* A key that the band shows to no query may have no page, and must not be loaded. */
void ig_ref_load_key(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                     int64_t kv_head, int64_t j, ig_ref_key *key);

/* A walk over the keys that some queries of a head may see: ascending, or with key_ids by slot. */
typedef struct {
  ig_ref_span queries; /* with key_ids, just one */
  int64_t next;        /* key or slot; it starts at 0 */
  int64_t j;
  ig_ref_key key;
} ig_ref_key_walk;

/* The queries from `first` on, up to `end`, that can share a walk. */
void ig_ref_start_keys(const ig_ref_head *head, int64_t first, int64_t end, ig_ref_key_walk *walk);
/* Loads the next key. False if there is none. */
bool ig_ref_walk_keys(const ig_ref_head *head, ig_ref_key_walk *walk);

static inline bool ig_ref_keeps(const ig_ref_dropout *dropout, int64_t i, int64_t j) {
  return dropout->threshold == 0 ||
         ig_dropout_keeps(dropout->stream, dropout->threshold, dropout->q_start + (uint32_t)i,
                          dropout->k_start + (uint32_t)j);
}

/* keep / (1 - dropout) */
static inline double ig_ref_dropout_factor(const ig_ref_head *head, int64_t i, int64_t j) {
  return ig_ref_keeps(&head->dropout, i, j) ? head->kept_factor : 0;
}

static inline bool ig_ref_in_ranges(const ig_ref_head *head, int64_t i, int64_t j) {
  const ig_tensor *ranges = &head->problem->args.key_ranges;
  const int64_t row = head->problem->paged ? j : head->sequence.start[IG_REF_KEYS] + j;
  for (int64_t bound = 0; bound < ranges->shape[3]; bound += 2) {
    if (i >= ig_ref_integer(ranges, IG_AT(head->sequence.index, head->index, row, bound)) &&
        i < ig_ref_integer(ranges, IG_AT(head->sequence.index, head->index, row, bound + 1))) {
      return true;
    }
  }
  return false;
}

static inline bool ig_ref_visible(const ig_ref_head *head, int64_t i, int64_t j) {
  const ig_attention *args = &head->problem->args;
  if (!ig_ref_band_shows(&head->band, i, j)) return false;
  if (ig_present(&args->key_ranges) && !ig_ref_in_ranges(head, i, j)) return false;
  return !ig_present(&args->block_mask) ||
         ig_ref_integer(&args->block_mask, IG_AT(head->sequence.index, head->index,
                                                 i / args->block_q, j / args->block_k)) != 0;
}

static inline ig_ref_score ig_ref_score_of(const ig_ref_head *head, int64_t i, const double *q,
                                           int64_t j, const double *k) {
  const ig_attention_problem *problem = head->problem;
  const ig_ref_score hidden = {-INFINITY, 0};
  if (!ig_ref_visible(head, i, j)) return hidden;
  const double bias =
      ig_ref_get(&problem->args.bias, IG_AT(head->sequence.index, head->index, i, j), 0);
  if (bias == -INFINITY) return hidden;

  ig_ref_score score = {problem->scale * ig_ref_dot(q, k, problem->dim), problem->scale};
  const double softcap = problem->args.softcap;
  if (softcap != 0) {
    const double squashed = tanh(score.value / softcap);
    score.value = softcap * squashed;
    score.derivative *= 1 - squashed * squashed;
  }
  score.value += bias;
  if (head->alibi != 0) {
    score.value -=
        head->alibi * fabs((double)((head->band.first_pq + i) - (head->band.first_pk + j)));
  }
  if (head->rounds_huge_logits && fabs(score.value) >= 0x1p30 && fabs(score.value) <= FLT_MAX) {
    score.value = (float)score.value;
  }
  return score;
}

#endif
