/* LSE = log(exp(sink) + sum of exp(s))      O = sum of exp(s - LSE) * keep / (1 - dropout) * v
 * Both sums run over the visible keys in ascending order. */
#include "core/base/backend.h"
#include "reference/scores.h"

/* A query and its sums so far, whose terms are exp(s - largest) so that they cannot overflow. */
typedef struct {
  double q[IG_MAX_DIM], weighted[IG_MAX_DIM_V];
  double total, largest;
} query_sums;

static void add_key(const ig_ref_head *head, int64_t i, query_sums *sums, int64_t j,
                    const ig_ref_key *key) {
  const int64_t dim_v = head->problem->dim_v;
  const double s = ig_ref_score_of(head, i, sums->q, j, key->k).value;
  if (s == -INFINITY) return;
  if (s > sums->largest) {
    const double shrink = exp(sums->largest - s);
    sums->total *= shrink;
    ig_ref_scale(sums->weighted, shrink, dim_v);
    sums->largest = s;
  }
  const double term = exp(s - sums->largest);
  sums->total += term;
  ig_ref_add_scaled(sums->weighted, term * ig_ref_dropout_factor(head, i, j), key->v, dim_v);
}

static void finish(const ig_ref_head *head, int64_t i, query_sums *sums) {
  const ig_attention *args = &head->problem->args;
  const int64_t dim_v = head->problem->dim_v;
  const double sink = ig_ref_get(&args->sink, IG_AT(head->index), -INFINITY);
  ig_ref_lse lse = {sink, 0};
  if (sums->total != 0) {
    const double top = fmax(sums->largest, sink);
    const double shrink = exp(sums->largest - top);
    const double total = exp(sink - top) + sums->total * shrink;
    lse = (ig_ref_lse){top, log(total)};
    for (int64_t d = 0; d < dim_v; d++) sums->weighted[d] = sums->weighted[d] * shrink / total;
  }
  const ig_ref_index at = ig_ref_row_at(&head->sequence, IG_REF_QUERIES, head->index, i);
  ig_ref_store(&args->o, at, dim_v, sums->weighted);
  ig_ref_lse_store(&args->lse, &args->lse_low, ig_ref_lse_at(at), lse);
  ig_ref_store(&args->max_logit, ig_ref_lse_at(at), 1, &sums->largest);
}

static void attend(const ig_ref_call *call, const ig_ref_sequence *sequence, int64_t head_index,
                   ig_ref_span queries) {
  const ig_attention_problem *problem = call->problem;
  const ig_ref_head head = ig_ref_head_of(call, sequence, head_index);
  query_sums tile[IG_REF_TILE];
  for (int64_t i = queries.begin; i < queries.end; i++) {
    query_sums *sums = &tile[i - queries.begin];
    const ig_ref_index at = ig_ref_row_at(sequence, IG_REF_QUERIES, head_index, i);
    ig_ref_load(&problem->args.q, at, problem->dim, sums->q);
    ig_ref_clear(sums->weighted, problem->dim_v);
    sums->total = 0;
    sums->largest = -INFINITY;
  }
  for (int64_t j = ig_ref_next_key(&head.band, queries, 0); j < sequence->length[IG_REF_KEYS];
       j = ig_ref_next_key(&head.band, queries, j + 1)) {
    ig_ref_key key;
    ig_ref_load_key(call->problem, sequence, head.kv_index, j, &key);
    for (int64_t i = queries.begin; i < queries.end; i++) {
      add_key(&head, i, &tile[i - queries.begin], j, &key);
    }
  }
  for (int64_t i = queries.begin; i < queries.end; i++) finish(&head, i, &tile[i - queries.begin]);
}

static void clear_row(const ig_ref_call *call, ig_ref_index row) {
  const ig_attention *args = &call->problem->args;
  ig_ref_fill(&args->o, row, call->problem->dim_v, 0);
  ig_ref_lse_store(&args->lse, &args->lse_low, ig_ref_lse_at(row), (ig_ref_lse){-INFINITY, 0});
  ig_ref_fill(&args->max_logit, ig_ref_lse_at(row), 1, -INFINITY);
}

ig_status ig_reference_forward(const ig_context *context, const ig_attention_problem *problem,
                               size_t *query) {
  if (query != NULL) {
    *query = 0;
    return IG_OK;
  }
  ig_ref_announce();
  const ig_ref_call call = ig_ref_call_begin(context, problem);
  ig_ref_walk(&call, IG_REF_QUERIES, attend, clear_row);
  return IG_OK;
}
