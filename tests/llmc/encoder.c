/* The shim's encoder backward against sums in f64. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "support/element.h"
#include "tests/llmc/support.h"

enum { VOCABULARY = 300, POSITIONS = 70 };
enum { DWTE, DWPE, DOUT, TOKENS, TENSORS };

typedef struct {
  int B, T, C;
  igh_tensor tensors[TENSORS];
} batch;

/* A third of the tokens are one token, and the others go up to `greatest`, which comes last. */
static batch batch_new(ig_dtype dtype, int B, int T, int C, int greatest) {
  const ig_tensor shapes[TENSORS] = {
      ig_tensor2(NULL, dtype, VOCABULARY, C), ig_tensor2(NULL, dtype, POSITIONS, C),
      ig_tensor3(NULL, dtype, B, T, C), ig_tensor2(NULL, IG_I32, B, T)};
  batch b = {B, T, C};
  for (int i = 0; i < TENSORS; i++) b.tensors[i] = igh_tensor_new(IG_CUDA, shapes[i], NULL);
  for (int i = 0; i < TOKENS; i++) igh_tensor_randomise(&b.tensors[i], (igh_random){i}, 0, 1);
  igh_random random = {7};
  int *tokens = b.tensors[TOKENS].host;
  for (int i = 0; i < B * T; i++) {
    tokens[i] = i % 3 ? (int)igh_random_between(&random, 0, greatest) : greatest / 2;
  }
  tokens[B * T - 1] = greatest;
  return b;
}

static void batch_free(batch *b) {
  for (int i = 0; i < TENSORS; i++) igh_tensor_free(&b->tensors[i]);
}

static void add_gradients(const igt_loop *loop, batch *b, unsigned seed) {
  igh_tensor *t = b->tensors;
  for (int i = 0; i < TENSORS; i++) igh_tensor_upload(&t[i]);
  loop->shim->encoder_backward(t[DWTE].view.data, t[DWPE].view.data, t[DOUT].view.data,
                               t[TOKENS].view.data, t[TOKENS].host, b->B, b->T, b->C, seed,
                               loop->stream);
  igt_wait();
  for (int i = 0; i < TENSORS; i++) cr_assert(igh_tensor_download(&t[i]), "tensor %d overran", i);
}

typedef struct {
  double value, magnitude;
  int terms;
} sum;

/* What a table should hold after the call. */
static sum *sums_for(const batch *b, int table) {
  const igh_tensor *old = &b->tensors[table];
  const int *tokens = b->tensors[TOKENS].host;
  sum *sums = igh_calloc(old->count, sizeof *sums);
  for (int64_t i = 0; i < old->count; i++) {
    sums[i] = (sum){igh_tensor_get(old, i), fabs(igh_tensor_get(old, i))};
  }
  for (int64_t i = 0; i < b->tensors[DOUT].count; i++) {
    const int64_t place = i / b->C;
    const int64_t row = table == DWTE ? tokens[place] : place % b->T;
    const double term = igh_tensor_get(&b->tensors[DOUT], i);
    sum *to = &sums[row * b->C + i % b->C];
    *to = (sum){to->value + term, to->magnitude + fabs(term), to->terms + 1};
  }
  return sums;
}

/* An f32 sum, and then one rounding, which in bf16 may go to either neighbour. */
static void expect_sums(const igh_tensor *table, sum *sums) {
  const ig_dtype dtype = table->view.dtype;
  const double rounding = igh_epsilon(dtype) * (dtype == IG_BF16 ? 1 : 0.5);
  for (int64_t i = 0; i < table->count; i++) {
    const sum want = sums[i];
    const double got = igh_tensor_get(table, i);
    const double allowed = want.magnitude * want.terms * FLT_EPSILON + rounding * fabs(want.value);
    if (want.terms ? fabs(got - want.value) <= allowed : got == want.value) continue;
    cr_assert_fail("[%d] is %g, not %g, of %d terms", (int)i, got, want.value, want.terms);
  }
  free(sums);
}

static void check_sums(ig_dtype dtype) {
  static const int cases[][4] = {{1, 1, 8, 0},
                                 {4, POSITIONS, 48, VOCABULARY - 1},
                                 {70, 3, 16, 9},
                                 {3, 11, 13, VOCABULARY / 2}};
  const igt_loop loop = igt_start(dtype);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    batch b = batch_new(dtype, cases[i][0], cases[i][1], cases[i][2], cases[i][3]);
    sum *tokens = sums_for(&b, DWTE);
    sum *positions = sums_for(&b, DWPE);
    add_gradients(&loop, &b, 5);
    expect_sums(&b.tensors[DWTE], tokens);
    expect_sums(&b.tensors[DWPE], positions);
    batch_free(&b);
  }
  igt_finish(&loop);
}

Test(llmc_encoder, adds_to_old_gradients_in_bf16) { check_sums(IG_BF16); }
Test(llmc_encoder, adds_to_old_gradients_in_fp16) { check_sums(IG_F16); }
Test(llmc_encoder, adds_to_old_gradients_in_fp32) { check_sums(IG_F32); }

Test(llmc_encoder, the_seed_decides_the_bits) {
  const igt_loop loop = igt_start(IG_BF16);
  const unsigned seeds[] = {1, 2, 1};
  batch runs[3];
  for (int i = 0; i < 3; i++) {
    runs[i] = batch_new(IG_BF16, 3, 20, 32, 40);
    add_gradients(&loop, &runs[i], seeds[i]);
  }
  for (int table = DWTE; table <= DWPE; table++) {
    cr_expect_neq(igh_tensor_first_difference(&runs[0].tensors[table], &runs[1].tensors[table]),
                  -1);
    cr_expect_eq(igh_tensor_first_difference(&runs[0].tensors[table], &runs[2].tensors[table]), -1);
  }
  for (int i = 0; i < 3; i++) batch_free(&runs[i]);
  igt_finish(&loop);
}

/* Each element is 1 and gets a quarter of its last place, which rounding to nearest would lose. */
Test(llmc_encoder, small_gradients_survive_by_independent_draws) {
  enum { C = 4096 };
  const igt_loop loop = igt_start(IG_BF16);
  batch b = batch_new(IG_BF16, 1, 1, C, 0);
  for (int c = 0; c < C; c++) {
    igh_tensor_set(&b.tensors[DWTE], c, 1);
    igh_tensor_set(&b.tensors[DWPE], c, 1);
    igh_tensor_set(&b.tensors[DOUT], c, igh_epsilon(IG_BF16) / 4);
  }
  add_gradients(&loop, &b, 3);
  double tokens = 0;
  double positions = 0;
  double both = 0;
  for (int c = 0; c < C; c++) {
    const bool token_rose = igh_tensor_get(&b.tensors[DWTE], c) > 1;
    const bool position_rose = igh_tensor_get(&b.tensors[DWPE], c) > 1;
    tokens += token_rose;
    positions += position_rose;
    both += token_rose && position_rose;
  }
  /* Four standard deviations. */
  cr_expect_float_eq(tokens / C, 1.0 / 4, 0.027);
  cr_expect_float_eq(positions / C, 1.0 / 4, 0.027);
  cr_expect_float_eq(both / C, 1.0 / 16, 0.015);
  batch_free(&b);
  igt_finish(&loop);
}
