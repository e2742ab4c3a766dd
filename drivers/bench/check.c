/* The reference is run on shards of the problem, as a ring of devices would split it: a few queries
 * against every key give O, LSE and dQ, and every query against a few keys gives dK and dV. So a
 * check is linear in the length, and knows no option's formula. */
#include "drivers/bench/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "drivers/bench/device.h"
#include "support/element.h"
#include "support/memory.h"

enum { SAMPLES = 3, SAMPLE_ROWS = 2, MAX_BLOCKS = 24 };

/* For rows whose terms cancel, such as the first of a causal dQ: f32's noise on N(0, 1) inputs. */
static const double error_floor = 1e-5;

/* Sums of thousands of f32 terms stray by far more than f32's own epsilon. TF32 would still fail.
 */
static const double least_epsilon = 0x1p-15;

typedef struct {
  const ig_attention *attention;
  const ig_attention_grads *grads;
  const bench_sequences *sequences;
  double epsilon;
} whole_call;

typedef struct {
  int64_t first, count;
} span;

/* Rows and heads of one sequence. */
typedef struct {
  int64_t sequence;
  span rows, heads;
  int64_t batch, first_row; /* where the sequence is stored */
  const int32_t *pages;     /* or, for keys in a paged cache, its row of the table */
  int64_t diagonal;         /* for queries under a mask, Lk - Lq */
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

/* Copies rows of one head of [pages, page rows, heads, dim] to the host. */
static ig_tensor fetch_paged(shard *owner, const ig_tensor *whole, part at) {
  const ig_tensor copy = on_host(
      owner, ig_tensor4(NULL, whole->dtype, 1, at.rows.count, 1, whole->shape[3]), whole->dtype);
  const int64_t *strides = whole->strides;
  const int64_t page_rows = whole->shape[1];
  const int64_t bytes = (int64_t)igh_dtype_bytes(whole->dtype);
  const int64_t width = whole->shape[3] * bytes;
  for (int64_t done = 0; done < at.rows.count;) {
    const int64_t row = at.rows.first + done;
    int64_t count = page_rows - row % page_rows;
    if (count > at.rows.count - done) count = at.rows.count - done;
    const int64_t first = at.pages[row / page_rows] * strides[0] + row % page_rows * strides[1] +
                          at.heads.first * strides[2];
    BENCH_REQUIRE(cudaMemcpy2D(
        (char *)copy.data + done * width, (size_t)width, (const char *)whole->data + first * bytes,
        (size_t)(strides[1] * bytes), (size_t)width, (size_t)count, cudaMemcpyDeviceToHost));
    done += count;
  }
  return copy;
}

/* Copies a part of [batch, seq, heads, dim], or of [batch, heads, seq], to the host. */
static ig_tensor fetch(shard *owner, const ig_tensor *whole, part at) {
  if (at.pages) return fetch_paged(owner, whole, at);
  const bool has_dim = whole->ndim == 4;
  const span outer = has_dim ? at.rows : at.heads;
  const span inner = has_dim ? at.heads : at.rows;
  ig_tensor like =
      has_dim ? ig_tensor4(NULL, whole->dtype, 1, outer.count, inner.count, whole->shape[3])
              : ig_tensor3(NULL, whole->dtype, 1, outer.count, inner.count);
  ig_tensor copy = on_host(owner, like, whole->dtype);
  const int64_t *strides = whole->strides;
  const int64_t first = at.batch * strides[0] + outer.first * strides[1] +
                        inner.first * strides[2] + at.first_row * strides[has_dim ? 1 : 2];
  const int64_t bytes = (int64_t)igh_dtype_bytes(whole->dtype);
  const int64_t runs =
      strides[2] == copy.strides[2] && strides[1] >= copy.strides[1] ? 1 : inner.count;
  const int64_t width = copy.strides[1] / runs * bytes;
  for (int64_t run = 0; run < runs; run++) {
    BENCH_REQUIRE(cudaMemcpy2D((char *)copy.data + run * width, (size_t)(copy.strides[1] * bytes),
                               (const char *)whole->data + (first + run * strides[2]) * bytes,
                               (size_t)(strides[1] * bytes), (size_t)width, (size_t)outer.count,
                               cudaMemcpyDeviceToHost));
  }
  return copy;
}

/* The same for one head of values that are stored as [batch, heads, dim, seq]. */
static ig_tensor fetch_transposed(shard *owner, const ig_tensor *whole, part at) {
  const int64_t *shape = whole->shape;
  const ig_tensor stored =
      ig_tensor3(whole->data, whole->dtype, shape[0] * shape[2], shape[3], shape[1]);
  ig_tensor copy = fetch(
      owner, &stored,
      (part){
          .rows = at.rows, .heads = {0, shape[3]}, .batch = at.batch * shape[2] + at.heads.first});
  copy = ig_tensor4(copy.data, copy.dtype, 1, at.rows.count, 1, shape[3]);
  copy.strides[1] = 1;
  copy.strides[3] = at.rows.count;
  return copy;
}

/* A shard starts within a block, so it gets a block for each score. */
static void fetch_blocks(shard *owner, const ig_attention *whole, span queries, span keys) {
  const ig_tensor all = on_host(owner, whole->block_mask, IG_U8);
  BENCH_REQUIRE(
      cudaMemcpy(all.data, whole->block_mask.data, bench_bytes(&all), cudaMemcpyDeviceToHost));
  const ig_tensor own =
      on_host(owner, ig_tensor4(NULL, IG_U8, 1, 1, queries.count, keys.count), IG_U8);
  for (int64_t i = 0; i < queries.count * keys.count; i++) {
    const int64_t row = (queries.first + i / keys.count) / whole->block_q;
    const int64_t column = (keys.first + i % keys.count) / whole->block_k;
    ((uint8_t *)own.data)[i] = ((const uint8_t *)all.data)[row * all.strides[2] + column];
  }
  owner->attention.block_mask = own;
  owner->attention.block_q = owner->attention.block_k = 1;
}

/* A shard's queries count from its own first. */
static ig_tensor fetch_ranges(shard *owner, const ig_tensor *whole, span queries, span keys) {
  const ig_tensor copy = on_host(owner, ig_tensor4(NULL, IG_I32, 1, 1, keys.count, 2), IG_I32);
  BENCH_REQUIRE(cudaMemcpy(copy.data, (const int32_t *)whole->data + 2 * keys.first,
                           bench_bytes(&copy), cudaMemcpyDeviceToHost));
  for (int64_t i = 0; i < 2 * keys.count; i++) ((int32_t *)copy.data)[i] -= (int32_t)queries.first;
  return copy;
}

/* Copies a part of [heads] or [1, heads] in f32. */
static ig_tensor fetch_heads(shard *owner, const ig_tensor *whole, span heads) {
  ig_tensor copy = on_host(owner,
                           whole->ndim == 1 ? ig_tensor1(NULL, IG_F32, heads.count)
                                            : ig_tensor2(NULL, IG_F32, 1, heads.count),
                           IG_F32);
  BENCH_REQUIRE(cudaMemcpy(copy.data, (const float *)whole->data + heads.first, bench_bytes(&copy),
                           cudaMemcpyDeviceToHost));
  return copy;
}

/* Copies a part of [1, heads, seq, seq]. */
static ig_tensor fetch_scores(shard *owner, const ig_tensor *whole, part queries, span keys) {
  ig_tensor like =
      ig_tensor4(NULL, whole->dtype, 1, queries.heads.count, queries.rows.count, keys.count);
  ig_tensor copy = on_host(owner, like, whole->dtype);
  size_t bytes = igh_dtype_bytes(whole->dtype);
  size_t width = (size_t)keys.count * bytes;
  for (int64_t head = 0; head < queries.heads.count; head++) {
    int64_t first = (queries.heads.first + head) * whole->strides[1] +
                    queries.rows.first * whole->strides[2] + keys.first;
    BENCH_REQUIRE(cudaMemcpy2D((char *)copy.data + (size_t)(head * copy.strides[1]) * bytes, width,
                               (const char *)whole->data + (size_t)first * bytes,
                               (size_t)whole->strides[2] * bytes, width, (size_t)queries.rows.count,
                               cudaMemcpyDeviceToHost));
  }
  return copy;
}

static shard shard_new(const ig_attention *whole, part queries, part keys) {
  shard own = {.attention = *whole, .grads = {.size = sizeof own.grads}};
  own.attention.q = fetch(&own, &whole->q, queries);
  own.attention.k = fetch(&own, &whole->k, keys);
  own.attention.v = (whole->v.strides[3] == 1 ? fetch : fetch_transposed)(&own, &whole->v, keys);
  own.attention.o = fetch(&own, &whole->o, queries);
  own.attention.lse = fetch(&own, &whole->lse, queries);
  if (whole->sink.ndim) own.attention.sink = fetch_heads(&own, &whole->sink, queries.heads);
  if (whole->alibi.ndim) own.attention.alibi = fetch_heads(&own, &whole->alibi, queries.heads);
  if (whole->bias.ndim) own.attention.bias = fetch_scores(&own, &whole->bias, queries, keys.rows);
  if (whole->block_mask.ndim) fetch_blocks(&own, whole, queries.rows, keys.rows);
  if (whole->key_ranges.ndim)
    own.attention.key_ranges = fetch_ranges(&own, &whole->key_ranges, queries.rows, keys.rows);
  own.attention.cu_seqlens_q = own.attention.cu_seqlens_k = (ig_tensor){0};
  own.attention.page_table = own.attention.seqlens_k = (ig_tensor){0};
  own.attention.max_seqlen_q = own.attention.max_seqlen_k = 0;
  own.attention.align = IG_ALIGN_TOP_LEFT;
  own.attention.batch_start = queries.sequence;
  own.attention.head_start = queries.heads.first;
  own.attention.q_start = queries.rows.first + queries.diagonal;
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
               name, at.sequence, row, head, error, size);
  }
}

static void check_forward(const whole_call *whole, part queries, part keys, bench_result *result) {
  shard own = shard_new(whole->attention, queries, keys);
  ig_tensor o = own.attention.o;
  ig_tensor lse = own.attention.lse;
  own.attention.o = on_host(&own, o, IG_F32);
  own.attention.lse = on_host(&own, lse, IG_F32);
  run_reference(&own, BENCH_FORWARD, result);
  compare("O", &o, &own.attention.o, queries, whole->epsilon, result);
  compare("LSE", &lse, &own.attention.lse, queries, whole->epsilon, result);
  shard_free(&own);
}

/* Like the kernels, the reference's backward is given the GPU's O and LSE. */
static shard backward_shard(const whole_call *whole, part queries, part keys) {
  shard own = shard_new(whole->attention, queries, keys);
  own.grads.d_o = fetch(&own, &whole->grads->d_o, queries);
  own.grads.dq = on_host(&own, own.attention.q, IG_F32);
  own.grads.dk = on_host(&own, own.attention.k, IG_F32);
  const int64_t *shape = own.attention.v.shape;
  own.grads.dv = on_host(&own, ig_tensor4(NULL, IG_F32, 1, shape[1], shape[2], shape[3]), IG_F32);
  return own;
}

static void check_backward(const whole_call *whole, part queries, part keys, bool of_keys,
                           bench_result *result) {
  shard own = backward_shard(whole, queries, keys);
  run_reference(&own, BENCH_BACKWARD, result);
  if (of_keys) {
    ig_tensor dk = fetch(&own, &whole->grads->dk, keys);
    ig_tensor dv = fetch(&own, &whole->grads->dv, keys);
    compare("dK", &dk, &own.grads.dk, keys, whole->epsilon, result);
    compare("dV", &dv, &own.grads.dv, keys, whole->epsilon, result);
  } else {
    ig_tensor dq = fetch(&own, &whole->grads->dq, queries);
    compare("dQ", &dq, &own.grads.dq, queries, whole->epsilon, result);
  }
  shard_free(&own);
}

/* Samples run from the start of an axis to its end. */
static span sample_of(int sample, int64_t length, int64_t count) {
  if (count > length) count = length;
  return (span){(length - count) * sample / (SAMPLES - 1), count};
}

/* Every key of a sequence, for the sample's KV head. */
static part keys_of(const whole_call *whole, int64_t sequence, int sample) {
  const bench_sequences *all = whole->sequences;
  bool packed = whole->attention->cu_seqlens_k.ndim != 0;
  return (part){.sequence = sequence,
                .rows = {0, all->lengths_k[sequence]},
                .heads = sample_of(sample, whole->attention->k.shape[2], 1),
                .batch = packed ? 0 : sequence,
                .first_row = packed ? all->starts_k[sequence] : 0,
                .pages = all->pages ? all->pages + sequence * all->pages_each : NULL};
}

static part queries_of(const whole_call *whole, part keys) {
  int64_t group = whole->attention->q.shape[2] / whole->attention->k.shape[2];
  bool packed = whole->attention->cu_seqlens_q.ndim != 0;
  const int64_t *start = &whole->sequences->starts_q[keys.sequence];
  int64_t count = start[1] - start[0];
  return (part){.sequence = keys.sequence,
                .rows = {0, count},
                .heads = {keys.heads.first * group, group},
                .batch = packed ? 0 : keys.sequence,
                .first_row = packed ? *start : 0,
                .diagonal = whole->attention->mask == IG_MASK_NONE ? 0 : keys.rows.count - count};
}

/* One head's sink gradient sums over every query of every sequence, and needs no key. */
static void check_d_sink(const whole_call *whole, int sample, bench_result *result) {
  shard sums = {0};
  ig_tensor want = on_host(&sums, ig_tensor1(NULL, IG_F32, 1), IG_F32);
  part queries = {0};
  for (int64_t sequence = 0; sequence < whole->sequences->count; sequence++) {
    part keys = keys_of(whole, sequence, sample);
    queries = queries_of(whole, keys);
    queries.heads.count = keys.rows.count = 1;
    shard own = backward_shard(whole, queries, keys);
    own.grads.accumulate = true;
    own.grads.d_sink = want;
    run_reference(&own, BENCH_BACKWARD, result);
    shard_free(&own);
  }
  ig_tensor got = fetch_heads(&sums, &whole->grads->d_sink, queries.heads);
  got = ig_tensor4(got.data, IG_F32, 1, 1, 1, 1);
  compare("dSink", &got, &want, (part){.rows = {0, 1}, .heads = queries.heads}, whole->epsilon,
          result);
  shard_free(&sums);
}

/* Rows of one head's bias gradient sum over the sequences that are long enough to have them. */
static void check_d_bias(const whole_call *whole, int sample, bench_result *result) {
  const ig_tensor *d_bias = &whole->grads->d_bias;
  part at = queries_of(whole, keys_of(whole, 0, sample));
  at.rows = sample_of(sample, d_bias->shape[2], 1);
  at.heads.count = 1;
  shard sums = {0};
  ig_tensor got = fetch_scores(&sums, d_bias, at, (span){0, d_bias->shape[3]});
  ig_tensor want = on_host(&sums, got, IG_F32);
  for (int64_t sequence = 0; sequence < whole->sequences->count; sequence++) {
    part keys = keys_of(whole, sequence, sample);
    if (at.rows.first >= keys.rows.count) continue;
    part queries = {sequence, at.rows, at.heads, keys.batch, keys.first_row};
    shard own = backward_shard(whole, queries, keys);
    own.grads.accumulate = true;
    own.grads.d_bias = ig_tensor4(want.data, IG_F32, 1, 1, 1, keys.rows.count);
    run_reference(&own, BENCH_BACKWARD, result);
    shard_free(&own);
  }
  compare("dBias", &got, &want, at, whole->epsilon, result);
  shard_free(&sums);
}

static void check_sample(const whole_call *whole, bench_pass pass, int sample, bool of_keys,
                         bench_result *result) {
  part keys = keys_of(whole, sample_of(sample, whole->sequences->count, 1).first, sample);
  part queries = queries_of(whole, keys);
  span *few = of_keys ? &keys.rows : &queries.rows;
  *few = sample_of(sample, few->count, SAMPLE_ROWS);
  if (pass == BENCH_FORWARD) {
    check_forward(whole, queries, keys, result);
    return;
  }
  check_backward(whole, queries, keys, of_keys, result);
  if (of_keys && whole->grads->d_sink.ndim) check_d_sink(whole, sample, result);
  if (!of_keys && whole->grads->d_bias.ndim) check_d_bias(whole, sample, result);
}

void bench_check(const ig_attention *attention, const ig_attention_grads *grads,
                 const bench_sequences *sequences, bench_pass pass, bench_result *result) {
  whole_call whole = {attention, grads, sequences,
                      fmax(igh_epsilon(attention->q.dtype), least_epsilon)};
  bench_result found[2 * SAMPLES] = {0};
  int jobs = pass == BENCH_FORWARD ? SAMPLES : 2 * SAMPLES;
#pragma omp parallel for num_threads(2 * SAMPLES)
  for (int job = 0; job < jobs; job++)
    check_sample(&whole, pass, job % SAMPLES, job >= SAMPLES, &found[job]);
  for (int job = 0; job < jobs; job++) {
    result->error = fmax(result->error, found[job].error);
    if (*found[job].failure) bench_fail(result, "%s", found[job].failure);
  }
}
