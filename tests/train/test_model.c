#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/train/message.h"
#include "drivers/train/text.h"
#include "gpu.h"
#include "support/random.h"

/* With a delimiter, the batch is packed. */
static train_model *model_with_batch(const train_ops *ops, train_sizes sizes,
                                     const char *delimiter) {
  train_model *model = train_model_new(ops, sizes, 7);
  train_text text = train_text_read(NULL, sizes.context);
  if (delimiter) train_text_divide(&text, delimiter);
  train_load_batch(model, text, 7, 1);
  if (delimiter) cr_assert_gt(model->documents, sizes.batch, "no row has two documents");
  train_text_free(text);
  return model;
}

/* Larger weights than the first ones, so that no softmax is flat and no GELU linear. */
static void enlarge_weights(train_model *model) {
  double *master = model->master;
  igh_random random = {3};
  for (int64_t i = 0; i < model->parameter_count; i++) master[i] = 0.4 * igh_random_normal(&random);
  model->ops->to_narrow(model->weights, master, model->parameter_count);
}

static double mean_loss(train_model *model) {
  const train_ops *ops = model->ops;
  void *sum = ops->alloc(sizeof(double));
  train_forward(model);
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

static void expect_finite_differences(train_sizes sizes, const char *delimiter) {
  omp_set_num_threads(1); /* thousands of tiny passes would only wait for their threads */
  train_model *model = model_with_batch(train_cpu_f64_ops(), sizes, delimiter);
  enlarge_weights(model);
  double *master = model->master;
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
    if (i >= model->sinks.offset) cr_assert_gt(fabs(slope), 1e-6, "sink %ld has no effect", i);
  }
  train_model_free(model);
}

Test(model, every_gradient_matches_finite_differences) {
  expect_finite_differences(
      (train_sizes){.layers = 2, .heads = 2, .width = 8, .context = 5, .batch = 2}, NULL);
}

#define EVERY_OPTION .kv_heads = 2, .window = 3, .sinks = true, .dropout = 0.25

Test(model, every_gradient_matches_finite_differences_with_every_option) {
  const train_sizes sizes = {
      .layers = 2, .heads = 4, .width = 8, .context = 7, .batch = 2, EVERY_OPTION};
  expect_finite_differences(sizes, NULL);
  expect_finite_differences(sizes, " ");
}

Test(model, logits_depend_on_the_order_of_earlier_bytes_and_on_no_later_one) {
  const train_sizes sizes = {.layers = 1, .heads = 2, .width = 16, .context = 4, .batch = 3};
  train_model *model = train_model_new(train_cpu_f64_ops(), sizes, 1);
  const int32_t inputs[] = {1, 2, 3, 4, /**/ 1, 2, 3, 9, /**/ 2, 1, 3, 4};
  model->ops->upload(model->inputs, inputs, sizeof inputs);
  train_forward(model);
  double(*logits)[4][TRAIN_VOCABULARY] = model->logits;
  cr_expect(fabs(logits[0][2][0] - logits[1][2][0]) < 1e-12);
  cr_expect(fabs(logits[0][2][0] - logits[2][2][0]) > 1e-6);

  const double in_batch = logits[0][2][0];
  train_extend(model, 0, 3);
  cr_expect(fabs(logits[0][2][0] - in_batch) < 1e-12, "the sampler's short forward differs");
  train_model_free(model);
}

static double logit_at(const train_model *model, int64_t token) {
  return ((const double *)model->logits)[token * TRAIN_VOCABULARY];
}

/* A logit after the last of `bytes`, as the sampler computes it. */
static double predicted(train_model *model, const char *bytes) {
  const int64_t length = (int64_t)strlen(bytes);
  for (int64_t i = 0; i < length; i++) model->inputs[i] = (unsigned char)bytes[i];
  train_extend(model, 0, length);
  return logit_at(model, length - 1);
}

Test(model, a_window_holds_exactly_its_bytes) {
  const train_sizes sizes = {
      .layers = 1, .heads = 2, .width = 8, .context = 5, .batch = 1, .window = 3};
  train_model *model = train_model_new(train_cpu_f64_ops(), sizes, 1);
  const double logit = predicted(model, "abcde");
  cr_expect(fabs(predicted(model, "xxcde") - logit) < 1e-12);
  cr_expect(fabs(predicted(model, "abxde") - logit) > 1e-6);
  train_model_free(model);
}

Test(model, grouped_heads_equal_full_heads_with_their_keys_and_values_repeated) {
  enum { WIDTH = 8, HEAD = 2 * WIDTH /* weights */, HEADS = 4, KV_HEADS = 2 };
  train_sizes sizes = {.layers = 1, .heads = HEADS, .width = WIDTH, .context = 5, .batch = 1};
  train_model *full = train_model_new(train_cpu_f64_ops(), sizes, 1);
  sizes.kv_heads = KV_HEADS;
  train_model *grouped = train_model_new(train_cpu_f64_ops(), sizes, 1);
  enlarge_weights(grouped);
  const double *from = grouped->master;
  double *to = full->master;
  const int64_t keys = full->layers->to_qkv.offset + (int64_t)HEADS * HEAD;
  memcpy(to, from, (size_t)keys * sizeof *to);
  for (int64_t head = 0; head < 2 * (int64_t)HEADS; head++) {
    memcpy(to + keys + head * HEAD, from + keys + head / (HEADS / KV_HEADS) * HEAD,
           HEAD * sizeof *to);
  }
  const int64_t rest = full->layers->from_heads.offset;
  memcpy(to + rest, from + grouped->layers->from_heads.offset,
         (size_t)(full->parameter_count - rest) * sizeof *to);
  full->ops->to_narrow(full->weights, to, full->parameter_count);
  cr_expect(fabs(predicted(full, "abcde") - predicted(grouped, "abcde")) < 1e-12);
  train_model_free(full);
  train_model_free(grouped);
}

Test(model, a_packed_document_gives_the_logits_that_it_gives_alone) {
  train_sizes sizes = {.layers = 2, .heads = 4, .width = 8, .context = 9, .batch = 2, EVERY_OPTION};
  sizes.dropout = 0;
  train_model *model = train_model_new(train_cpu_f64_ops(), sizes, 1);
  enlarge_weights(model);
  /* One byte longer than the context, so that both rows are its start. */
  train_text text = {.bytes = (const unsigned char *)"ab\n\ncdefgh", .length = 10};
  train_text_divide(&text, NULL);
  const double first = predicted(model, "ab\n\n");
  const double second_start = predicted(model, "c");
  const double second = predicted(model, "cdefg");
  train_load_batch(model, text, 1, 1);
  train_forward(model);
  for (int64_t row = 0; row < 18; row += 9) {
    cr_expect(fabs(logit_at(model, row + 3) - first) < 1e-12);
    cr_expect(fabs(logit_at(model, row + 4) - second_start) < 1e-12);
    cr_expect(fabs(logit_at(model, row + 8) - second) < 1e-12);
  }
  train_text_free(text);
  train_model_free(model);
}

Test(model, dropout_changes_with_the_step_and_is_off_in_prediction) {
  train_sizes sizes = {.layers = 1, .heads = 2, .width = 8, .context = 16, .batch = 1};
  train_model *plain = model_with_batch(train_cpu_f64_ops(), sizes, NULL);
  sizes.dropout = 0.5;
  train_model *model = model_with_batch(train_cpu_f64_ops(), sizes, NULL);
  const double loss = mean_loss(model);
  cr_expect_eq(mean_loss(model), loss);
  cr_expect_neq(mean_loss(plain), loss);
  model->step++;
  cr_expect_neq(mean_loss(model), loss);
  cr_expect_eq(predicted(model, "abcde"), predicted(plain, "abcde"));
  train_model_free(plain);
  train_model_free(model);
}

Test(model, sinks_are_trained_without_decay) {
  const train_sizes sizes = {
      .layers = 3, .heads = 1, .width = 2, .context = 1, .batch = 1, .sinks = true};
  train_model *model = train_model_new(train_cpu_f64_ops(), sizes, 1);
  const int64_t last = model->parameter_count - 1;
  double *master = model->master;
  master[last] = 2;
  ((double *)model->gradients)[last] = 3;
  train_update(model, 1, 0.5);
  cr_expect(fabs(master[last] - 1.5) < 1e-7, "%.9g", master[last]);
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

static void expect_close_step(train_sizes sizes, const char *delimiter) {
  skip_without_gpu();
  train_model *gpu = model_with_batch(train_cuda_ops(), sizes, delimiter);
  train_model *cpu = model_with_batch(train_cpu_ops(), sizes, delimiter);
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
    expect_close(pair, "qkv", got->qkv, IG_BF16, want->qkv, tokens * want->to_qkv.rows);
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
    train_matrix part = {layer->to_qkv.offset, sizes.width, sizes.width};
    for (int i = 0; i < 3; i++) {
      expect_close_gradient(pair, names[i], part);
      part.offset += part.rows * part.columns;
      part.rows = (layer->to_qkv.rows - sizes.width) / 2;
    }
  }
  if (sizes.sinks) expect_close_gradient(pair, "d sinks", cpu->sinks);
  expect_close_gradient(pair, "d embedding (from ig_scatter_add)", cpu->embedding);
  train_model_free(gpu);
  train_model_free(cpu);
}

Test(gpu_model, a_step_matches_the_cpu_with_heads_of_64) {
  expect_close_step(
      (train_sizes){.layers = 2, .heads = 2, .width = 128, .context = 256, .batch = 2}, NULL);
}

Test(gpu_model, a_step_matches_the_cpu_with_heads_of_128_and_a_ragged_context) {
  expect_close_step(
      (train_sizes){.layers = 1, .heads = 2, .width = 256, .context = 139, .batch = 3}, NULL);
}

Test(gpu_model, a_step_matches_the_cpu_with_every_option) {
  train_sizes sizes = {
      .layers = 2, .heads = 6, .width = 240, .context = 203, .batch = 3, EVERY_OPTION};
  sizes.window = 50;
  expect_close_step(sizes, NULL);
  expect_close_step(sizes, ",");
}
