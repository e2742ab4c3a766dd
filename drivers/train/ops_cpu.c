/* The ops on the host. This file is compiled once for f32 and once, with TRAIN_F64, for f64.
 * Threads split outputs and never a sum, so their number changes no bit. */
#include <cblas.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>
#include <unistd.h>

#include "ops.h"

#ifdef TRAIN_F64
typedef double real;
#define REAL_DTYPE IG_F64
#define REAL_GEMM cblas_dgemm
#define REAL_OPS train_cpu_f64_ops
#define REAL_ADD_TILE add_tile_f64
#else
typedef float real;
#define REAL_DTYPE IG_F32
#define REAL_GEMM cblas_sgemm
#define REAL_OPS train_cpu_ops
#define REAL_ADD_TILE add_tile_f32
#endif

/* Wider vectors change no bit, since lanes hold different outputs and nothing is fused. Some
 * compilers export a clone's dispatcher, so such a function has a name for each type. */
#ifdef __x86_64__
#define FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH
#endif

enum { PANEL_ROWS = 64 };
enum { TILE_ROWS = 4, TILE_COLUMNS = 16, BLOCK_ROWS = 256, BLOCK_DEPTH = 256 };

/* NULL with any other BLAS. */
// NOLINTNEXTLINE(readability-redundant-declaration): this one makes it weak
__attribute__((weak)) void openblas_set_num_threads(int threads);

static void *host_alloc(size_t bytes) {
  /* The kernel may promise more than it has, and kill the process later. */
  const size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
  return bytes < installed ? calloc(bytes, 1) : NULL;
}

static void copy(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); }

static void to_narrow(void *narrow, const void *wide, int64_t count) {
  copy(narrow, wide, (size_t)count * sizeof(real));
}

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

typedef real tile_row[TILE_COLUMNS];

FOR_EACH_VECTOR_WIDTH static void REAL_ADD_TILE(tile_row *restrict sums, const real *const *in,
                                                const real *restrict weights, int64_t depth) {
  for (int64_t i = 0; i < depth; i++) {
    for (int row = 0; row < TILE_ROWS; row++) {
      const real factor = in[row][i];
      /* GCC would unroll this loop first, and then leave it scalar. */
#pragma GCC unroll 1
      for (int column = 0; column < TILE_COLUMNS; column++) {
        sums[row][column] += factor * weights[i * TILE_COLUMNS + column];
      }
    }
  }
}

/* Past the edges a tile repeats the last row and column, and those sums are dropped. */
static void project_block(const train_projection *p, int64_t first_row, int64_t first_column) {
  const int64_t rows = lesser(BLOCK_ROWS, p->m - first_row);
  const int64_t columns = lesser(TILE_COLUMNS, p->n - first_column);
  tile_row sums[BLOCK_ROWS];
  real weights[BLOCK_DEPTH * TILE_COLUMNS];
  memset(sums, 0, (size_t)(rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS * sizeof *sums);
  for (int64_t first = 0; first < p->k; first += BLOCK_DEPTH) {
    const int64_t depth = lesser(BLOCK_DEPTH, p->k - first);
    for (int column = 0; column < TILE_COLUMNS; column++) {
      const real *from =
          (const real *)p->weights + (first_column + lesser(column, columns - 1)) * p->k;
      for (int64_t i = 0; i < depth; i++) weights[i * TILE_COLUMNS + column] = from[first + i];
    }
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
      const real *in[TILE_ROWS];
      for (int i = 0; i < TILE_ROWS; i++) {
        in[i] = (const real *)p->in + (first_row + lesser(row + i, rows - 1)) * p->k + first;
      }
      REAL_ADD_TILE(&sums[row], in, weights, depth);
    }
  }
  for (int64_t row = 0; row < rows; row++) {
    copy((real *)p->out + (first_row + row) * p->n + first_column, sums[row],
         (size_t)columns * sizeof(real));
  }
}

/* A BLAS chooses its kernels by the sizes and the edges, and a row's bits follow that choice. Here
 * every output is one sum, by ascending k. */
static void project(const train_projection *p) {
#pragma omp parallel for collapse(2) schedule(dynamic) if (p->m > TILE_ROWS)
  for (int64_t row = 0; row < p->m; row += BLOCK_ROWS) {
    for (int64_t column = 0; column < p->n; column += TILE_COLUMNS) project_block(p, row, column);
  }
}

static void multiply(const train_product *p) {
  const int a_stride = (int)(p->transpose_a ? p->m : p->k);
#pragma omp parallel for schedule(dynamic)
  for (int64_t row = 0; row < p->m; row += PANEL_ROWS) {
    const int rows = (int)lesser(PANEL_ROWS, p->m - row);
    const real *a = (const real *)p->a + (p->transpose_a ? row : row * p->k);
    REAL_GEMM(CblasRowMajor, p->transpose_a ? CblasTrans : CblasNoTrans, CblasNoTrans, rows,
              (int)p->n, (int)p->k, 1, a, a_stride, p->b, (int)p->n, 0, (real *)p->out + row * p->n,
              (int)p->n);
  }
}

static void rotate(const train_rotation *r) {
  for (int64_t row = 0; row < r->rows; row++) {
    const int64_t position = r->positions ? r->positions[row] : row % r->length;
    const real *angles = (const real *)r->angles + position * r->head_dim;
    for (int64_t head = 0; head < r->heads; head++) {
      real *x = (real *)r->x + row * r->stride + head * r->head_dim;
      for (int64_t i = 0; i < r->head_dim; i += 2) {
        const real cosine = angles[i];
        const real sine = r->inverse ? -angles[i + 1] : angles[i + 1];
        const real turned = x[i] * cosine - x[i + 1] * sine;
        x[i + 1] = x[i] * sine + x[i + 1] * cosine;
        x[i] = turned;
      }
    }
  }
}

static double dot(const real *a, const real *b, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count; i++) total += (double)a[i] * b[i];
  return total;
}

static void add_norm(void *normed, void *scales, void *residual, const void *branch, int64_t rows,
                     int64_t width) {
  for (int64_t row = 0; row < rows; row++) {
    real *x = (real *)residual + row * width;
    if (branch) {
      for (int64_t i = 0; i < width; i++) x[i] += ((const real *)branch)[row * width + i];
    }
    const real scale = (real)(1 / sqrt(dot(x, x, width) / (double)width + TRAIN_NORM_EPSILON));
    ((real *)scales)[row] = scale;
    for (int64_t i = 0; i < width; i++) ((real *)normed)[row * width + i] = x[i] * scale;
  }
}

static void add_norm_backward(void *d_residual, void *d_branch, const void *d_normed,
                              const void *normed, const void *scales, int64_t rows, int64_t width,
                              bool first) {
  for (int64_t row = 0; row < rows; row++) {
    const real *y = (const real *)normed + row * width;
    const real *dy = (const real *)d_normed + row * width;
    real *dx = (real *)d_residual + row * width;
    const real along = (real)(dot(dy, y, width) / (double)width);
    const real scale = ((const real *)scales)[row];
    for (int64_t i = 0; i < width; i++) {
      dx[i] = (first ? 0 : dx[i]) + scale * (dy[i] - y[i] * along);
    }
  }
  to_narrow(d_branch, d_residual, rows * width);
}

static real gelu_gate(real x) {
  return 1 / (1 + exp(-x * ((real)TRAIN_GELU_LINEAR + (real)TRAIN_GELU_CUBIC * x * x)));
}

static void gelu(void *out, const void *in, int64_t count) {
  const real *x = in;
#pragma omp parallel for
  for (int64_t i = 0; i < count; i++) ((real *)out)[i] = x[i] * gelu_gate(x[i]);
}

static void gelu_backward(void *gradient, const void *in, int64_t count) {
#pragma omp parallel for
  for (int64_t i = 0; i < count; i++) {
    const real x = ((const real *)in)[i];
    const real gate = gelu_gate(x);
    const real slope = (real)TRAIN_GELU_LINEAR + 3 * (real)TRAIN_GELU_CUBIC * x * x;
    ((real *)gradient)[i] *= gate + x * gate * (1 - gate) * slope;
  }
}

static void cross_entropy(void *losses, void *d_logits, const void *logits, const int32_t *targets,
                          int64_t rows, int64_t all_rows) {
  for (int64_t row = 0; row < rows; row++) {
    const real *x = (const real *)logits + row * TRAIN_VOCABULARY;
    real *dx = (real *)d_logits + row * TRAIN_VOCABULARY;
    real top = x[0];
    for (int i = 1; i < TRAIN_VOCABULARY; i++) top = x[i] > top ? x[i] : top;
    double total = 0;
    for (int i = 0; i < TRAIN_VOCABULARY; i++) {
      dx[i] = exp(x[i] - top);
      total += dx[i];
    }
    ((real *)losses)[row] = (real)(log(total) + (top - x[targets[row]]));
    for (int i = 0; i < TRAIN_VOCABULARY; i++) {
      dx[i] = (real)((dx[i] / total - (i == targets[row])) / (double)all_rows);
    }
  }
}

static void add(void *sums, const void *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) ((real *)sums)[i] += ((const real *)values)[i];
}

static void sum(void *out, const void *values, int64_t count, bool squares) {
  const real *x = values;
  double total = 0;
  for (int64_t i = 0; i < count; i++) total += squares ? (double)x[i] * x[i] : x[i];
  *(real *)out = (real)total;
}

static void adamw(const train_adamw *u) {
  const double norm = sqrt((double)*(const real *)u->squared_norm);
  const double clip = norm > u->max_norm ? u->max_norm / norm : 1;
  real *master = u->master;
#pragma omp parallel for
  for (int64_t i = 0; i < u->count; i++) {
    const double gradient = ((const real *)u->gradients)[i] * clip;
    const double mean = u->beta1 * ((real *)u->mean)[i] + (1 - u->beta1) * gradient;
    const double variance =
        u->beta2 * ((real *)u->variance)[i] + (1 - u->beta2) * gradient * gradient;
    const double step =
        mean * u->mean_correction / (sqrt(variance * u->variance_correction) + u->epsilon);
    ((real *)u->mean)[i] = (real)mean;
    ((real *)u->variance)[i] = (real)variance;
    master[i] = (real)(master[i] - u->rate * (step + u->decay * master[i]));
  }
  to_narrow(u->weights, master, u->count);
}

const train_ops *REAL_OPS(void) {
  static const train_ops ops = {
      .backend = IG_CPU,
      .narrow = REAL_DTYPE,
      .wide = REAL_DTYPE,
      .alloc = host_alloc,
      .free = free,
      .upload = copy,
      .download = copy,
      .to_narrow = to_narrow,
      .project = project,
      .multiply = multiply,
      .rotate = rotate,
      .add_norm = add_norm,
      .add_norm_backward = add_norm_backward,
      .gelu = gelu,
      .gelu_backward = gelu_backward,
      .cross_entropy = cross_entropy,
      .add = add,
      .sum = sum,
      .adamw = adamw,
  };
  /* Its own threads would fight OpenMP's for the cores, and split products by their number. */
  if (openblas_set_num_threads) openblas_set_num_threads(1);
  return &ops;
}
