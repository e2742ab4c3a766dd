/* Each op of each backend against the f64 op, on inputs that bf16 holds exactly. Every buffer is
 * compared, inputs and a tail past its end too, and a second run must give the same bits. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/train/message.h"
#include "drivers/train/model.h"
#include "gpu.h"
#include "support/element.h"
#include "support/random.h"

enum { MAX_BUFFERS = 8, TAIL = 256 };
#define TAIL_VALUE 0x1p40
#define UNWRITTEN NAN

typedef struct {
  const char *name;
  ig_dtype dtype;
  int64_t count;
  void *data;
  double *result;
} buffer;

typedef struct {
  const train_ops *ops;
  igh_random random;
  int64_t rows, width;
  int variant;
  buffer buffers[MAX_BUFFERS];
  int used;
} trial;

static void *new_buffer(trial *t, const char *name, ig_dtype dtype, int64_t count, double mean,
                        double deviation) {
  double *values = train_calloc((size_t)count + TAIL, sizeof *values);
  for (int64_t i = 0; i < count; i++) {
    values[i] = igh_round(IG_BF16, mean + deviation * igh_random_normal(&t->random));
    if (dtype == IG_I32) values[i] = (double)((i * 37 + 255) % TRAIN_VOCABULARY);
  }
  for (int64_t i = 0; i < TAIL; i++) values[count + i] = dtype == IG_I32 ? 0 : TAIL_VALUE;
  void *data = t->ops->alloc(((size_t)count + TAIL) * igh_dtype_bytes(dtype));
  cr_assert_not_null(data);
  train_write(t->ops, data, dtype, values, count + TAIL);
  t->buffers[t->used++] = (buffer){name, dtype, count, data, values};
  return data;
}

static void free_buffers(const trial *t) {
  for (int i = 0; i < t->used; i++) {
    t->ops->free(t->buffers[i].data);
    free(t->buffers[i].result);
  }
}

static void *narrow(trial *t, const char *name, double deviation) {
  return new_buffer(t, name, t->ops->narrow, t->rows * t->width, 0, deviation);
}

static void *wide(trial *t, const char *name, double deviation) {
  return new_buffer(t, name, t->ops->wide, t->rows * t->width, 0, deviation);
}

static void try_to_narrow(trial *t) {
  void *in = wide(t, "in", 1);
  t->ops->to_narrow(narrow(t, "out", UNWRITTEN), in, t->rows * t->width);
}

/* The second variant is that of the logits. */
static void try_project(trial *t) {
  train_projection p = {.m = t->rows, .n = t->width, .k = 72, .wide_out = t->variant};
  p.in = new_buffer(t, "in", t->ops->narrow, p.m * p.k, 0, 1);
  p.weights = new_buffer(t, "weights", t->ops->narrow, p.n * p.k, 0, 1);
  p.out = new_buffer(t, "out", p.wide_out ? t->ops->wide : t->ops->narrow, p.m * p.n, 0, UNWRITTEN);
  t->ops->project(&p);
}

/* The variants are the input's gradient and the weights'. */
static void try_multiply(trial *t) {
  train_product p = {.m = t->variant ? 72 : t->rows,
                     .n = t->width,
                     .k = t->variant ? t->rows : 72,
                     .transpose_a = t->variant,
                     .wide_out = t->variant};
  p.a = new_buffer(t, "a", t->ops->narrow, p.m * p.k, 0, 1);
  p.b = new_buffer(t, "b", t->ops->narrow, p.k * p.n, 0, 1);
  p.out = new_buffer(t, "out", p.wide_out ? t->ops->wide : t->ops->narrow, p.m * p.n, 0, UNWRITTEN);
  t->ops->multiply(&p);
}

static void try_rotate(trial *t) {
  train_rotation r = {.rows = t->rows, .stride = t->width, .length = 5, .inverse = t->variant == 1};
  if (t->variant == 2) {
    r.length = TRAIN_VOCABULARY;
    r.positions = new_buffer(t, "positions", IG_I32, t->rows, 0, 0);
  }
  r.head_dim = t->width < 64 ? 8 : 64;
  r.heads = (2 * (t->width / r.head_dim) + 2) / 3;
  r.x = narrow(t, "x", 1);
  r.angles = new_buffer(t, "angles", t->ops->wide, r.length * r.head_dim, 0, 0.5);
  t->ops->rotate(&r);
}

static void try_add_norm(trial *t) {
  /* The last variant is small enough for the epsilon to matter. */
  void *residual = wide(t, "residual", t->variant == 2 ? 0.003 : 2);
  void *branch = t->variant == 0 ? narrow(t, "branch", 1) : NULL;
  void *scales = new_buffer(t, "scales", t->ops->wide, t->rows, 0, UNWRITTEN);
  t->ops->add_norm(narrow(t, "normed", UNWRITTEN), scales, residual, branch, t->rows, t->width);
}

static void try_add_norm_backward(trial *t) {
  const bool first = t->variant;
  void *d_residual = wide(t, "d_residual", first ? UNWRITTEN : 1);
  void *d_normed = narrow(t, "d_normed", 1);
  void *normed = narrow(t, "normed", 1);
  void *scales = new_buffer(t, "scales", t->ops->wide, t->rows, 2, 0.5);
  t->ops->add_norm_backward(d_residual, narrow(t, "d_branch", UNWRITTEN), d_normed, normed, scales,
                            t->rows, t->width, first);
}

/* The second variant of the next three would overflow a careless exp. */
static void try_gelu(trial *t) {
  void *in = narrow(t, "in", t->variant ? 30 : 2);
  t->ops->gelu(narrow(t, "out", UNWRITTEN), in, t->rows * t->width);
}

static void try_gelu_backward(trial *t) {
  void *in = narrow(t, "in", t->variant ? 30 : 2);
  t->ops->gelu_backward(narrow(t, "gradient", 1), in, t->rows * t->width);
}

static void try_cross_entropy(trial *t) {
  t->width = TRAIN_VOCABULARY;
  void *logits = wide(t, "logits", t->variant ? 60 : 2);
  void *targets = new_buffer(t, "targets", IG_I32, t->rows, 0, 0);
  void *losses = new_buffer(t, "losses", t->ops->wide, t->rows, 0, UNWRITTEN);
  t->ops->cross_entropy(losses, narrow(t, "d_logits", UNWRITTEN), logits, targets, t->rows,
                        t->rows + 5);
}

static void try_add(trial *t) {
  void *values = wide(t, "values", 1);
  t->ops->add(wide(t, "sums", 1), values, t->rows * t->width);
}

/* The largest count makes the GPU's threads loop. */
static void try_sum(trial *t) {
  const int64_t count = t->width > 1000 ? 2200003 : t->rows * t->width - 3;
  void *values = new_buffer(t, "values", t->ops->wide, count, 1, 1);
  t->ops->sum(new_buffer(t, "out", t->ops->wide, 1, 0, UNWRITTEN), values, count, t->variant);
}

static void try_adamw(trial *t) {
  train_adamw u = {.count = t->rows * t->width,
                   .rate = 0.25,
                   .decay = 0.1,
                   .beta1 = 0.9,
                   .beta2 = 0.95,
                   .epsilon = 0.01,
                   .max_norm = 2,
                   .mean_correction = 1.5,
                   .variance_correction = 3};
  u.master = wide(t, "master", 1);
  u.mean = wide(t, "mean", 1);
  u.variance = new_buffer(t, "variance", t->ops->wide, u.count, 1, 0.25);
  u.weights = narrow(t, "weights", UNWRITTEN);
  u.gradients = wide(t, "gradients", 1);
  u.squared_norm = new_buffer(t, "squared_norm", t->ops->wide, 1, t->variant ? 25 : 3, 0);
  t->ops->adamw(&u);
}

static trial run(void (*try_op)(trial *), trial t, const train_ops *ops) {
  t.ops = ops;
  try_op(&t);
  for (int i = 0; i < t.used; i++) {
    const buffer *b = &t.buffers[i];
    train_read(ops, b->result, b->data, b->dtype, b->count + TAIL);
    ops->free(b->data);
  }
  return t;
}

/* Allows one rounding to the buffer's type, and f32 arithmetic on terms as large as its largest. */
static void compare(const trial *t, const buffer *got, const buffer *want, const buffer *again) {
  double largest = 0;
  for (int64_t i = 0; i < want->count; i++) largest = fmax(largest, fabs(want->result[i]));
  const int64_t count = want->count + TAIL;
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < count; i++) {
    const double allowed = igh_epsilon(got->dtype) * fabs(want->result[i]) + 2e-5 * largest;
    if (!(fabs(got->result[i] - want->result[i]) <= allowed) && wrong++ == 0) first = i;
  }
  cr_expect_eq(wrong, 0, "%ld x %ld, variant %d: %ld of %ld wrong; %s[%ld] is %.9g, not %.9g",
               t->rows, t->width, t->variant, wrong, want->count, got->name, first,
               got->result[first], want->result[first]);
  cr_expect_eq(memcmp(got->result, again->result, (size_t)count * sizeof(double)), 0,
               "%ld x %ld, variant %d: %s differs between two runs", t->rows, t->width, t->variant,
               got->name);
}

static void check_op(void (*try_op)(trial *), int variants, const train_ops *ops) {
  static const int64_t shapes[][2] = {{1, 8}, {7, 24}, {131, 768}, {9, 1096}};
  for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
    for (int variant = 0; variant < variants; variant++) {
      const trial plan = {.random = {shape},
                          .rows = shapes[shape][0],
                          .width = shapes[shape][1],
                          .variant = variant};
      const trial want = run(try_op, plan, train_cpu_f64_ops());
      const trial got = run(try_op, plan, ops);
      const trial again = run(try_op, plan, ops);
      for (int i = 0; i < want.used; i++) {
        compare(&want, &got.buffers[i], &want.buffers[i], &again.buffers[i]);
        free(want.buffers[i].result);
        free(got.buffers[i].result);
        free(again.buffers[i].result);
      }
    }
  }
}

#define TEST_OP(op, variants)                                                          \
  Test(cpu_ops, op##_matches_f64) { check_op(try_##op, (variants), train_cpu_ops()); } \
  Test(gpu_ops, op##_matches_f64) {                                                    \
    skip_without_gpu();                                                                \
    check_op(try_##op, (variants), train_cuda_ops());                                  \
  }

TEST_OP(to_narrow, 1)
TEST_OP(project, 2)
TEST_OP(multiply, 2)
TEST_OP(rotate, 3)
TEST_OP(add_norm, 3)
TEST_OP(add_norm_backward, 2)
TEST_OP(gelu, 2)
TEST_OP(gelu_backward, 2)
TEST_OP(cross_entropy, 2)
TEST_OP(add, 1)
TEST_OP(sum, 2)
TEST_OP(adamw, 2)

Test(cpu_ops, gelu_is_the_tanh_approximation) {
  const double in[] = {-3, -0.5, 0, 1, 4};
  double out[5];
  train_cpu_f64_ops()->gelu(out, in, 5);
  for (int i = 0; i < 5; i++) {
    const double inner = sqrt(2 / M_PI) * (in[i] + 0.044715 * pow(in[i], 3));
    cr_expect(fabs(out[i] - in[i] / 2 * (1 + tanh(inner))) < 1e-14, "at %g", in[i]);
  }
}

/* The sizes cross every edge of the CPU's blocks. */
Test(cpu_ops, a_projection_is_the_plain_sum_by_ascending_k) {
  trial t = {.ops = train_cpu_ops()};
  train_projection p = {.m = 259, .n = 19, .k = 300};
  const float *in = p.in = new_buffer(&t, "in", IG_F32, p.m * p.k, 0, 1);
  const float *weights = p.weights = new_buffer(&t, "weights", IG_F32, p.n * p.k, 0, 1);
  const float *out = p.out = new_buffer(&t, "out", IG_F32, p.m * p.n, 0, UNWRITTEN);
  t.ops->project(&p);
  int64_t wrong = 0;
  for (int64_t at = 0; at < p.m * p.n; at++) {
    float sum = 0;
    for (int64_t i = 0; i < p.k; i++) sum += in[at / p.n * p.k + i] * weights[at % p.n * p.k + i];
    wrong += out[at] != sum;
  }
  cr_expect_eq(wrong, 0);
  free_buffers(&t);
}

/* Each of these parts of the rows is projected alone, and must have the bits of the whole. */
static void expect_rows_of_their_own(const train_ops *ops, train_projection whole) {
  const int64_t parts[][2] = {{0, 1}, {whole.m - 1, 1}, {3, 2}, {5, 17}, {70, 129}};
  trial t = {.ops = ops};
  const ig_dtype dtype = whole.wide_out ? ops->wide : ops->narrow;
  whole.in = new_buffer(&t, "in", ops->narrow, whole.m * whole.k, 0, 1);
  whole.weights = new_buffer(&t, "weights", ops->narrow, whole.n * whole.k, 0, 1);
  whole.out = new_buffer(&t, "out", dtype, whole.m * whole.n, 0, UNWRITTEN);
  double *want = t.buffers[2].result;
  ops->project(&whole);
  train_read(ops, want, whole.out, dtype, whole.m * whole.n);
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    train_projection part = whole;
    part.in = train_element(whole.in, ops->narrow, parts[i][0] * whole.k);
    part.m = parts[i][1];
    part.out = new_buffer(&t, "part", dtype, part.m * part.n, 0, UNWRITTEN);
    double *got = t.buffers[t.used - 1].result;
    ops->project(&part);
    train_read(ops, got, part.out, dtype, part.m * part.n);
    cr_expect_eq(memcmp(got, want + parts[i][0] * whole.n, (size_t)(part.m * part.n) * sizeof *got),
                 0, "%ld rows from row %ld differ, with weights of %ld by %ld", part.m, parts[i][0],
                 whole.n, whole.k);
  }
  free_buffers(&t);
}

Test(cpu_ops, a_projected_row_has_bits_of_its_own) {
  expect_rows_of_their_own(train_cpu_ops(), (train_projection){.m = 301, .n = 42, .k = 520});
}

/* The shapes are those of the default model, and a small one. */
Test(gpu_ops, a_projected_row_has_bits_of_its_own) {
  skip_without_gpu();
  const int64_t shapes[][2] = {{2304, 768}, {768, 768}, {3072, 768},
                               {768, 3072}, {256, 768}, {24, 8}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    const train_projection whole = {
        .m = 2500, .n = shapes[i][0], .k = shapes[i][1], .wide_out = shapes[i][0] == 256};
    expect_rows_of_their_own(train_cuda_ops(), whole);
  }
}
