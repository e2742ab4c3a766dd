/* isograd-train: trains a byte-level GPT, to the same weights every run. */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "message.h"
#include "options.h"
#include "sample.h"
#include "text.h"

/* Losses stay with the backend between progress lines, so that no other step waits for it. */
enum { PROGRESS_LINES = 20, MAX_STEPS_PER_LINE = 100 };

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A linear warm-up over a tenth of the steps, then a cosine down to a tenth of the peak. */
static double learning_rate(const train_options *options, int64_t step) {
  const int64_t warm_up = (options->steps + 9) / 10;
  if (step <= warm_up) return options->learning_rate * (double)step / (double)warm_up;
  const double progress = (double)(step - warm_up) / (double)(options->steps - warm_up);
  return options->learning_rate * (0.55 + 0.45 * cos(M_PI * progress));
}

static double mean_loss(const train_model *model, const void *sums, int64_t steps) {
  double values[MAX_STEPS_PER_LINE];
  train_read(model->ops, values, sums, model->ops->wide, steps);
  double total = 0;
  for (int64_t i = 0; i < steps; i++) total += values[i];
  return total / (double)(steps * model->sizes.batch * model->sizes.context);
}

/* Returns the loss of the last progress line. */
static double train(train_model *model, train_text text, const train_options *options) {
  const train_sizes sizes = model->sizes;
  int64_t steps_per_line = (options->steps + PROGRESS_LINES - 1) / PROGRESS_LINES;
  if (steps_per_line > MAX_STEPS_PER_LINE) steps_per_line = MAX_STEPS_PER_LINE;
  void *loss_sums = model->ops->alloc(MAX_STEPS_PER_LINE * sizeof(double));
  if (!loss_sums) train_fail("out of memory; lower --batch");

  double loss = 0;
  double reported_at = seconds_now();
  int64_t unreported = 0;
  for (int64_t step = 1; step <= options->steps; step++) {
    train_load_batch(model, text, options->seed, step);
    train_forward(model);
    train_loss(model, train_element(loss_sums, model->ops->wide, unreported++));
    train_backward(model);
    train_update(model, step, learning_rate(options, step));
    if (step > 1 && step < options->steps && step % steps_per_line != 0) continue;

    loss = mean_loss(model, loss_sums, unreported);
    if (!isfinite(loss)) {
      train_fail("the loss is not finite by step %" PRId64 "; lower --learning-rate", step);
    }
    const double now = seconds_now();
    printf("step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f tokens/s\n", step, options->steps, loss,
           (double)(unreported * sizes.batch * sizes.context) / (now - reported_at));
    reported_at = now;
    unreported = 0;
  }
  model->ops->free(loss_sums);
  return loss;
}

static void print_setup(const train_model *model, train_text text, const train_options *options) {
  const train_sizes sizes = model->sizes;
  if (options->gpu) {
    printf("backend: cuda, on %s\n", options->gpu);
  } else if (options->why_no_gpu) {
    printf("backend: cpu, the reference, as there is no GPU to use (%s)\n", options->why_no_gpu);
  } else {
    puts("backend: cpu, the reference");
  }
  printf("model: %" PRId64 " parameters (--layers %" PRId64 " --heads %" PRId64 " --width %" PRId64
         " --context %" PRId64 " --batch %" PRId64,
         model->parameter_count, sizes.layers, sizes.heads, sizes.width, sizes.context,
         sizes.batch);
  if (sizes.kv_heads != sizes.heads) printf(" --kv-heads %" PRId64, sizes.kv_heads);
  if (sizes.window) printf(" --window %" PRId64, sizes.window);
  if (sizes.sinks) printf(" --sinks");
  if (sizes.dropout > 0) printf(" --dropout %g", sizes.dropout);
  printf(")\ntext: ");
  train_print_escaped(stdout, text.name, strlen(text.name), false);
  printf(", %" PRId64 " bytes", text.length);
  if (text.documents) printf(" in %" PRId64 " documents", text.documents);
  printf(", bigram entropy %.4f nats\n", train_bigram_entropy(text));
}

static void print_sample(train_model *model, train_text text, const train_options *options) {
  unsigned char *bytes = train_calloc((size_t)options->sample_bytes, 1);
  bytes[0] = text.bytes[0];
  train_sample(model, text, options->seed, bytes, options->sample_bytes);
  puts("sample:");
  train_print_escaped(stdout, (const char *)bytes, (size_t)options->sample_bytes, true);
  puts("\n");
  free(bytes);
}

int main(int argc, char **argv) {
  (void)setlocale(LC_CTYPE, "");
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  const train_options options = train_parse_options(argc, argv);
  train_text text = train_text_read(options.path, options.sizes.context);
  if (options.documents) train_text_divide(&text, options.delimiter);
  const train_ops *ops = options.gpu ? train_cuda_ops() : train_cpu_ops();
  train_model *model = train_model_new(ops, options.sizes, options.seed);

  print_setup(model, text, &options);
  const double loss = train(model, text, &options);
  if (options.sample_bytes > 0) print_sample(model, text, &options);
  printf("final loss %.4f weights %016" PRIx64 "\n", loss, train_model_hash(model));
  if (ferror(stdout)) train_fail("cannot write the output: %s", strerror(errno));

  train_model_free(model);
  train_text_free(text);
  return EXIT_SUCCESS;
}
