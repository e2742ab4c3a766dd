#include "tests/attention/fused.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention_exact.h"
#include "support/element.h"

enum { KEY_TILE = 32, PRODUCTS_A_STEP = 16, LAZY_EXPONENT = 8 };
static const float LOG2_E = 1.44269504F;

typedef struct {
  igh_exact exact;
  const igh_attention *run;
  igt_flaw flaw;
  double *sums[IGH_OPERANDS]; /* f32 values */
} kernel;

typedef struct {
  const double *first;
  int64_t stride;
} vector;

static float flush(float value) { return fabsf(value) < FLT_MIN ? 0 : value; }
static float approximate_exp2(float x) { return flush(exp2f(x) * (1 + FLT_EPSILON)); }

static double truncate_at(double value, double place) { return trunc(value / place) * place; }

static float tensor_core_step(float sum, vector a, vector b, int64_t first, int64_t end) {
  double largest = fabsf(sum);
  for (int64_t i = first; i < end; i++) {
    double size = fabs(a.first[i * a.stride] * b.first[i * b.stride]);
    if (size > largest) largest = size;
  }
  if (largest == 0) return 0;
  double place = ldexp(1, ilogb(largest) - 25);
  double total = truncate_at(sum, place);
  for (int64_t i = first; i < end; i++) {
    total += truncate_at(a.first[i * a.stride] * b.first[i * b.stride], place);
  }
  return total == 0 ? 0 : (float)truncate_at(total, ldexp(1, ilogb(total) - 23));
}

static float to_tf32(float value, bool nearest) {
  enum { LAST_PLACE = 1 << 13 };
  union {
    float value;
    uint32_t bits;
  } f32 = {value};
  f32.bits = (f32.bits + (nearest ? LAST_PLACE / 2 : 0)) / LAST_PLACE * LAST_PLACE;
  return f32.value;
}

/* The tensor core drops the last bits of a low part. */
static void split(vector from, int64_t first, int64_t count, double *high, double *low) {
  for (int64_t i = 0; i < count; i++) {
    float value = (float)from.first[(first + i) * from.stride];
    high[i] = to_tf32(value, true);
    low[i] = to_tf32(value - (float)high[i], false);
  }
}

/* A step of TF32 takes half the terms of another. */
static float tf32_part(vector a, vector b, int64_t first, int64_t end, bool with_low_parts) {
  enum { A_HIGH, A_LOW, B_HIGH, B_LOW, PARTS, HALF = PRODUCTS_A_STEP / 2 };
  static const int products[][2] = {{A_LOW, B_HIGH}, {A_HIGH, B_LOW}, {A_HIGH, B_HIGH}};
  double parts[PARTS][PRODUCTS_A_STEP] = {0};
  split(a, first, end - first, parts[A_HIGH], parts[A_LOW]);
  split(b, first, end - first, parts[B_HIGH], parts[B_LOW]);
  float sum = 0;
  for (int product = with_low_parts ? 0 : 2; product < 3; product++) {
    vector left = {parts[products[product][0]], 1};
    vector right = {parts[products[product][1]], 1};
    for (int i = 0; i < end - first; i += HALF)
      sum = tensor_core_step(sum, left, right, i, i + HALF);
  }
  return sum;
}

static float add_one_by_one(ig_dtype dtype, float sum, vector a, vector b, int64_t first,
                            int64_t end) {
  for (int64_t i = first; i < end; i++) {
    sum = fmaf((float)a.first[i * a.stride], (float)b.first[i * b.stride], sum);
    sum = flush((float)igh_round(dtype, sum));
  }
  return sum;
}

/* `coarse` is the flaw that gives this product TF32, and leaves the other kind right. */
static float add_products(const kernel *k, igt_flaw coarse, double start, vector a, vector b,
                          int64_t count) {
  ig_dtype dtype = k->run->c.dtype;
  bool is_tf32 = k->flaw == coarse || k->flaw == IGT_TF32_PRODUCTS || k->flaw == IGT_SPLIT_TF32;
  bool is_one_chain =
      k->flaw == IGT_NARROW_SUMS || (dtype == IG_F32 && !is_tf32 && coarse == IGT_TF32_DOTS);
  float sum = (float)start;
  for (int64_t i = 0; i < count; i += PRODUCTS_A_STEP) {
    int64_t end = i + PRODUCTS_A_STEP < count ? i + PRODUCTS_A_STEP : count;
    if (is_one_chain) {
      sum = add_one_by_one(dtype, sum, a, b, i, end);
    } else if (dtype != IG_F32) {
      sum = flush(tensor_core_step(sum, a, b, i, end));
    } else if (is_tf32) {
      sum = flush(sum + tf32_part(a, b, i, end, k->flaw == IGT_SPLIT_TF32));
    } else {
      sum = flush(sum + add_one_by_one(dtype, 0, a, b, i, end));
    }
  }
  return sum;
}

static float dot(const kernel *k, vector a, vector b, int64_t count) {
  return add_products(k, IGT_TF32_DOTS, 0, a, b, count);
}

static vector row_of(const kernel *k, igh_operand operand, int64_t row) {
  return (vector){k->exact.values[operand] + row * k->run->tensors[operand].view.shape[3], 1};
}

/* Adds to a row of sums the `count` weighted rows of an input that start at `first`. */
static void add_rows(const kernel *k, double *sums, vector weights, igh_operand input,
                     int64_t first, int64_t count) {
  const int64_t *shape = k->run->tensors[input].view.shape;
  for (int64_t x = 0; x < shape[3] && count; x++) {
    vector column = {row_of(k, input, first).first + x, shape[2] * shape[3]};
    sums[x] = add_products(k, IGT_TF32_WEIGHTED, sums[x], weights, column, count);
  }
}

typedef struct {
  float log2, slope, kept;
  float copies; /* 1, unless a flaw is planted here */
} logit;

static logit logit_of(const kernel *k, igh_query query, int64_t j) {
  const igh_exact *exact = &k->exact;
  igh_score score = igh_exact_score(exact, query, j);
  if (score.value == -INFINITY) return (logit){.log2 = -INFINITY};
  vector q = row_of(k, IGH_Q, query.row);
  vector key = row_of(k, IGH_K, igh_key_row(exact, query, j));
  float value = dot(k, q, key, exact->dim) * (float)exact->scale;
  double exact_part = exact->scale * igh_dot_of(q.first, key.first, exact->dim).value;
  float softcap = (float)k->run->attention.softcap;
  float bent = 0;
  if (softcap > 0) {
    float x = value / softcap;
    bent = fabsf(x) < 0.4F ? tanhf(x) : 1 - 2 / (1 + approximate_exp2(2 * LOG2_E * x));
    value = softcap * bent;
    exact_part = k->run->attention.softcap * score.tanh;
  }
  value += (float)(score.value - exact_part);
  logit result = {value * LOG2_E, 1 - bent * bent, (float)score.kept, 1};
  if (query.head == 0 && query.i == k->run->c.seq_q - 1 && j == k->run->c.seq_k / 2) {
    if (k->flaw == IGT_MISSING_KEY) result.copies = 0;
    if (k->flaw == IGT_DOUBLED_KEY) result.copies = 2;
  }
  return result;
}

static float sink_of(const kernel *k, igh_query query) {
  return k->exact.values[IGH_SINK] ? (float)k->exact.values[IGH_SINK][query.head] : -INFINITY;
}

static void forward_row(const kernel *k, igh_query query) {
  int64_t keys = k->run->keys.spans[query.sequence].count;
  double *o = k->sums[IGH_O] + query.row * k->exact.dim_v;
  float base = sink_of(k, query) * LOG2_E;
  float sum = base > -INFINITY ? 1 : 0;
  float top = -INFINITY;
  for (int64_t first = 0; first < keys; first += KEY_TILE) {
    int64_t count = keys - first < KEY_TILE ? keys - first : KEY_TILE;
    logit logits[KEY_TILE];
    double p[KEY_TILE];
    for (int64_t j = 0; j < count; j++) {
      logits[j] = logit_of(k, query, first + j);
      top = fmaxf(top, logits[j].log2);
    }
    if (top == -INFINITY) continue;
    if (top > base + LAZY_EXPONENT) {
      float shrink = approximate_exp2(base - top);
      sum *= shrink;
      for (int64_t x = 0; x < k->exact.dim_v; x++) o[x] = flush((float)o[x] * shrink);
      base = top;
    }
    float tile_sum = 0;
    for (int64_t j = 0; j < count; j++) {
      float weight = approximate_exp2(logits[j].log2 - base) * logits[j].copies;
      tile_sum += weight;
      p[j] = igh_round(k->run->c.dtype, weight * logits[j].kept);
    }
    sum += tile_sum;
    add_rows(k, o, (vector){p, 1}, IGH_V, igh_key_row(&k->exact, query, first), count);
  }
  for (int64_t x = 0; x < k->exact.dim_v && sum > 0; x++) o[x] = flush((float)o[x] * (1 / sum));
  if (k->exact.values[IGH_LSE]) k->sums[IGH_LSE][query.statistic] = (base + log2f(sum)) / LOG2_E;
  if (k->exact.values[IGH_MAX_LOGIT]) k->sums[IGH_MAX_LOGIT][query.statistic] = top / LOG2_E;
}

static void add_f32(const kernel *k, igh_operand output, int64_t index, float term) {
  k->sums[output][index] = flush((float)k->sums[output][index] + term);
}

/* Gives one query's rows of P and dX, rounded. */
static void backward_row(const kernel *k, igh_query query, double *p, double *dx) {
  const igh_exact *exact = &k->exact;
  float lse = (float)exact->values[IGH_LSE][query.statistic];
  if (lse == -INFINITY) return;
  vector d_o = row_of(k, IGH_D_O, query.row);
  float delta = 0;
  for (int64_t x = 0; x < exact->dim_v; x++) {
    delta = fmaf((float)d_o.first[x], (float)row_of(k, IGH_O, query.row).first[x], delta);
  }
  if (exact->values[IGH_D_LSE]) delta -= (float)exact->values[IGH_D_LSE][query.statistic];
  if (k->exact.values[IGH_D_SINK]) {
    /* As in the kernels, this sum is in f64. */
    k->sums[IGH_D_SINK][query.head] -= approximate_exp2((sink_of(k, query) - lse) * LOG2_E) * delta;
  }
  for (int64_t j = 0; j < k->run->keys.spans[query.sequence].count; j++) {
    logit s = logit_of(k, query, j);
    float weight = approximate_exp2(s.log2 - lse * LOG2_E) * s.copies;
    if (weight == 0) continue;
    float dp = dot(k, d_o, row_of(k, IGH_V, igh_key_row(exact, query, j)), exact->dim_v);
    float ds = flush(weight * (s.kept * dp - delta));
    p[j] = igh_round(k->run->c.dtype, weight * s.kept);
    dx[j] = igh_round(k->run->c.dtype, ds * s.slope);
    if (k->exact.values[IGH_D_BIAS]) add_f32(k, IGH_D_BIAS, igh_bias_index(k->run, query, j), ds);
  }
}

static void backward_head(const kernel *k, int64_t sequence, int64_t head) {
  const igh_exact *exact = &k->exact;
  int64_t queries = k->run->queries.spans[sequence].count;
  int64_t keys = k->run->keys.spans[sequence].count;
  if (!queries) return;
  double *p = igh_calloc(queries * keys, sizeof *p);
  double *dx = igh_calloc(queries * keys, sizeof *dx);
  for (int64_t i = 0; i < queries; i++) {
    igh_query query = igh_query_at(k->run, sequence, head, i);
    backward_row(k, query, p + i * keys, dx + i * keys);
    add_rows(k, k->sums[IGH_DQ] + query.row * exact->dim, (vector){dx + i * keys, 1}, IGH_K,
             igh_key_row(exact, query, 0), keys);
  }
  igh_query first = igh_query_at(k->run, sequence, head, 0);
  for (int64_t j = 0; j < keys; j++) {
    int64_t row = igh_key_row(exact, first, j);
    add_rows(k, k->sums[IGH_DK] + row * exact->dim, (vector){dx + j, keys}, IGH_Q, first.row,
             queries);
    add_rows(k, k->sums[IGH_DV] + row * exact->dim_v, (vector){p + j, keys}, IGH_D_O, first.row,
             queries);
  }
  free(p);
  free(dx);
}

static void store(const kernel *k, igh_operand output, igh_tensor *tensor) {
  float scale = output == IGH_DQ || output == IGH_DK ? (float)k->exact.scale : 1;
  double *before = igh_first_values(k->run, output);
  for (int64_t i = 0; i < tensor->count; i++) {
    igh_tensor_set(tensor, i, (float)before[i] + flush((float)k->sums[output][i] * scale));
  }
  free(before);
}

void igt_fused(igh_attention *run, igh_pass pass, igt_flaw flaw) {
  igh_attention seen = *run;
  if (flaw == IGT_WIDER_WINDOW) seen.attention.window_right++;
  kernel k = {.exact = igh_exact_new(&seen, pass), .run = &seen, .flaw = flaw};
  for (int output = igh_first_output(pass); output < igh_outputs_end(pass); output++) {
    int64_t count = run->tensors[output].count;
    k.sums[output] = igh_calloc(count, sizeof(double));
    if (output != IGH_LSE && output != IGH_MAX_LOGIT) continue;
    for (int64_t i = 0; i < count; i++) k.sums[output][i] = -INFINITY;
  }
  for (int64_t sequence = 0; sequence < run->c.sequences; sequence++) {
    for (int64_t head = 0; head < run->c.heads_q; head++) {
      if (pass == IGH_BACKWARD) backward_head(&k, sequence, head);
      for (int64_t i = 0; pass == IGH_FORWARD && i < run->queries.spans[sequence].count; i++) {
        forward_row(&k, igh_query_at(run, sequence, head, i));
      }
    }
  }
  for (int output = igh_first_output(pass); output < igh_outputs_end(pass); output++) {
    store(&k, output, &run->tensors[output]);
    free(k.sums[output]);
  }
  igh_exact_free(&k.exact);
}
