/* The sampler, on its paged cache, against the training forward. */
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/train/message.h"
#include "drivers/train/sample.h"
#include "gpu.h"

typedef double logit_row[TRAIN_VOCABULARY];

static train_text text_for(train_sizes sizes, const char *delimiter) {
  train_text text = train_text_read(NULL, sizes.context);
  if (delimiter) train_text_divide(&text, delimiter);
  return text;
}

/* A few large steps move the sinks from zero, and make the softmax uneven. */
static train_model *trained_model(const train_ops *ops, train_sizes sizes, train_text text) {
  omp_set_num_threads(1); /* hundreds of tiny passes would only wait for their threads */
  train_model *model = train_model_new(ops, sizes, 7);
  void *loss = ops->alloc(sizeof(double));
  for (int64_t step = 1; step <= 3; step++) {
    train_load_batch(model, text, 7, step);
    train_forward(model);
    train_loss(model, loss);
    train_backward(model);
    train_update(model, step, 1 / (double)sizes.width);
  }
  ops->free(loss);
  return model;
}

static logit_row *training_logits(train_model *model) {
  const int64_t tokens = model->sizes.batch * model->sizes.context;
  logit_row *logits = train_calloc((size_t)tokens, sizeof *logits);
  train_forward(model);
  train_read(model->ops, *logits, model->logits, model->ops->wide, tokens * TRAIN_VOCABULARY);
  return logits;
}

/* The first logit that is not finite or differs in its bits, or -1. */
static int first_difference(const double *got, const double *want) {
  for (int i = 0; i < TRAIN_VOCABULARY; i++) {
    if (!isfinite(got[i]) || got[i] != want[i] || !signbit(got[i]) != !signbit(want[i])) return i;
  }
  return -1;
}

/* Row 0 is decoded from its first byte. Later rows have longer prompts, and row 1 goes on in
 * chunks. */
static void expect_the_bits_of_training(const train_ops *ops, train_sizes sizes,
                                        const char *delimiter) {
  const train_text text = text_for(sizes, delimiter);
  train_model *model = trained_model(ops, sizes, text);
  train_load_batch(model, text, 7, 4);
  if (delimiter) cr_assert_gt(model->documents, sizes.batch, "no row has two documents");
  logit_row *want = training_logits(model);
  int32_t *inputs = train_calloc((size_t)(sizes.batch * sizes.context), sizeof *inputs);
  ops->download(inputs, model->inputs, (size_t)(sizes.batch * sizes.context) * sizeof *inputs);

  unsigned char *bytes = train_calloc((size_t)sizes.context, 1);
  for (int64_t row = 0; row < sizes.batch; row++) {
    for (int64_t i = 0; i < sizes.context; i++)
      bytes[i] = (unsigned char)inputs[row * sizes.context + i];
    train_sampler sampler = train_sampler_new(model, text);
    for (int64_t count = 1 + row * sizes.context / sizes.batch; count <= sizes.context;
         count += row == 1 ? 19 : 1) {
      logit_row got;
      train_sampler_predict(&sampler, bytes, count, got);
      const double *wanted = want[row * sizes.context + count - 1];
      const int at = first_difference(got, wanted);
      if (at < 0) continue;
      cr_assert_fail(
          "width %ld, %ld KV heads, window %ld, sinks %d, %ld documents; row %ld after %ld bytes: "
          "logit %d is %a, not %a",
          sizes.width, model->sizes.kv_heads, sizes.window, sizes.sinks, model->documents, row,
          count, at, got[at], wanted[at]);
    }
  }
  free(bytes);
  free(inputs);
  free(want);
  train_model_free(model);
  train_text_free(text);
}

static void expect_it_with_each_option(const train_ops *ops, train_sizes plain, int64_t window) {
  train_sizes each[] = {plain, plain, plain, plain, plain};
  train_sizes *every = &each[4];
  each[1].window = every->window = window;
  each[2].sinks = every->sinks = true;
  each[3].kv_heads = every->kv_heads = 2;
  for (size_t i = 0; i < sizeof each / sizeof *each; i++)
    expect_the_bits_of_training(ops, each[i], NULL);
  expect_the_bits_of_training(ops, plain, ",");
  expect_the_bits_of_training(ops, *every, ",");
}

Test(sampler, its_logits_have_the_bits_of_training) {
  const train_sizes sizes = {.layers = 2, .heads = 4, .width = 40, .context = 75, .batch = 3};
  expect_it_with_each_option(train_cpu_ops(), sizes, 21);
}

Test(gpu_sampler, its_logits_have_the_bits_of_training) {
  skip_without_gpu();
  const train_sizes sizes = {.layers = 2, .heads = 4, .width = 256, .context = 333, .batch = 3};
  expect_it_with_each_option(train_cuda_ops(), sizes, 150);
}

Test(gpu_sampler, the_default_width_and_context_keep_the_bits) {
  skip_without_gpu();
  const train_sizes sizes = {.layers = 2, .heads = 12, .width = 768, .context = 1024, .batch = 4};
  expect_the_bits_of_training(train_cuda_ops(), sizes, NULL);
}

Test(gpu_sampler, other_heads_and_long_contexts_keep_the_bits) {
  skip_without_gpu();
  const int64_t dims_and_contexts[][2] = {{40, 300}, {128, 4200}, {256, 600}, {512, 300}};
  for (size_t i = 0; i < sizeof dims_and_contexts / sizeof *dims_and_contexts; i++) {
    const int64_t *own = dims_and_contexts[i];
    const train_sizes sizes = {
        .layers = 1, .heads = 2, .kv_heads = 1, .width = 2 * own[0], .context = own[1], .batch = 2};
    expect_the_bits_of_training(train_cuda_ops(), sizes, NULL);
  }
}

/* The training forward's logits after bytes[first] to bytes[count - 1], as a row's start. */
static void expect_to_see(train_sampler *sampler, const unsigned char *bytes, int64_t first,
                          int64_t count) {
  train_model *model = sampler->model;
  logit_row got;
  train_sampler_predict(sampler, bytes, count, got);
  for (int64_t at = first; at < count; at++) model->inputs[at - first] = bytes[at];
  model->documents = 0;
  logit_row *want = training_logits(model);
  cr_expect_eq(first_difference(got, want[count - first - 1]), -1, "bytes %ld to %ld", first,
               count);
  free(want);
}

Test(sampler, a_full_cache_starts_again_from_half_a_context) {
  const train_sizes sizes = {.layers = 2, .heads = 2, .width = 8, .context = 5, .batch = 1};
  const train_text text = text_for(sizes, NULL);
  train_model *model = trained_model(train_cpu_ops(), sizes, text);
  const unsigned char *bytes = (const unsigned char *)"abcdefghijklm";
  train_sampler sampler = train_sampler_new(model, text);
  const int64_t firsts[] = {0, 0, 0, 0, 0, 3, 3, 3, 6, 6, 6, 9};
  for (int64_t count = 1; count <= 12; count++)
    expect_to_see(&sampler, bytes, firsts[count - 1], count);

  sampler = train_sampler_new(model, text);
  expect_to_see(&sampler, bytes, 7, 12); /* a long prompt fills the context */
  expect_to_see(&sampler, bytes, 10, 13);
  train_model_free(model);
}

Test(sampler, it_sees_only_the_document_that_it_is_writing) {
  enum { COUNT = 40 };
  const train_sizes sizes = {.layers = 1, .heads = 1, .width = 8, .context = COUNT, .batch = 1};
  train_model *model = trained_model(train_cpu_ops(), sizes, text_for(sizes, NULL));
  unsigned char bytes[COUNT] = {'a'};
  train_sampler sampler = train_sampler_new(model, (train_text){.documents = 2, .delimiter = "a"});
  train_sample(&sampler, 1, bytes, 1, COUNT);
  train_splitter splitter = {.delimiter = "a"};
  for (int64_t at = 0; at < COUNT; at++) train_starts_document(&splitter, bytes, at);
  cr_assert_gt(splitter.start, 0);
  expect_to_see(&sampler, bytes, splitter.start, COUNT);
  train_model_free(model);
}
