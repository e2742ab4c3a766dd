/* Everything the model needs beside isograd, as one table with a CPU and a CUDA implementation.
 *
 * Buffers are dense, row-major and in the backend's memory. Each has one of two types: `narrow` for
 * what enters a matrix product, `wide` for what accumulates. Ops take effect in the order of the
 * calls; only `download` waits for them. The order of every sum follows from the sizes alone.
 * In the forward's ops (project, rotate, add_norm and gelu), a row's bits depend neither on the
 * number of rows nor on its place among them.
 * On the GPU, buffers are aligned to 16 bytes, and widths and counts are multiples of
 * TRAIN_COUNT_UNIT. */
#ifndef TRAIN_OPS_H
#define TRAIN_OPS_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TRAIN_VOCABULARY = 256, TRAIN_COUNT_UNIT = 8 };
#define TRAIN_NORM_EPSILON 1e-5
#define TRAIN_GELU_LINEAR 1.5957691216057308 /* GELU(x) = x * sigmoid(LINEAR x + CUBIC x^3) */
#define TRAIN_GELU_CUBIC (0.044715 * TRAIN_GELU_LINEAR)

/* out[m, n] = in[m, k] weights[n, k]^T */
typedef struct {
  void *out; /* narrow, or wide with wide_out */
  const void *in, *weights;
  int64_t m, n, k;
  bool wide_out;
} train_projection;

/* out[m, n] = a[m, k] b[k, n]. With transpose_a, a is stored as [k, m]. */
typedef struct {
  void *out; /* narrow, or wide with wide_out */
  const void *a, *b;
  int64_t m, n, k;
  bool transpose_a, wide_out;
} train_product;

/* Rotary positions: turns each pair of neighbours in the first `heads` heads of every row. */
typedef struct {
  void *x;            /* narrow [rows, stride] */
  const void *angles; /* wide [length, head_dim]: a cosine and a sine for each pair */
  int64_t rows, stride, heads, head_dim;
  int64_t length;
  const int32_t *positions; /* [rows]; NULL: a row's position is its index modulo length */
  bool inverse;             /* which is also the backward */
} train_rotation;

typedef struct {
  void *master, *mean, *variance; /* wide [count] */
  void *weights;                  /* out, narrow [count]: the new master, rounded */
  const void *gradients;          /* wide [count] */
  const void *squared_norm;       /* wide [1]; gradients are scaled to a norm of at most max_norm */
  int64_t count;
  double rate, decay, beta1, beta2, epsilon, max_norm;
  double mean_correction, variance_correction; /* 1 / (1 - beta^step) */
} train_adamw;

typedef struct {
  ig_backend backend;
  ig_dtype narrow, wide;

  void *(*alloc)(size_t bytes); /* zeroed; NULL if it does not fit */
  void (*free)(void *data);
  void (*upload)(void *to, const void *host, size_t bytes); /* `host` is free again on return */
  void (*download)(void *host, const void *from, size_t bytes);

  void (*to_narrow)(void *narrow, const void *wide, int64_t count);
  void (*project)(const train_projection *projection);
  void (*multiply)(const train_product *product); /* for the backward */
  void (*rotate)(const train_rotation *rotation);

  /* residual += branch, unless that is NULL; scales = 1 / rms(residual); normed = residual *
   * scales. residual and scales are wide. */
  void (*add_norm)(void *normed, void *scales, void *residual, const void *branch, int64_t rows,
                   int64_t width);
  /* Adds the norm's gradient to the wide d_residual, and rounds the sum into d_branch. With `first`
   * it takes d_residual as zero. */
  void (*add_norm_backward)(void *d_residual, void *d_branch, const void *d_normed,
                            const void *normed, const void *scales, int64_t rows, int64_t width,
                            bool first);

  void (*gelu)(void *out, const void *in, int64_t count);
  void (*gelu_backward)(void *gradient, const void *in, int64_t count); /* in place */

  /* Each row's wide loss from its wide logits, and the narrow gradient of the mean loss over
   * `all_rows`, of which these are some. */
  void (*cross_entropy)(void *losses, void *d_logits, const void *logits, const int32_t *targets,
                        int64_t rows, int64_t all_rows);
  void (*add)(void *sums, const void *values, int64_t count); /* wide: sums += values */
  /* Wide: out[0] = the sum of the values, or of their squares. Any count. */
  void (*sum)(void *out, const void *values, int64_t count, bool squares);
  void (*adamw)(const train_adamw *update);
} train_ops;

const train_ops *train_cpu_ops(void);     /* f32 throughout */
const train_ops *train_cpu_f64_ops(void); /* f64 throughout, for finite differences */

/* The name of the GPU that train_cuda_ops uses, or NULL with the reason in `why_not`. */
const char *train_gpu_name(const char **why_not);
const train_ops *train_cuda_ops(void); /* bf16 and f32, on the default stream; needs a GPU */

#ifdef __cplusplus
}
#endif
#endif
