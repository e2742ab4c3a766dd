#include "fuzz/harness/attention_exact.h"

#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention_pattern.h"
#include "support/element.h"
#include "support/vectors.h"

enum { PARALLEL_FROM = 1 << 16 };

static void require(ig_status status) {
  if (status != IG_OK) igh_die("the reference refused", ig_last_error());
}

static ig_tensor row_major(ig_tensor view, void *data, ig_dtype dtype) {
  view.data = data;
  view.dtype = dtype;
  int64_t step = 1;
  for (int axis = view.ndim - 1; axis >= 0; axis--) {
    view.strides[axis] = step;
    step *= view.shape[axis];
  }
  return view;
}

static double *widen(const igh_tensor *tensor) {
  double *values = igh_malloc(tensor->count, sizeof *values);
#pragma omp parallel for if (tensor->count > PARALLEL_FROM)
  for (int64_t first = 0; first < tensor->count; first += PARALLEL_FROM) {
    const int64_t left = tensor->count - first;
    igh_load_many(tensor->view.dtype, tensor->host, first,
                  left < PARALLEL_FROM ? left : PARALLEL_FROM, values + first);
  }
  return values;
}

double *igh_first_values(const igh_attention *run, igh_operand operand) {
  if (operand < IGH_FIRST_GRADIENT || !run->c.accumulate) {
    return igh_calloc(run->tensors[operand].count, sizeof(double));
  }
  igh_tensor before = igh_tensor_new(IG_CPU, run->tensors[operand].view, NULL);
  igh_attention_fill(run, operand, &before);
  double *values = widen(&before);
  igh_tensor_free(&before);
  return values;
}

static void run_reference(igh_exact *exact, igh_pass pass, const ig_attention *attention,
                          const ig_attention_grads *grads) {
  ig_context context = {.size = sizeof context, .backend = IG_CPU};
  size_t *bytes = &context.workspace_bytes;
  require(pass == IGH_FORWARD ? ig_attention_forward_workspace(&context, attention, bytes)
                              : ig_attention_backward_workspace(&context, attention, grads, bytes));
  context.workspace = igh_calloc((int64_t)*bytes, 1);
  require(pass == IGH_FORWARD ? ig_attention_forward(&context, attention)
                              : ig_attention_backward(&context, attention, grads));
  if (attention->dropout > 0) {
    const igh_attention_case *c = &exact->run->c;
    exact->keep = igh_calloc(c->sequences * c->heads_q * exact->max_queries * exact->max_keys, 1);
    ig_tensor keep = ig_tensor4(exact->keep, IG_U8, c->sequences, c->heads_q, exact->max_queries,
                                exact->max_keys);
    require(ig_attention_dropout_mask(&context, attention, &keep));
  }
  free(context.workspace);
}

/* Describes the run's tensors up to the pass's outputs in f64, for the reference. */
static igh_exact widened(const igh_attention *run, igh_pass pass, ig_attention *attention,
                         ig_attention_grads *grads) {
  const igh_attention_case *c = &run->c;
  igh_exact exact = {.run = run,
                     .scale = c->options.scale != 0 ? c->options.scale : 1 / sqrt((double)c->dim),
                     .dim = c->dim,
                     .dim_v = igh_axis_extent(c, IGH_AXIS_DIM_V),
                     .group = c->heads_k ? c->heads_q / c->heads_k : 1,
                     .max_queries = igh_axis_extent(c, IGH_AXIS_QUERY),
                     .max_keys = igh_axis_extent(c, IGH_AXIS_KEY)};
  *attention = run->attention;
  *grads = run->grads;
  for (int operand = 0; operand < igh_outputs_end(pass); operand++) {
    const igh_tensor *tensor = &run->tensors[operand];
    if (!tensor->storage || operand == IGH_LSE_LOW) continue;
    ig_tensor *field = igh_operand_field(attention, grads, operand);
    if (igh_epsilon(tensor->view.dtype) > 0) {
      bool is_input = operand < igh_first_output(pass);
      exact.values[operand] = is_input ? widen(tensor) : igh_first_values(run, operand);
      *field = row_major(tensor->view, exact.values[operand], IG_F64);
    } else {
      *field = row_major(tensor->view, tensor->host, tensor->view.dtype);
    }
  }
  if (c->sums_dv) {
    attention->v = igh_value_columns(c, attention->k);
    grads->dv = igh_value_columns(c, grads->dk);
  }
  const igh_tensor *lse = &run->tensors[IGH_LSE];
  exact.values[IGH_LSE_LOW] = igh_calloc(lse->count, sizeof(double));
  if (lse->storage) attention->lse_low = row_major(lse->view, exact.values[IGH_LSE_LOW], IG_F64);
  return exact;
}

static igh_exact exact_forward(const igh_attention *run) {
  ig_attention attention;
  ig_attention_grads grads;
  igh_exact exact = widened(run, IGH_FORWARD, &attention, &grads);
  run_reference(&exact, IGH_FORWARD, &attention, &grads);
  return exact;
}

static void use_exact_large_lses(igh_exact *exact) {
  igh_exact forward = {0};
  for (int64_t i = 0; i < exact->run->tensors[IGH_LSE].count; i++) {
    if (!igh_is_large(exact->values[IGH_LSE][i])) continue;
    if (!forward.run) forward = exact_forward(exact->run);
    exact->values[IGH_LSE][i] = forward.values[IGH_LSE][i];
    exact->values[IGH_LSE_LOW][i] = forward.values[IGH_LSE_LOW][i];
  }
  igh_exact_free(&forward);
}

igh_exact igh_exact_new(const igh_attention *run, igh_pass pass) {
  if (pass == IGH_FORWARD) return exact_forward(run);
  ig_attention attention;
  ig_attention_grads grads;
  igh_exact exact = widened(run, pass, &attention, &grads);
  use_exact_large_lses(&exact);
  run_reference(&exact, pass, &attention, &grads);
  return exact;
}

void igh_exact_free(igh_exact *exact) {
  for (int operand = 0; operand < IGH_OPERANDS; operand++) free(exact->values[operand]);
  free(exact->keep);
}

void igh_attention_use_reference_forward(igh_attention *run) {
  igh_exact exact = igh_exact_new(run, IGH_FORWARD);
  for (int operand = IGH_FIRST_OUTPUT; operand < IGH_FIRST_GRADIENT; operand++) {
    igh_tensor *tensor = &run->tensors[operand];
    for (int64_t i = 0; i < tensor->count; i++) igh_tensor_set(tensor, i, exact.values[operand][i]);
    igh_tensor_upload(tensor);
  }
  igh_exact_free(&exact);
}

igh_query igh_query_at(const igh_attention *run, int64_t sequence, int64_t head, int64_t i) {
  const igh_attention_case *c = &run->c;
  int64_t token = run->queries.spans[sequence].first + i;
  return (igh_query){
      .sequence = sequence,
      .head = head,
      .i = i,
      .row = token * c->heads_q + head,
      .statistic = (token / c->seq_q * c->heads_q + head) * c->seq_q + token % c->seq_q};
}

igh_query igh_query_of_row(const igh_attention *run, int64_t row) {
  int64_t token = row / run->c.heads_q;
  int64_t sequence = run->queries.owners[token];
  if (sequence < 0) return (igh_query){.sequence = -1};
  return igh_query_at(run, sequence, row % run->c.heads_q,
                      token - run->queries.spans[sequence].first);
}

int64_t igh_key_row(const igh_exact *exact, igh_query query, int64_t j) {
  const igh_attention *run = exact->run;
  return igh_stored_key(run, query.sequence, j) * run->c.heads_k + query.head / exact->group;
}

int64_t igh_shared_index(const ig_tensor *view, igh_query query, int64_t row, int64_t column) {
  const int64_t position[4] = {query.sequence, query.head, row, column};
  int64_t index = 0;
  for (int axis = 0; axis < view->ndim && axis < 4; axis++) {
    if (view->shape[axis] != 1) index = index * view->shape[axis] + position[axis];
  }
  return index;
}

int64_t igh_bias_index(const igh_attention *run, igh_query query, int64_t j) {
  return igh_shared_index(&run->attention.bias, query, query.i, j);
}

IGH_WIDEST_VECTORS igh_dot igh_dot_of(const double *a, const double *b, int64_t count) {
  igh_four values = {0};
  igh_four sizes = {0};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const igh_four low = IGH_FOUR_AT(a + i) * IGH_FOUR_AT(b + i);
    const igh_four high = IGH_FOUR_AT(a + i + 4) * IGH_FOUR_AT(b + i + 4);
    values += low + high;
    sizes += IGH_FOUR_SIZES(low) + IGH_FOUR_SIZES(high);
  }
  double value = IGH_FOUR_SUM(values);
  double terms = IGH_FOUR_SUM(sizes);
  for (; i < count; i++) {
    value += a[i] * b[i];
    terms += fabs(a[i] * b[i]);
  }
  return (igh_dot){value, terms};
}

/* The key's position less the query's. */
static int64_t ahead_of(const igh_attention *run, igh_query query, int64_t j) {
  const ig_attention *a = &run->attention;
  int64_t ahead = a->k_start + j - a->q_start - query.i;
  if (a->align == IG_ALIGN_TOP_LEFT) return ahead;
  return ahead - (run->keys.spans[query.sequence].count - run->queries.spans[query.sequence].count);
}

bool igh_is_in_band(const igh_attention *run, igh_query query, int64_t j) {
  const ig_attention *a = &run->attention;
  const int64_t ahead = ahead_of(run, query, j);
  if (a->mask != IG_MASK_WINDOW) return a->mask != IG_MASK_CAUSAL || ahead <= 0;
  if (a->window_right >= 0 && ahead > a->window_right) return false;
  return a->window_left < 0 || -ahead <= a->window_left || a->k_start + j < a->sink_tokens;
}

bool igh_is_visible(const igh_attention *run, igh_query query, int64_t j) {
  const ig_attention *a = &run->attention;
  if (j == IGH_NO_KEY || !igh_is_in_band(run, query, j)) return false;
  if (a->key_ranges.ndim && !igh_bounds_hold(igh_key_bounds(run, query.sequence, query.head, j),
                                             a->key_ranges.shape[3], query.i)) {
    return false;
  }
  if (!a->block_mask.ndim) return true;
  int64_t block = igh_shared_index(&a->block_mask, query, query.i / a->block_q, j / a->block_k);
  return igh_tensor_get(&run->tensors[IGH_BLOCK_MASK], block) != 0;
}

bool igh_sees(const igh_attention *run, igh_query query, int64_t j) {
  if (!igh_is_visible(run, query, j)) return false;
  return !run->attention.bias.ndim ||
         igh_tensor_get(&run->tensors[IGH_BIAS], igh_bias_index(run, query, j)) != -INFINITY;
}

igh_score igh_exact_score(const igh_exact *exact, igh_query query, int64_t j) {
  const igh_attention *run = exact->run;
  const ig_attention *a = &run->attention;
  int64_t ahead = ahead_of(run, query, j);
  if (!igh_is_visible(run, query, j)) return (igh_score){.value = -INFINITY};

  igh_dot dot =
      igh_dot_of(exact->values[IGH_Q] + query.row * exact->dim,
                 exact->values[IGH_K] + igh_key_row(exact, query, j) * exact->dim, exact->dim);
  igh_score score = {
      .value = exact->scale * dot.value, .terms = fabs(exact->scale) * dot.terms, .kept = 1};
  if (a->softcap != 0) {
    score.tanh = tanh(score.value / a->softcap);
    score.value = a->softcap * score.tanh;
  }
  double bias = a->bias.ndim ? exact->values[IGH_BIAS][igh_bias_index(run, query, j)] : 0;
  double slope =
      a->alibi.ndim ? exact->values[IGH_ALIBI][igh_shared_index(&a->alibi, query, 0, 0)] : 0;
  score.value += bias - slope * fabs((double)ahead);
  score.added = fabs(bias) + fabs(slope * (double)ahead);
  if (exact->keep) {
    int64_t row = (query.sequence * run->c.heads_q + query.head) * exact->max_queries + query.i;
    score.kept = exact->keep[row * exact->max_keys + j] / (1 - a->dropout);
  }
  return score;
}

igh_mismatch igh_mismatch_of(const igh_attention *run, igh_operand operand) {
  igh_mismatch mismatch = {.name = igh_operand_name(operand), .view = run->tensors[operand].view};
  for (int axis = 0; axis < 4; axis++) {
    mismatch.axis_names[axis] = igh_axis_name(igh_operand_axis(operand, axis));
  }
  return mismatch;
}
