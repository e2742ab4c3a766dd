/* The GPU's matrix products. cuBLAS is column-major, so it is asked for out^T = b^T a^T. */
#include <cublasLt.h>
#include <cublas_v2.h>

#include "kernels.h"
#include "message.h"
#include "support/element.h"

enum { WORKSPACE_BYTES = 32 << 20 };

static cublasHandle_t cublas;
static cublasLtHandle_t cublas_lt;
static const float one = 1;
static const float zero = 0;

static void check(cublasStatus_t status, const char *what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  train_fail("cuBLAS failed in %s: %s", what, cublasGetStatusString(status));
}

static void multiply(const train_product *p) {
  check(cublasGemmEx(cublas, CUBLAS_OP_N, p->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, (int)p->n,
                     (int)p->m, (int)p->k, &one, p->b, CUDA_R_16BF, (int)p->n, p->a, CUDA_R_16BF,
                     (int)(p->transpose_a ? p->m : p->k), &zero, p->out,
                     p->wide_out ? CUDA_R_32F : CUDA_R_16BF, (int)p->n, CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT),
        "multiply");
}

/* ---- Projections ----
 * Left to itself, cuBLAS chooses a kernel by the number of rows, and may split k among blocks. So
 * each shape of weights gets one algorithm that splits nothing, and keeps it for any rows. */

enum {
  TUNED_ROWS = 16384,  /* the default step's tokens */
  MOST_ROWS = 1 << 20, /* of one launch, which keeps any algorithm's grid within CUDA's limits */
  CANDIDATES = 32,
  ALIGNMENT = 16
};

typedef struct {
  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t weights, in, out;
} descriptors;

static void describe(descriptors *to, const train_projection *p, int64_t rows) {
  const int32_t transpose = CUBLAS_OP_T;
  const uint64_t n = (uint64_t)p->n;
  const uint64_t k = (uint64_t)p->k;
  check(cublasLtMatmulDescInit(&to->product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "project");
  check(cublasLtMatmulDescSetAttribute(&to->product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                       sizeof transpose),
        "project");
  check(cublasLtMatrixLayoutInit(&to->weights, CUDA_R_16BF, k, n, p->k), "project");
  check(cublasLtMatrixLayoutInit(&to->in, CUDA_R_16BF, k, (uint64_t)rows, p->k), "project");
  check(cublasLtMatrixLayoutInit(&to->out, p->wide_out ? CUDA_R_32F : CUDA_R_16BF, n,
                                 (uint64_t)rows, p->n),
        "project");
}

/* With no scheme of reduction and no workspace, no block can add to another's sum. */
static void prefer_unsplit(cublasLtMatmulPreference_t preference) {
  const struct {
    cublasLtMatmulPreferenceAttributes_t name;
    uint32_t value;
  } wishes[] = {{CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE},
                {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, ALIGNMENT},
                {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, ALIGNMENT},
                {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, ALIGNMENT},
                {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, ALIGNMENT}};
  check(cublasLtMatmulPreferenceInit(preference), "project");
  for (size_t i = 0; i < sizeof wishes / sizeof *wishes; i++) {
    check(cublasLtMatmulPreferenceSetAttribute(preference, wishes[i].name, &wishes[i].value,
                                               sizeof wishes[i].value),
          "project");
  }
}

static bool serves_one_row_unsplit(const cublasLtMatmulAlgo_t *algorithm,
                                   const train_projection *p) {
  int32_t splits = 0;
  size_t written = 0;
  check(cublasLtMatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits,
                                             sizeof splits, &written),
        "project");
  descriptors d;
  describe(&d, p, 1);
  cublasLtMatmulHeuristicResult_t result = {0};
  return (splits == 0 || splits == 1) &&
         cublasLtMatmulAlgoCheck(cublas_lt, &d.product, &d.weights, &d.in, &d.out, &d.out,
                                 algorithm, &result) == CUBLAS_STATUS_SUCCESS &&
         result.workspaceSize == 0;
}

/* The heuristic times nothing, so every run makes the same choice. */
static cublasLtMatmulAlgo_t choose_algorithm(const train_projection *p) {
  cublasLtMatmulPreferenceOpaque_t preference;
  prefer_unsplit(&preference);
  descriptors d;
  describe(&d, p, TUNED_ROWS);
  cublasLtMatmulHeuristicResult_t found[CANDIDATES];
  int count = 0;
  check(cublasLtMatmulAlgoGetHeuristic(cublas_lt, &d.product, &d.weights, &d.in, &d.out, &d.out,
                                       &preference, CANDIDATES, found, &count),
        "the choice of a projection's algorithm");
  for (int i = 0; i < count; i++) {
    if (found[i].state == CUBLAS_STATUS_SUCCESS && serves_one_row_unsplit(&found[i].algo, p)) {
      return found[i].algo;
    }
  }
  train_fail("cuBLAS has no unsplit product with %d by %d weights; try another --width", (int)p->n,
             (int)p->k);
}

static const cublasLtMatmulAlgo_t *algorithm_for(const train_projection *p) {
  static struct choice {
    train_projection shape;
    cublasLtMatmulAlgo_t algorithm;
    struct choice *next;
  } * choices;
  for (const struct choice *at = choices; at; at = at->next) {
    if (at->shape.n == p->n && at->shape.k == p->k && at->shape.wide_out == p->wide_out) {
      return &at->algorithm;
    }
  }
  struct choice *added = train_calloc(1, sizeof *added);
  *added = (struct choice){*p, choose_algorithm(p), choices};
  choices = added;
  return &added->algorithm;
}

static void project(const train_projection *p) {
  const cublasLtMatmulAlgo_t *algorithm = algorithm_for(p);
  const size_t in_bytes = igh_dtype_bytes(IG_BF16);
  const size_t out_bytes = igh_dtype_bytes(p->wide_out ? IG_F32 : IG_BF16);
  for (int64_t row = 0; row < p->m; row += MOST_ROWS) {
    descriptors d;
    describe(&d, p, p->m - row < MOST_ROWS ? p->m - row : MOST_ROWS);
    const void *in = (const char *)p->in + (size_t)(row * p->k) * in_bytes;
    void *out = (char *)p->out + (size_t)(row * p->n) * out_bytes;
    check(cublasLtMatmul(cublas_lt, &d.product, &one, p->weights, &d.weights, in, &d.in, &zero, out,
                         &d.out, out, &d.out, algorithm, NULL, 0, NULL),
          "project");
  }
}

/* With one stream, a workspace of its own and atomics off (its default), cuBLAS repeats its bits.
 */
void train_set_products(train_ops *ops) {
  void *workspace = NULL;
  train_check_cuda(cudaMalloc(&workspace, WORKSPACE_BYTES), "start-up");
  check(cublasCreate(&cublas), "start-up");
  check(cublasSetWorkspace(cublas, workspace, WORKSPACE_BYTES), "start-up");
  check(cublasSetMathMode(cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "start-up");
  check(cublasLtCreate(&cublas_lt), "start-up");
  ops->multiply = multiply;
  ops->project = project;
}
