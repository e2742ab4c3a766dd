#include "reference/scores.h"

#include "reference/pages.h"
#include "reference/slots.h"

ig_ref_dropout ig_ref_dropout_of(const ig_attention *args, int64_t sequence, int64_t head) {
  ig_ref_dropout dropout = {.threshold = ig_dropout_threshold(args->dropout),
                            .q_start = (uint32_t)args->q_start,
                            .k_start = (uint32_t)args->k_start};
  if (dropout.threshold == 0) return dropout;
  uint64_t seed = args->seed;
  uint64_t offset = args->offset;
  if (ig_present(&args->rng)) {
    seed += (uint64_t)ig_ref_integer(&args->rng, IG_AT(0));
    offset += (uint64_t)ig_ref_integer(&args->rng, IG_AT(1));
  }
  dropout.stream =
      ig_dropout_stream_of(seed, offset, (uint32_t)args->batch_start + (uint32_t)sequence,
                           (uint32_t)args->head_start + (uint32_t)head);
  return dropout;
}

/* With f32 in it, an LSE cannot hold both a huge logit in f64 and the logarithm of a sum. Asking
 * for lse_low must not change O, so only a call with an O in f64 goes without the rounding. */
static bool rounds_huge_logits(const ig_attention *args) {
  if (args->o.dtype != IG_F64) return true;
  return ig_present(&args->lse_low) && (args->lse_low.dtype == IG_F32 || args->lse.dtype == IG_F32);
}

ig_ref_head ig_ref_head_of(const ig_ref_call *call, const ig_ref_sequence *sequence,
                           int64_t index) {
  const ig_attention_problem *problem = call->problem;
  const ig_attention *args = &problem->args;
  return (ig_ref_head){.problem = problem,
                       .sequence = *sequence,
                       .index = index,
                       .kv_index = index / (problem->heads_q / problem->heads_k),
                       .band = ig_ref_band_of(args, sequence),
                       .alibi = ig_ref_get(&args->alibi, IG_AT(sequence->index, index), 0),
                       .dropout = ig_ref_dropout_of(args, sequence->index, index),
                       .kept_factor = 1 / (1 - args->dropout),
                       .rounds_huge_logits = rounds_huge_logits(args)};
}

void ig_ref_load_key(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                     int64_t kv_head, int64_t j, ig_ref_key *key) {
  const ig_ref_index at = ig_ref_key_at(problem, sequence, kv_head, j);
  ig_ref_load(&problem->args.k, at, problem->dim, key->k);
  ig_ref_load(&problem->args.v, at, problem->dim_v, key->v);
}

void ig_ref_start_keys(const ig_ref_head *head, int64_t first, int64_t end, ig_ref_key_walk *walk) {
  walk->queries = (ig_ref_span){first, ig_has_key_ids(head->problem) ? first + 1 : end};
  walk->next = 0;
}

bool ig_ref_walk_keys(const ig_ref_head *head, ig_ref_key_walk *walk) {
  const ig_attention_problem *problem = head->problem;
  if (ig_has_key_ids(problem)) {
    do {
      if (walk->next == problem->args.key_ids.shape[3]) return false;
      walk->j = ig_ref_key_in_slot(problem, &head->sequence, &head->band, head->kv_index,
                                   walk->queries.begin, walk->next++);
    } while (walk->j == IG_REF_NO_KEY);
  } else {
    walk->j = ig_ref_next_key(&head->band, walk->queries, walk->next);
    if (walk->j >= head->sequence.length[IG_REF_KEYS]) return false;
    walk->next = walk->j + 1;
  }
  ig_ref_load_key(problem, &head->sequence, head->kv_index, walk->j, &walk->key);
  return true;
}
