/* LSE = log(exp(sink) + sum of exp(s))      O = sum of exp(s - LSE) * keep / (1 - dropout) * v
 * Both sums run over the visible keys in ascending order, or with key_ids by ascending slot. */
#include "core/base/backend.h"
#include "reference/scores.h"
#include "reference/slots.h"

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

static void finish(const ig_ref_call *call, const ig_ref_head *head, int64_t i, query_sums *sums) {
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
  if (call->row_terms != NULL) ig_ref_terms_at(call, at)->lse = lse;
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
  ig_ref_key_walk walk;
  for (int64_t first = queries.begin; first < queries.end; first = walk.queries.end) {
    ig_ref_start_keys(&head, first, queries.end, &walk);
    while (ig_ref_walk_keys(&head, &walk)) {
      for (int64_t i = first; i < walk.queries.end; i++) {
        add_key(&head, i, &tile[i - queries.begin], walk.j, &walk.key);
      }
    }
  }
  for (int64_t i = queries.begin; i < queries.end; i++)
    finish(call, &head, i, &tile[i - queries.begin]);
}

static void clear_row(const ig_ref_call *call, ig_ref_index row) {
  const ig_attention *args = &call->problem->args;
  ig_ref_fill(&args->o, row, call->problem->dim_v, 0);
  ig_ref_lse_store(&args->lse, &args->lse_low, ig_ref_lse_at(row), (ig_ref_lse){-INFINITY, 0});
  ig_ref_fill(&args->max_logit, ig_ref_lse_at(row), 1, -INFINITY);
}

/* ---- key_weights = exp(s - LSE), summed over a group's ascending heads ---- */

static double slot_weight(const ig_ref_call *call, const ig_ref_head *first_head, int64_t i,
                          int64_t slot) {
  const ig_attention_problem *problem = call->problem;
  const ig_ref_sequence *sequence = &first_head->sequence;
  const int64_t j =
      ig_ref_key_in_slot(problem, sequence, &first_head->band, first_head->kv_index, i, slot);
  if (j == IG_REF_NO_KEY) return 0;
  ig_ref_key key;
  ig_ref_load_key(problem, sequence, first_head->kv_index, j, &key);
  double sum = 0;
  for (int64_t member = 0; member < problem->heads_q / problem->heads_k; member++) {
    const ig_ref_index at = ig_ref_row_at(sequence, IG_REF_QUERIES, first_head->index + member, i);
    double q[IG_MAX_DIM];
    ig_ref_load(&problem->args.q, at, problem->dim, q);
    /* Nothing that goes with key_ids makes a score depend on its head. */
    const double s = ig_ref_score_of(first_head, i, q, j, key.k).value;
    if (s != -INFINITY) sum += ig_ref_weight(s, ig_ref_terms_at(call, at)->lse);
  }
  return sum;
}

static void weigh_slots(const ig_ref_call *call, const ig_ref_sequence *sequence,
                        int64_t head_index, ig_ref_span queries) {
  const ig_tensor *weights = &call->problem->args.key_weights;
  if (head_index % (call->problem->heads_q / call->problem->heads_k) != 0) return;
  const ig_ref_head head = ig_ref_head_of(call, sequence, head_index);
  for (int64_t i = queries.begin; i < queries.end; i++) {
    ig_ref_index at = ig_ref_row_at(sequence, IG_REF_QUERIES, head.kv_index, i);
    for (; at.axis[3] < weights->shape[3]; at.axis[3]++) {
      const double weight = slot_weight(call, &head, i, at.axis[3]);
      ig_ref_store(weights, at, 1, &weight);
    }
  }
}

static void skip_row(const ig_ref_call *call, ig_ref_index row) {
  (void)call;
  (void)row;
}

static void write_key_weights(const ig_ref_call *call) {
  const ig_tensor *weights = &call->problem->args.key_weights;
  const int64_t *shape = weights->shape;
  for (int64_t row = 0; shape[3] > 0 && row < shape[0] * shape[1] * shape[2]; row++) {
    ig_ref_fill(weights,
                IG_AT(row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]),
                shape[3], 0);
  }
  ig_ref_walk(call, IG_REF_QUERIES, weigh_slots, skip_row);
}

ig_status ig_reference_forward(const ig_context *context, const ig_attention_problem *problem,
                               size_t *query) {
  const bool weighs = ig_present(&problem->args.key_weights);
  ig_workspace layout = {0};
  if (weighs) ig_ref_reserve_terms(problem, &layout);
  char *workspace = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &workspace));
  if (query != NULL) return IG_OK;

  ig_ref_announce();
  ig_ref_call call = ig_ref_call_begin(context, problem);
  call.row_terms = (ig_ref_row_terms *)workspace;
  ig_ref_walk(&call, IG_REF_QUERIES, attend, clear_row);
  if (weighs) write_key_weights(&call);
  return IG_OK;
}
