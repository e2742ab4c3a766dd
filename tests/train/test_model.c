#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "drivers/train/message.h"
#include "drivers/train/text.h"
#include "fuzz/harness/random.h"
#include "gpu.h"

static train_model *model_with_batch(const train_ops *ops, train_sizes sizes) {
  train_model *model = train_model_new(ops, sizes, 7);
  train_load_batch(model, train_text_read(NULL, sizes.context), 7, 1);
  return model;
}

static double mean_loss(train_model *model) {
  const train_ops *ops = model->ops;
  void *sum = ops->alloc(sizeof(double));
  train_forward(model, model->sizes.batch, model->sizes.context);
  train_loss(model, sum);
  double loss = 0;
  train_read(ops, &loss, sum, ops->wide, 1);
  ops->free(sum);
  return loss / (double)(model->sizes.batch * model->sizes.context);
}

static double loss_with(train_model *model, int64_t parameter, double value) {
  ((double *)model->master)[parameter] = ((double *)model->weights)[parameter] = value;
  return mean_loss(model);
}

Test(model, every_gradient_matches_finite_differences) {
  omp_set_num_threads(1); /* thousands of tiny passes would only wait for their threads */
  const train_sizes sizes = {.layers = 2, .heads = 2, .width = 8, .context = 5, .batch = 2};
  train_model *model = model_with_batch(train_cpu_f64_ops(), sizes);
  /* Larger weights than the first ones, so that no softmax is flat and no GELU linear. */
  double *master = model->master;
  igh_random random = {3};
  for (int64_t i = 0; i < model->parameter_count; i++) master[i] = 0.4 * igh_random_normal(&random);
  model->ops->to_narrow(model->weights, master, model->parameter_count);
  for (int pass = 0; pass < 2; pass++) { /* the second must not add to the first */
    mean_loss(model);
    train_backward(model);
  }

  const double *gradients = model->gradients;
  const double step = 1e-5;
  for (int64_t i = 0; i < model->parameter_count; i++) {
    const double value = master[i];
    const double above = loss_with(model, i, value + step);
    const double slope = (above - loss_with(model, i, value - step)) / (2 * step);
    master[i] = ((double *)model->weights)[i] = value;
    cr_assert(fabs(gradients[i] - slope) <= 1e-9 + 1e-7 * fabs(slope),
              "parameter %ld: gradient %.12g, finite difference %.12g", i, gradients[i], slope);
  }
  train_model_free(model);
}

Test(model, logits_depend_on_the_order_of_earlier_bytes_and_on_no_later_one) {
  const train_sizes sizes = {.layers = 1, .heads = 2, .width = 16, .context = 4, .batch = 3};
  train_model *model = train_model_new(train_cpu_f64_ops(), sizes, 1);
  const int32_t inputs[] = {1, 2, 3, 4, /**/ 1, 2, 3, 9, /**/ 2, 1, 3, 4};
  model->ops->upload(model->inputs, inputs, sizeof inputs);
  train_forward(model, 3, 4);
  double(*logits)[4][TRAIN_VOCABULARY] = model->logits;
  cr_expect(fabs(logits[0][2][0] - logits[1][2][0]) < 1e-12);
  cr_expect(fabs(logits[0][2][0] - logits[2][2][0]) > 1e-6);

  const double in_batch = logits[0][2][0];
  train_forward(model, 1, 3);
  cr_expect(fabs(logits[0][2][0] - in_batch) < 1e-12, "the sampler's short forward differs");
  train_model_free(model);
}

/* Worked out on paper. Step 1 has the gradient (3, 4), clipped to (0.6, 0.8), and Adam's first step
 * is its sign. Step 2 has (-0.3, 0), which is not clipped. */
Test(model, two_updates_follow_adamw_with_clipping) {
  const train_sizes sizes = {.layers = 1, .heads = 1, .width = 2, .context = 1, .batch = 1};
  train_model *model = train_model_new(train_cpu_f64_ops(), sizes, 1);
  double *master = model->master;
  double *gradients = model->gradients;
  master[0] = 2;
  gradients[0] = 3;
  gradients[1] = 4;
  train_update(model, 1, 0.5);
  cr_expect(fabs(master[0] - 1.4) < 1e-7, "%.9g", master[0]);

  gradients[0] = -0.3;
  gradients[1] = 0;
  train_update(model, 2, 0.5);
  const double want = 1.4 * 0.95 - 0.5 * (0.024 / 0.19) / sqrt(0.0216 / 0.0975);
  cr_expect(fabs(master[0] - want) < 1e-7, "%.9g, not %.9g", master[0], want);
  train_model_free(model);
}

Test(text, bigram_entropy_is_that_of_a_byte_given_the_one_before) {
  /* Half of the pairs start with a, which b and c follow equally often. */
  const train_text text = {.bytes = (const unsigned char *)"abacabaca", .length = 9};
  cr_expect(fabs(train_bigram_entropy(text) - log(2) / 2) < 1e-15);
}

/* ---- One step on the GPU against the CPU, in the order of the computation ---- */

typedef struct {
  const train_model *gpu, *cpu;
  int64_t layer;
} model_pair;

/* bf16 rounds by up to 0.4% a dozen times a layer; a wrong term is off by far more than 5%. */
static void expect_close(model_pair pair, const char *name, const void *on_gpu, ig_dtype dtype,
                         const float *want, int64_t count) {
  double *got = train_calloc((size_t)count, sizeof *got);
  train_read(pair.gpu->ops, got, on_gpu, dtype, count);
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < count; i++) {
    error += (got[i] - want[i]) * (got[i] - want[i]);
    size += (double)want[i] * want[i];
  }
  cr_expect(sqrt(error / size) < 0.05, "layer %ld, %s: relative error %g; starts %g, not %g",
            pair.layer, name, sqrt(error / size), got[0], want[0]);
  free(got);
}

static void expect_close_gradient(model_pair pair, const char *name, train_matrix matrix) {
  expect_close(pair, name, (const float *)pair.gpu->gradients + matrix.offset, IG_F32,
               (const float *)pair.cpu->gradients + matrix.offset, matrix.rows * matrix.columns);
}

static void expect_close_step(train_sizes sizes) {
  skip_without_gpu();
  train_model *gpu = model_with_batch(train_cuda_ops(), sizes);
  train_model *cpu = model_with_batch(train_cpu_ops(), sizes);
  cr_expect_eq(train_model_hash(gpu), train_model_hash(cpu), "the first weights differ");
  const double got_loss = mean_loss(gpu);
  const double want_loss = mean_loss(cpu);
  const int64_t tokens = sizes.batch * sizes.context;
  const int64_t count = tokens * sizes.width;
  model_pair pair = {gpu, cpu, 0};
  for (; pair.layer < sizes.layers; pair.layer++) {
    const train_layer *got = &gpu->layers[pair.layer];
    const train_layer *want = &cpu->layers[pair.layer];
    expect_close(pair, "input (in layer 0, from ig_gather)", got->attention_in.values, IG_BF16,
                 want->attention_in.values, count);
    expect_close(pair, "qkv", got->qkv, IG_BF16, want->qkv, 3 * count);
    expect_close(pair, "attention's O", got->attended, IG_BF16, want->attended, count);
    expect_close(pair, "attention's LSE", got->lse, IG_F32, want->lse, tokens * sizes.heads);
    expect_close(pair, "activated", got->activated, IG_BF16, want->activated, 4 * count);
  }
  cr_expect(fabs(got_loss - want_loss) < 0.01, "loss %g, not %g", got_loss, want_loss);

  train_backward(gpu);
  train_backward(cpu);
  expect_close_gradient(pair, "d to_logits", cpu->to_logits);
  while (pair.layer-- > 0) {
    const train_layer *layer = &cpu->layers[pair.layer];
    expect_close_gradient(pair, "d down", layer->down);
    expect_close_gradient(pair, "d up", layer->up);
    expect_close_gradient(pair, "d from_heads", layer->from_heads);
    const char *names[] = {"attention's dQ", "attention's dK", "attention's dV"};
    for (int part = 0; part < 3; part++) {
      const int64_t offset = layer->to_qkv.offset + part * sizes.width * sizes.width;
      expect_close_gradient(pair, names[part], (train_matrix){offset, sizes.width, sizes.width});
    }
  }
  expect_close_gradient(pair, "d embedding (from ig_scatter_add)", cpu->embedding);
  train_model_free(gpu);
  train_model_free(cpu);
}

Test(gpu_model, a_step_matches_the_cpu_with_heads_of_64) {
  expect_close_step(
      (train_sizes){.layers = 2, .heads = 2, .width = 128, .context = 256, .batch = 2});
}

Test(gpu_model, a_step_matches_the_cpu_with_heads_of_128_and_a_ragged_context) {
  expect_close_step(
      (train_sizes){.layers = 1, .heads = 2, .width = 256, .context = 139, .batch = 3});
}
