/* D  = dO.O - d_lse      P = exp(s - LSE)      dS = P * (keep / (1 - dropout) * dO.v - D)
 * dX = dS * ds/d(q.k)    dQ = dX K    dK = dX^T Q    dV = (P * keep / (1 - dropout))^T dO
 * Each output has its own pass, which sums over sequences, heads and rows in ascending order. */
#include "core/base/backend.h"
#include "core/base/workspace.h"
#include "reference/pages.h"
#include "reference/scores.h"
#include "reference/slots.h"

typedef struct {
  double q[IG_MAX_DIM], d_o[IG_MAX_DIM_V];
  ig_ref_row_terms terms;
} query_row;

/* What one query and one key contribute. */
typedef struct {
  bool counts;
  double weight; /* P * keep / (1 - dropout) */
  double d_s, d_x;
} pair;

static void load_query(const ig_ref_call *call, const ig_ref_head *head, int64_t i,
                       query_row *query) {
  const ig_attention_problem *problem = call->problem;
  const ig_ref_index at = ig_ref_row_at(&head->sequence, IG_REF_QUERIES, head->index, i);
  ig_ref_load(&problem->args.q, at, problem->dim, query->q);
  ig_ref_load(&problem->grads.d_o, at, problem->dim_v, query->d_o);
  query->terms = *ig_ref_terms_at(call, at);
}

static inline pair pair_of(const ig_ref_head *head, int64_t i, const query_row *query, int64_t j,
                           const ig_ref_key *key) {
  if (query->terms.lse.high == -INFINITY) return (pair){0};
  const ig_ref_score s = ig_ref_score_of(head, i, query->q, j, key->k);
  if (s.value == -INFINITY) return (pair){0};
  const double p = ig_ref_weight(s.value, query->terms.lse);
  const double kept = ig_ref_dropout_factor(head, i, j);
  const double d_p = kept * ig_ref_dot(query->d_o, key->v, head->problem->dim_v);
  const double d_s = p * (d_p - query->terms.delta);
  return (pair){true, p * kept, d_s, d_s * s.derivative};
}

static void emit(const ig_ref_call *call, const ig_tensor *gradient, ig_ref_index at, int64_t count,
                 const double *values) {
  (call->problem->grads.accumulate ? ig_ref_add : ig_ref_store)(gradient, at, count, values);
}

/* For elements outside every sequence. */
static void emit_nothing(const ig_ref_call *call, const ig_tensor *gradient, ig_ref_index at,
                         int64_t count) {
  if (!call->problem->grads.accumulate) ig_ref_fill(gradient, at, count, 0);
}

/* ---- D and dQ ---- */

/* The LSE of the keys and the sink that this call shows to a query. */
static ig_ref_lse own_lse(const ig_ref_head *head, int64_t i, ig_ref_index at) {
  const ig_attention_problem *problem = head->problem;
  double q[IG_MAX_DIM];
  ig_ref_load(&problem->args.q, at, problem->dim, q);
  ig_ref_lse lse = {ig_ref_get(&problem->args.sink, IG_AT(head->index), -INFINITY), 0};
  ig_ref_key_walk walk;
  ig_ref_start_keys(head, i, i + 1, &walk);
  while (ig_ref_walk_keys(head, &walk)) {
    const double s = ig_ref_score_of(head, i, q, walk.j, walk.key.k).value;
    lse = ig_ref_lse_join(lse, (ig_ref_lse){s, 0});
  }
  return lse;
}

/* A large LSE without its low part is computed again, unless it proves to be that of more keys. */
static ig_ref_lse lse_of(const ig_ref_call *call, const ig_ref_head *head, int64_t i,
                         ig_ref_index at) {
  const ig_attention *args = &call->problem->args;
  const ig_ref_lse given = ig_ref_lse_load(&args->lse, &args->lse_low, ig_ref_lse_at(at));
  if (!isfinite(given.high) || fabs(given.high) < IG_LARGE_LSE) return (ig_ref_lse){given.high, 0};
  if (ig_present(&args->lse_low)) return given;
  const ig_ref_lse own = own_lse(head, i, at);
  if (ig_ref_lse_explains(args->lse.dtype, given, own)) return own;
  if (ig_ref_lse_blurs(args->lse.dtype, given.high, own.high + own.low)) {
    ig_ref_fault(call->context, IG_FAULT_LARGE_LSE);
  }
  return given;
}

static void set_terms(const ig_ref_call *call, const ig_ref_head *head, int64_t i) {
  const ig_attention_problem *problem = call->problem;
  const ig_ref_index at = ig_ref_row_at(&head->sequence, IG_REF_QUERIES, head->index, i);
  double o[IG_MAX_DIM_V];
  double d_o[IG_MAX_DIM_V];
  ig_ref_load(&problem->args.o, at, problem->dim_v, o);
  ig_ref_load(&problem->grads.d_o, at, problem->dim_v, d_o);
  const double d_lse = ig_ref_get(&problem->grads.d_lse, ig_ref_lse_at(at), 0);
  *ig_ref_terms_at(call, at) =
      (ig_ref_row_terms){lse_of(call, head, i, at), ig_ref_dot(d_o, o, problem->dim_v) - d_lse};
}

static void query_gradients(const ig_ref_call *call, const ig_ref_sequence *sequence,
                            int64_t head_index, ig_ref_span queries) {
  const int64_t dim = call->problem->dim;
  const int64_t count = queries.end - queries.begin;
  const ig_ref_head head = ig_ref_head_of(call, sequence, head_index);
  query_row tile[IG_REF_TILE];
  double dq[IG_REF_TILE][IG_MAX_DIM];
  for (int64_t t = 0; t < count; t++) {
    set_terms(call, &head, queries.begin + t);
    load_query(call, &head, queries.begin + t, &tile[t]);
    ig_ref_clear(dq[t], dim);
  }
  ig_ref_key_walk walk;
  for (int64_t t = 0; t < count; t = walk.queries.end - queries.begin) {
    const int64_t first = queries.begin + t;
    ig_ref_start_keys(&head, first, queries.end, &walk);
    while (ig_ref_walk_keys(&head, &walk)) {
      for (int64_t i = first; i < walk.queries.end; i++) {
        const pair term = pair_of(&head, i, &tile[i - queries.begin], walk.j, &walk.key);
        if (term.counts) ig_ref_add_scaled(dq[i - queries.begin], term.d_x, walk.key.k, dim);
      }
    }
  }
  for (int64_t t = 0; t < count; t++) {
    const ig_ref_index at = ig_ref_row_at(sequence, IG_REF_QUERIES, head_index, queries.begin + t);
    emit(call, &call->problem->grads.dq, at, dim, dq[t]);
  }
}

static void unused_query(const ig_ref_call *call, ig_ref_index row) {
  *ig_ref_terms_at(call, row) = (ig_ref_row_terms){{-INFINITY, 0}, 0};
  emit_nothing(call, &call->problem->grads.dq, row, call->problem->dim);
}

/* ---- dK and dV ---- */

/* Leaves out the keys that no query sees, which pair_of never reads. */
static void load_seen_keys(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                           int64_t kv_head, ig_ref_span keys, ig_ref_key *tile) {
  const ig_ref_band band = ig_ref_band_of(&problem->args, sequence);
  for (int64_t j = keys.begin; j < keys.end; j++) {
    const ig_ref_span seeing = ig_ref_queries_of(&band, (ig_ref_span){j, j + 1});
    if (seeing.begin >= seeing.end) continue;
    ig_ref_load_key(problem, sequence, kv_head, j, &tile[j - keys.begin]);
  }
}

static void clear_keys(const ig_attention_problem *problem, ig_ref_key *sums, int64_t count) {
  for (int64_t t = 0; t < count; t++) {
    ig_ref_clear(sums[t].k, problem->dim);
    ig_ref_clear(sums[t].v, problem->dim_v);
  }
}

static void add_pair(const ig_ref_head *head, int64_t i, const query_row *query, int64_t j,
                     const ig_ref_key *key, ig_ref_key *sum) {
  const pair term = pair_of(head, i, query, j, key);
  if (!term.counts) return;
  ig_ref_add_scaled(sum->k, term.d_x, query->q, head->problem->dim);
  ig_ref_add_scaled(sum->v, term.weight, query->d_o, head->problem->dim_v);
}

static void add_namings(const ig_ref_call *call, const ig_ref_head *head, int64_t j,
                        const ig_ref_key *key, ig_ref_key *sum) {
  for (ig_ref_naming naming = ig_ref_first_naming(call, &head->sequence, head->kv_index, j);
       naming.entry >= 0; naming = ig_ref_next_naming(call, &head->sequence, naming)) {
    query_row query;
    load_query(call, head, naming.query, &query);
    add_pair(head, naming.query, &query, j, key, sum);
  }
}

/* One sequence's dK and dV for up to a tile of its keys. */
static void sum_over_queries(const ig_ref_call *call, const ig_ref_sequence *sequence,
                             int64_t kv_head, ig_ref_span keys, ig_ref_key *sums) {
  const ig_attention_problem *problem = call->problem;
  const int64_t group = problem->heads_q / problem->heads_k;
  const int64_t count = keys.end - keys.begin;
  ig_ref_key tile[IG_REF_TILE];
  load_seen_keys(problem, sequence, kv_head, keys, tile);
  clear_keys(problem, sums, count);
  for (int64_t member = 0; member < group && sequence->length[IG_REF_QUERIES] > 0; member++) {
    const ig_ref_head head = ig_ref_head_of(call, sequence, kv_head * group + member);
    if (ig_has_key_ids(problem)) {
      for (int64_t t = 0; t < count; t++)
        add_namings(call, &head, keys.begin + t, &tile[t], &sums[t]);
      continue;
    }
    const ig_ref_span queries = ig_ref_queries_of(&head.band, keys);
    for (int64_t i = queries.begin; i < queries.end; i++) {
      query_row query;
      load_query(call, &head, i, &query);
      for (int64_t t = 0; t < count; t++)
        add_pair(&head, i, &query, keys.begin + t, &tile[t], &sums[t]);
    }
  }
}

static void emit_key(const ig_ref_call *call, ig_ref_index row, ig_ref_key *sum) {
  const ig_attention_problem *problem = call->problem;
  if (problem->sums_dv) {
    ig_ref_add_scaled(sum->k, 1, sum->v, problem->dim_v);
  } else {
    emit(call, &problem->grads.dv, row, problem->dim_v, sum->v);
  }
  emit(call, &problem->grads.dk, row, problem->dim, sum->k);
}

static void key_gradients(const ig_ref_call *call, const ig_ref_sequence *sequence, int64_t kv_head,
                          ig_ref_span keys) {
  ig_ref_key sums[IG_REF_TILE];
  sum_over_queries(call, sequence, kv_head, keys, sums);
  for (int64_t j = keys.begin; j < keys.end; j++) {
    emit_key(call, ig_ref_row_at(sequence, IG_REF_KEYS, kv_head, j), &sums[j - keys.begin]);
  }
}

static void unused_key(const ig_ref_call *call, ig_ref_index row) {
  emit_nothing(call, &call->problem->grads.dk, row, call->problem->dim);
  emit_nothing(call, &call->problem->grads.dv, row, call->problem->dim_v);
}

/* ---- dK and dV of a paged cache: the sum over a page's users, by sequence and then slot ---- */

/* Up to a tile of one page's rows, from `at` on. */
static void page_gradient_tile(const ig_ref_call *call, ig_ref_page_users users, ig_ref_index at) {
  const ig_attention_problem *problem = call->problem;
  const int64_t width = problem->args.page_table.shape[1];
  const int64_t first_row = at.axis[IG_AXIS_ROW];
  const int64_t count = ig_ref_min(IG_REF_TILE, problem->args.k.shape[IG_AXIS_ROW] - first_row);
  ig_ref_key totals[IG_REF_TILE];
  bool used[IG_REF_TILE] = {false};
  clear_keys(problem, totals, count);
  for (int64_t entry = users.first[at.axis[IG_AXIS_BATCH]]; entry != IG_REF_NO_ENTRY;
       entry = users.next[entry]) {
    const ig_ref_sequence sequence = ig_ref_rows_of(call, entry / width);
    const int64_t first = ig_ref_first_key_in(problem, &sequence, entry % width) + first_row;
    const ig_ref_span keys = {ig_ref_max(first, 0),
                              ig_ref_min(first + count, sequence.length[IG_REF_KEYS])};
    if (keys.begin >= keys.end) continue;
    ig_ref_key sums[IG_REF_TILE];
    sum_over_queries(call, &sequence, at.axis[IG_AXIS_HEAD], keys, sums);
    for (int64_t j = keys.begin; j < keys.end; j++) {
      ig_ref_add_scaled(totals[j - first].k, 1, sums[j - keys.begin].k, problem->dim);
      ig_ref_add_scaled(totals[j - first].v, 1, sums[j - keys.begin].v, problem->dim_v);
      used[j - first] = true;
    }
  }
  for (int64_t t = 0; t < count; t++, at.axis[IG_AXIS_ROW]++) {
    if (used[t]) {
      emit_key(call, at, &totals[t]);
    } else {
      unused_key(call, at);
    }
  }
}

static void page_gradients(const ig_ref_call *call, ig_ref_page_users users) {
  const int64_t *shape = call->problem->args.k.shape;
  const int64_t heads = shape[IG_AXIS_HEAD];
  const int64_t tiles = (shape[IG_AXIS_ROW] + IG_REF_TILE - 1) / IG_REF_TILE;
  const int64_t jobs = shape[IG_AXIS_BATCH] * heads * tiles;
  ig_ref_list_page_users(call, users);
#pragma omp parallel for schedule(dynamic) if (call->threaded)
  for (int64_t job = 0; job < jobs; job++) {
    page_gradient_tile(
        call, users, IG_AT(job / tiles / heads, job % tiles * IG_REF_TILE, job / tiles % heads, 0));
  }
}

/* ---- d_sink = -sum over rows of exp(sink - LSE) * D ---- */

static void sink_gradient(const ig_ref_call *call) {
  const ig_attention_problem *problem = call->problem;
  const int64_t rows = problem->args.q.shape[IG_AXIS_BATCH] * problem->args.q.shape[IG_AXIS_ROW];
  for (int64_t head = 0; head < problem->heads_q; head++) {
    const double sink = ig_ref_get(&problem->args.sink, IG_AT(head), -INFINITY);
    double sum = 0;
    for (int64_t row = 0; row < rows; row++) {
      const ig_ref_row_terms terms = call->row_terms[head * rows + row];
      if (terms.lse.high != -INFINITY) sum -= ig_ref_weight(sink, terms.lse) * terms.delta;
    }
    emit(call, &problem->grads.d_sink, IG_AT(head), 1, &sum);
  }
}

/* ---- d_bias = dS, summed over the axes that it broadcasts ---- */

/* The indices below `count` that share element `at` of an axis. */
static ig_ref_span sharers(const ig_tensor *tensor, ig_ref_index at, int axis, int64_t count) {
  if (tensor->shape[axis] == 1) return (ig_ref_span){0, count};
  return (ig_ref_span){at.axis[axis], ig_ref_min(at.axis[axis] + 1, count)};
}

static void add_d_s(const ig_ref_call *call, const ig_ref_head *head, ig_ref_span rows,
                    ig_ref_span keys, double *sums) {
  const ig_ref_span seeing = ig_ref_queries_of(&head->band, keys);
  const ig_ref_span queries = {ig_ref_max(rows.begin, seeing.begin),
                               ig_ref_min(rows.end, seeing.end)};
  if (queries.begin >= queries.end) return;
  ig_ref_key tile[IG_REF_TILE];
  load_seen_keys(call->problem, &head->sequence, head->kv_index, keys, tile);
  for (int64_t i = queries.begin; i < queries.end; i++) {
    query_row query;
    load_query(call, head, i, &query);
    for (int64_t j = keys.begin; j < keys.end; j++) {
      sums[j - keys.begin] += pair_of(head, i, &query, j, &tile[j - keys.begin]).d_s;
    }
  }
}

/* Up to a tile of keys, from `at` on. */
static void bias_gradient_tile(const ig_ref_call *call, ig_ref_index at) {
  const ig_tensor *d_bias = &call->problem->grads.d_bias;
  const int64_t first = at.axis[3];
  const int64_t end = ig_ref_min(first + IG_REF_TILE, d_bias->shape[3]);
  const ig_ref_span sequences = sharers(d_bias, at, 0, call->sequences);
  const ig_ref_span heads = sharers(d_bias, at, 1, call->problem->heads_q);
  double sums[IG_REF_TILE] = {0};
  int64_t used_end = first;
  for (int64_t s = sequences.begin; s < sequences.end; s++) {
    const ig_ref_sequence sequence = ig_ref_sequence_at(call, s);
    const ig_ref_span rows = sharers(d_bias, at, 2, sequence.length[IG_REF_QUERIES]);
    const ig_ref_span keys = {first, ig_ref_min(end, sequence.length[IG_REF_KEYS])};
    if (rows.begin >= rows.end || keys.begin >= keys.end) continue;
    used_end = ig_ref_max(used_end, keys.end);
    for (int64_t h = heads.begin; h < heads.end; h++) {
      const ig_ref_head head = ig_ref_head_of(call, &sequence, h);
      add_d_s(call, &head, rows, keys, sums);
    }
  }
  emit(call, d_bias, at, used_end - first, sums);
  at.axis[3] = used_end;
  emit_nothing(call, d_bias, at, end - used_end);
}

static void bias_gradient(const ig_ref_call *call) {
  const int64_t *shape = call->problem->grads.d_bias.shape;
  const int64_t tiles = (shape[3] + IG_REF_TILE - 1) / IG_REF_TILE;
  const int64_t jobs = tiles * shape[2] * shape[1] * shape[0];
#pragma omp parallel for schedule(dynamic) if (call->threaded)
  for (int64_t job = 0; job < jobs; job++) {
    const int64_t row = job / tiles;
    bias_gradient_tile(call, IG_AT(row / shape[2] / shape[1], row / shape[2] % shape[1],
                                   row % shape[2], job % tiles * IG_REF_TILE));
  }
}

ig_status ig_reference_backward(const ig_context *context, const ig_attention_problem *problem,
                                size_t *query) {
  ig_workspace layout = {0};
  ig_ref_reserve_terms(problem, &layout);
  const size_t slot_lists = ig_ref_reserve_slot_lists(problem, &layout);
  const int64_t *table = problem->args.page_table.shape;
  const int64_t pages = problem->paged ? problem->args.k.shape[IG_AXIS_BATCH] : 0;
  const size_t first_users = ig_workspace_add(&layout, (uint64_t)pages, sizeof(int64_t));
  const size_t next_users =
      ig_workspace_add(&layout, (uint64_t)table[0] * (uint64_t)table[1], sizeof(int64_t));
  char *workspace = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &workspace));
  if (query != NULL) return IG_OK;

  ig_ref_announce();
  ig_ref_call call = ig_ref_call_begin(context, problem);
  call.row_terms = (ig_ref_row_terms *)workspace;
  if (ig_has_key_ids(problem) && layout.bytes > 0) ig_ref_list_slots(&call, workspace + slot_lists);
  ig_ref_walk(&call, IG_REF_QUERIES, query_gradients, unused_query);
  if (pages > 0) {
    page_gradients(&call, (ig_ref_page_users){(int64_t *)(workspace + first_users),
                                              (int64_t *)(workspace + next_users)});
  } else if (!problem->paged) {
    ig_ref_walk(&call, IG_REF_KEYS, key_gradients, unused_key);
  }
  if (ig_present(&problem->grads.d_sink)) sink_gradient(&call);
  if (ig_present(&problem->grads.d_bias)) bias_gradient(&call);
  return IG_OK;
}
