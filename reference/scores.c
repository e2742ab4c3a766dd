#include "reference/scores.h"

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

ig_ref_head ig_ref_head_of(const ig_ref_call *call, const ig_ref_sequence *sequence,
                           int64_t index) {
  const ig_attention_problem *problem = call->problem;
  const ig_attention *args = &problem->args;
  ig_ref_head head = {.problem = problem,
                      .sequence = *sequence,
                      .index = index,
                      .kv_index = index / (problem->heads_q / problem->heads_k),
                      .first_pq = args->q_start,
                      .first_pk = args->k_start,
                      .left = -1,
                      .right = args->mask == IG_MASK_CAUSAL ? 0 : -1,
                      .alibi = ig_ref_get(&args->alibi, IG_AT(sequence->index, index), 0),
                      .dropout = ig_ref_dropout_of(args, sequence->index, index),
                      .kept_factor = 1 / (1 - args->dropout)};
  if (args->align == IG_ALIGN_BOTTOM_RIGHT) {
    head.first_pq += sequence->length[IG_REF_KEYS] - sequence->length[IG_REF_QUERIES];
  }
  if (args->mask == IG_MASK_WINDOW) {
    head.left = args->window_left;
    head.right = args->window_right;
  }
  return head;
}

void ig_ref_load_key(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                     int64_t kv_head, int64_t j, ig_ref_key *key) {
  const ig_ref_index at = ig_ref_row_at(sequence, IG_REF_KEYS, kv_head, j);
  ig_ref_load(&problem->args.k, at, problem->dim, key->k);
  ig_ref_load(&problem->args.v, at, problem->dim_v, key->v);
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return ig_ref_min(ig_ref_max(value, low), high);
}

int64_t ig_ref_next_key(const ig_ref_head *head, ig_ref_span queries, int64_t j) {
  const int64_t keys = head->sequence.length[IG_REF_KEYS];
  const int64_t pk = head->first_pk + j;
  if (head->right >= 0 && pk > head->first_pq + (queries.end - 1) + head->right) return keys;
  if (head->left < 0 || pk < head->problem->args.sink_tokens) return j;
  return clamp(head->first_pq + queries.begin - head->left - head->first_pk, j, keys);
}

ig_ref_span ig_ref_queries_of(const ig_ref_head *head, ig_ref_span keys) {
  const int64_t count = head->sequence.length[IG_REF_QUERIES];
  const int64_t lead = head->first_pk - head->first_pq;
  ig_ref_span queries = {0, count};
  if (head->right >= 0) queries.begin = clamp(lead + keys.begin - head->right, 0, count);
  if (head->left >= 0 && head->first_pk + keys.begin >= head->problem->args.sink_tokens) {
    queries.end = clamp(lead + keys.end + head->left, 0, count);
  }
  return queries;
}
