#include "loop.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "message.h"
#include "stop.h"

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

static bool has_line(const train_options *options, int64_t step) {
  int64_t steps_per_line = (options->steps + PROGRESS_LINES - 1) / PROGRESS_LINES;
  if (steps_per_line > MAX_STEPS_PER_LINE) steps_per_line = MAX_STEPS_PER_LINE;
  return step == 1 || step == options->steps || step % steps_per_line == 0;
}

double train_mean_loss(const train_run *run) {
  return run->progress.loss_sum /
         (double)(run->progress.loss_steps * train_step_tokens(run->model->sizes));
}

static void refuse_overflow(const train_run *run, double value, const char *what) {
  if (isfinite(value)) return;
  char line[128];
  (void)snprintf(line, sizeof line,
                 "the %s is not finite by step %" PRId64 "; lower --learning-rate", what,
                 run->progress.step);
  train_team_refuse(line);
}

/* Adds step by step, and within a step rank by rank, so that a save changes no sum. */
static void collect_losses(train_run *run, const void *sums, int64_t steps) {
  double mine[MAX_STEPS_PER_LINE] = {0};
  double(*all)[MAX_STEPS_PER_LINE] = train_calloc((size_t)train_ranks(), sizeof mine);
  train_read(run->model->ops, mine, sums, run->model->ops->wide, steps);
  train_team_gather(mine, all, sizeof mine);
  for (int64_t i = 0; i < steps; i++) {
    for (int rank = 0; rank < train_ranks(); rank++) run->progress.loss_sum += all[rank][i];
  }
  run->progress.loss_steps += steps;
  free(all);
  refuse_overflow(run, run->progress.loss_sum, "loss");
}

/* A signal that any rank has had, so that all stop at the same step; or 0. */
static int agreed_signal(void) {
  const int mine = train_deferred_signal();
  int *all = train_calloc((size_t)train_ranks(), sizeof *all);
  train_team_gather(&mine, all, sizeof mine);
  int number = 0;
  for (int rank = 0; rank < train_ranks() && !number; rank++) number = all[rank];
  free(all);
  return number;
}

static void save(train_run *run) {
  /* The last update may have ruined the weights, and no loss shows it yet. */
  double norm = 0;
  train_read(run->model->ops, &norm, run->model->squared_norm, run->model->ops->wide, 1);
  refuse_overflow(run, norm, "gradient");
  if (train_rank() > 0) return;
  train_checkpoint_save(&run->place, run->record, run->model, run->progress);
}

int train_loop(train_run *run) {
  const train_options *options = &run->options;
  train_model *model = run->model;
  void *loss_sums = model->ops->alloc(MAX_STEPS_PER_LINE * sizeof(double));
  if (!loss_sums) train_fail("out of memory; lower --batch");

  double reported_at = seconds_now();
  int64_t reported_step = run->progress.step;
  int64_t uncollected = 0;
  int stop_signal = 0;
  for (bool last = run->progress.step == options->steps; !last;) {
    if (has_line(options, run->progress.step)) run->progress = (train_progress){run->progress.step};
    const int64_t step = ++run->progress.step;
    train_load_batch(model, run->text, options->seed, step);
    train_forward(model);
    train_loss(model, train_element(loss_sums, model->ops->wide, uncollected++));
    train_backward(model);
    train_team_sum_gradients(model);
    train_update(model, step, learning_rate(options, step));

    if (options->save) stop_signal = agreed_signal();
    last = step == options->steps || step == options->stop_after || stop_signal;
    const bool save_is_due =
        options->save && options->save_every && step % options->save_every == 0;
    if (!last && !save_is_due && !has_line(options, step)) continue;
    collect_losses(run, loss_sums, uncollected);
    uncollected = 0;

    if (has_line(options, step)) {
      const double now = seconds_now();
      printf(
          "step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f tokens/s\n", step, options->steps,
          train_mean_loss(run),
          (double)((step - reported_step) * train_step_tokens(model->sizes)) / (now - reported_at));
      reported_at = now;
      reported_step = step;
    }
    if (save_is_due && !last) save(run);
  }
  if (options->save) save(run);
  model->ops->free(loss_sums);
  return stop_signal;
}
