/* Dense host tensors, and calls of the reference on them. */
#ifndef TESTS_REFERENCE_TRIAL_H
#define TESTS_REFERENCE_TRIAL_H

#include <criterion/criterion.h>
#include <math.h>

#include "isograd.h"
#include "support/element.h"
#include "support/random.h"

/* Every tensor lives until its test ends. */
void free_tensors(void);
#define SUITE(name) TestSuite(name, .fini = free_tensors)

#define COUNT(array) ((int64_t)(sizeof(array) / sizeof *(array)))
#define DOUBLES(...) (const double[]){__VA_ARGS__}, COUNT(((const double[]){__VA_ARGS__}))
#define INTEGERS(dtype, ...) \
  integers(dtype, (const int64_t[]){__VA_ARGS__}, COUNT(((const int64_t[]){__VA_ARGS__})))

/* These take the dtype and shape of `like`. A blank tensor is all NaN. */
ig_tensor blank(ig_tensor like);
ig_tensor filled(ig_tensor like, double value);
ig_tensor listed(ig_tensor like, const double *values, int64_t count);
ig_tensor noise(ig_tensor like);
ig_tensor copy_of(ig_tensor like);
ig_tensor integers(ig_dtype dtype, const int64_t *values, int64_t count);

int64_t size_of(ig_tensor tensor);
double get(ig_tensor tensor, int64_t index);
void set(ig_tensor tensor, int64_t index, double value);
/* Narrows an f64 tensor like q to some of its rows. */
void keep_rows(ig_tensor *tensor, int64_t first, int64_t count);
bool same_bits(ig_tensor a, ig_tensor b);
/* Equal but for f64 rounding. NaN is near nothing. */
bool near(double got, double wanted);
void expect_values(ig_tensor tensor, const double *wanted, int64_t count);
void expect_near(ig_tensor got, ig_tensor wanted);

typedef struct {
  int64_t batch, seq_q, seq_k, heads_q, heads_k, dim, dim_v;
} sizes;

typedef struct {
  ig_attention args;
  ig_attention_grads grads;
} trial;

/* All f64: random inputs and d_o, blank outputs. */
trial new_trial(sizes n);
/* One head with Q = 0 and V the identity, so that O is the matrix of weights. */
trial weights_trial(int64_t seq_q, int64_t seq_k);
/* Gives a trial blank outputs of its own. */
trial renewed(trial t);

/* o, lse, max_logit, then the gradients. */
enum { FIRST_GRADIENT = 3, OUTPUTS = 8 };
ig_tensor *output_of(trial *t, int index);
bool same_outputs(trial a, trial b);

/* Each returns the faults. */
uint32_t forward(const trial *t);
uint32_t backward(const trial *t);
uint32_t both_passes(const trial *t);
uint32_t gather(ig_rows rows);
uint32_t scatter_add(ig_rows rows);
ig_tensor dropout_mask(const trial *t);

#endif
