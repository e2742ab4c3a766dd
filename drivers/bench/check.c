/* The reference is run on shards of the problem, as a ring of devices would split it: a few queries
 * against every key give O, LSE and dQ, and every query against a few keys gives dK and dV. So a
 * check is linear in the length, and knows no option's formula. */
#include "drivers/bench/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "drivers/bench/device.h"
#include "fuzz/harness/element.h"
#include "fuzz/harness/memory.h"

enum { SAMPLES = 3, SAMPLE_ROWS = 2, MAX_BLOCKS = 16 };

/* For rows whose terms cancel, such as the first of a causal dQ: f32's noise on N(0, 1) inputs. */
static const double error_floor = 1e-5;

typedef struct {
  int64_t first, count;
} span;

/* Rows and heads of one sequence. */
typedef struct {
  int64_t batch;
  span rows, heads;
} part;

/* The reference's call on one shard, and the host memory that it holds. */
typedef struct {
  ig_attention attention;
  ig_attention_grads grads;
  void *blocks[MAX_BLOCKS];
  int block_count;
} shard;

static ig_tensor on_host(shard *owner, ig_tensor like, ig_dtype dtype) {
  like.dtype = dtype;
  like.data = igh_calloc(bench_elements(&like), igh_dtype_bytes(dtype));
  owner->blocks[owner->block_count++] = like.data;
  return like;
}

/* Copies a part of [batch, seq, heads, dim], or of [batch, heads, seq], to the host. */
static ig_tensor fetch(shard *owner, const ig_tensor *whole, part at) {
  span outer = whole->ndim == 4 ? at.rows : at.heads;
  span inner = whole->ndim == 4 ? at.heads : at.rows;
  ig_tensor like = whole->ndim == 4 ? ig_tensor4(NULL, whole->dtype, 1, outer.count, inner.count,
                                                 whole->shape[3])
                                    : ig_tensor3(NULL, whole->dtype, 1, outer.count, inner.count);
  ig_tensor copy = on_host(owner, like, whole->dtype);
  const int64_t *strides = whole->strides;
  int64_t first = at.batch * strides[0] + outer.first * strides[1] + inner.first * strides[2];
  size_t bytes = igh_dtype_bytes(whole->dtype);
  size_t width = (size_t)copy.strides[1] * bytes;
  BENCH_REQUIRE(cudaMemcpy2D(copy.data, width, (const char *)whole->data + (size_t)first * bytes,
                             (size_t)strides[1] * bytes, width, (size_t)outer.count,
                             cudaMemcpyDeviceToHost));
  return copy;
}

static shard shard_new(const ig_attention *whole, part queries, part keys) {
  shard own = {.attention = *whole, .grads = {.size = sizeof own.grads}};
  own.attention.q = fetch(&own, &whole->q, queries);
  own.attention.k = fetch(&own, &whole->k, keys);
  own.attention.v = fetch(&own, &whole->v, keys);
  own.attention.o = fetch(&own, &whole->o, queries);
  own.attention.lse = fetch(&own, &whole->lse, queries);
  own.attention.align = IG_ALIGN_TOP_LEFT;
  own.attention.batch_start = queries.batch;
  own.attention.head_start = queries.heads.first;
  own.attention.q_start = queries.rows.first;
  own.attention.k_start = keys.rows.first;
  return own;
}

static void shard_free(shard *own) {
  for (int i = 0; i < own->block_count; i++) free(own->blocks[i]);
}

static void run_reference(const shard *own, bench_pass pass, bench_result *result) {
  ig_context cpu = {.size = sizeof cpu, .backend = IG_CPU};
  bool forward = pass == BENCH_FORWARD;
  size_t bytes = 0;
  ig_status status =
      forward ? ig_attention_forward_workspace(&cpu, &own->attention, &bytes)
              : ig_attention_backward_workspace(&cpu, &own->attention, &own->grads, &bytes);
  cpu.workspace = igh_calloc((int64_t)bytes, 1);
  cpu.workspace_bytes = bytes;
  if (status == IG_OK)
    status = forward ? ig_attention_forward(&cpu, &own->attention)
                     : ig_attention_backward(&cpu, &own->attention, &own->grads);
  if (status != IG_OK) bench_fail(result, "the reference refused: %s", ig_last_error());
  free(cpu.workspace);
}

/* A row's root-mean-square error may be two epsilons of its own size. LSE is a logarithm, so its
 * bound is absolute. */
static void compare(const char *name, const ig_tensor *got, const ig_tensor *want, part at,
                    double epsilon, bench_result *result) {
  bool is_lse = got->ndim == 3;
  int64_t dim = got->strides[2];
  for (int64_t i = 0; i < at.rows.count * at.heads.count; i++) {
    double error = 0;
    double size = 0;
    for (int64_t element = i * dim; element < (i + 1) * dim; element++) {
      double wanted = igh_load(want->dtype, want->data, element);
      error = hypot(error, igh_load(got->dtype, got->data, element) - wanted);
      size = hypot(size, wanted);
    }
    double tolerance = is_lse ? epsilon / 2 : 2 * epsilon * size + error_floor * sqrt((double)dim);
    result->error = fmax(result->error, error / tolerance);
    if (error <= tolerance) continue;
    int64_t row = at.rows.first + (is_lse ? i % at.rows.count : i / at.heads.count);
    int64_t head = at.heads.first + (is_lse ? i / at.rows.count : i % at.heads.count);
    bench_fail(result,
               "%s is wrong at batch %" PRId64 ", row %" PRId64 ", head %" PRId64
               ": error %.3g in a norm of %.3g",
               name, at.batch, row, head, error, size);
  }
}

static void check_forward(const ig_attention *whole, part queries, part keys,
                          bench_result *result) {
  shard own = shard_new(whole, queries, keys);
  ig_tensor o = own.attention.o;
  ig_tensor lse = own.attention.lse;
  own.attention.o = on_host(&own, o, IG_F32);
  own.attention.lse = on_host(&own, lse, IG_F32);
  run_reference(&own, BENCH_FORWARD, result);
  double epsilon = igh_epsilon(whole->q.dtype);
  compare("O", &o, &own.attention.o, queries, epsilon, result);
  compare("LSE", &lse, &own.attention.lse, queries, epsilon, result);
  shard_free(&own);
}

/* Like the kernels, the reference's backward is given the GPU's O and LSE. */
static void check_backward(const ig_attention *whole, const ig_attention_grads *grads, part queries,
                           part keys, bench_result *result) {
  shard own = shard_new(whole, queries, keys);
  own.grads.d_o = fetch(&own, &grads->d_o, queries);
  own.grads.dq = on_host(&own, own.attention.q, IG_F32);
  own.grads.dk = on_host(&own, own.attention.k, IG_F32);
  own.grads.dv = on_host(&own, own.attention.v, IG_F32);
  run_reference(&own, BENCH_BACKWARD, result);
  double epsilon = igh_epsilon(whole->q.dtype);
  if (keys.rows.count == whole->k.shape[1]) {
    ig_tensor dq = fetch(&own, &grads->dq, queries);
    compare("dQ", &dq, &own.grads.dq, queries, epsilon, result);
  }
  if (queries.rows.count == whole->q.shape[1]) {
    ig_tensor dk = fetch(&own, &grads->dk, keys);
    ig_tensor dv = fetch(&own, &grads->dv, keys);
    compare("dK", &dk, &own.grads.dk, keys, epsilon, result);
    compare("dV", &dv, &own.grads.dv, keys, epsilon, result);
  }
  shard_free(&own);
}

/* Samples run from the start of an axis to its end. */
static span sample_of(int sample, int64_t length, int64_t count) {
  if (count > length) count = length;
  return (span){(length - count) * sample / (SAMPLES - 1), count};
}

static void check_sample(const ig_attention *attention, const ig_attention_grads *grads,
                         bench_pass pass, int sample, bool of_keys, bench_result *result) {
  const int64_t *q_shape = attention->q.shape;
  const int64_t *k_shape = attention->k.shape;
  int64_t group = q_shape[2] / k_shape[2];
  int64_t batch = sample_of(sample, q_shape[0], 1).first;
  span kv_head = sample_of(sample, k_shape[2], 1);
  part queries = {batch,
                  sample_of(sample, q_shape[1], of_keys ? q_shape[1] : SAMPLE_ROWS),
                  {kv_head.first * group, group}};
  part keys = {batch, sample_of(sample, k_shape[1], of_keys ? SAMPLE_ROWS : k_shape[1]), kv_head};
  if (pass == BENCH_FORWARD) {
    check_forward(attention, queries, keys, result);
  } else {
    check_backward(attention, grads, queries, keys, result);
  }
}

void bench_check(const ig_attention *attention, const ig_attention_grads *grads, bench_pass pass,
                 bench_result *result) {
  bench_result found[2 * SAMPLES] = {0};
  int jobs = pass == BENCH_FORWARD ? SAMPLES : 2 * SAMPLES;
#pragma omp parallel for num_threads(2 * SAMPLES)
  for (int job = 0; job < jobs; job++)
    check_sample(attention, grads, pass, job % SAMPLES, job >= SAMPLES, &found[job]);
  for (int job = 0; job < jobs; job++) {
    result->error = fmax(result->error, found[job].error);
    if (*found[job].failure) bench_fail(result, "%s", found[job].failure);
  }
}
