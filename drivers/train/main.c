/* isograd-train and isograd-train-mpi: train a byte-level GPT, to the same weights every run. */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "loop.h"
#include "message.h"
#include "metadata.h"
#include "sample.h"
#include "stop.h"

static void print_text(const char *label, const char *text) {
  (void)fputs(label, stdout);
  train_print_escaped(stdout, text, strlen(text), false);
}

static void print_setup(const train_model *model, train_text text, const train_options *options) {
  const train_sizes sizes = options->sizes;
  if (options->gpu) {
    printf("backend: cuda, on %s\n", options->gpu);
  } else if (options->why_no_gpu) {
    printf("backend: cpu, the reference, as there is no GPU to use (%s)\n", options->why_no_gpu);
  } else {
    puts("backend: cpu, the reference");
  }
  if (train_ranks() > 1 || options->transport) {
    printf("ranks: %d, through %s\n", train_ranks(),
           options->transport == TRAIN_NCCL ? "NCCL" : "MPI");
  }
  printf("model: %" PRId64 " parameters (--layers %" PRId64 " --heads %" PRId64 " --width %" PRId64
         " --context %" PRId64 " --batch %" PRId64,
         model->parameter_count, sizes.layers, sizes.heads, sizes.width, sizes.context,
         sizes.batch);
  if (sizes.kv_heads != sizes.heads) printf(" --kv-heads %" PRId64, sizes.kv_heads);
  if (sizes.window) printf(" --window %" PRId64, sizes.window);
  if (sizes.sinks) printf(" --sinks");
  if (sizes.dropout > 0) printf(" --dropout %g", sizes.dropout);
  print_text(")\ntext: ", text.name);
  printf(", %" PRId64 " bytes", text.length);
  if (text.documents) printf(" in %" PRId64 " documents", text.documents);
  printf(", bigram entropy %.4f nats\n", train_bigram_entropy(text));
  if (options->prompt && (int64_t)strlen(options->prompt) > sizes.context) {
    printf("note: the prompt has %zu bytes, and the model sees its last %" PRId64 " at most\n",
           strlen(options->prompt), sizes.context);
  }
}

static void print_sample(train_model *model, train_text text, const train_options *options) {
  /* Without a prompt, the text's first byte starts the sample, and counts as one of its bytes. */
  const int64_t given = options->prompt ? (int64_t)strlen(options->prompt) : 1;
  const int64_t count = options->sample_bytes + (options->prompt ? given : 0);
  unsigned char *bytes = train_calloc((size_t)count, 1);
  memcpy(bytes, options->prompt ? (const void *)options->prompt : text.bytes, (size_t)given);
  train_sampler sampler = train_sampler_new(model, text);
  train_sample(&sampler, options->seed, bytes, given, count);
  puts("sample:");
  train_print_escaped(stdout, (const char *)bytes, (size_t)count, true);
  puts("\n");
  free(bytes);
}

static void print_checkpoints(const train_run *run) {
  const train_options *options = &run->options;
  json_t *saved = options->resumed.metadata;
  if (options->initial.file) {
    print_text("weights: from ", options->initial.path);
    print_text(", after its step ", train_get(options->initial.metadata, "step"));
    puts("");
  }
  if (saved) {
    print_text("resumed: ", options->resumed.path);
    printf(", after step %" PRId64 "/%" PRId64 "\n", run->progress.step, options->steps);
    const char *keys[] = {"backend", "ranks"};
    for (int i = 0; i < 2 && run->progress.step < options->steps; i++) {
      if (strcmp(train_get(saved, keys[i]), train_get(run->record, keys[i])) == 0) continue;
      printf("note: a change of %s, ", keys[i]);
      print_text("from ", train_get(saved, keys[i]));
      printf(" to %s, changes the final hash\n", train_get(run->record, keys[i]));
    }
  }
  if (!options->save) return;
  print_text("checkpoint: ", options->save);
  if (options->save_every) printf(", every %" PRId64 " steps and", options->save_every);
  puts(" at the end");
}

/* Fails unless every rank has this hash. */
static void expect_everywhere(uint64_t hash, const char *otherwise) {
  uint64_t *all = train_calloc((size_t)train_ranks(), sizeof *all);
  train_team_gather(&hash, all, sizeof hash);
  for (int rank = 0; rank < train_ranks(); rank++) {
    if (all[rank] != hash) train_team_refuse(otherwise);
  }
  free(all);
}

static void *json_alloc(size_t bytes) { return train_calloc(bytes, 1); }

int main(int argc, char **argv) {
  (void)setlocale(LC_CTYPE, "");
  train_team_join();
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  json_set_alloc_funcs(json_alloc, free);
  train_run run = train_run_new(train_parse_options(argc, argv));
  const train_options *options = &run.options;
  train_team_connect(run.model, options->transport);
  expect_everywhere(train_run_hash(&run),
                    "the ranks differ in their text, settings, backend or checkpoint");

  if (options->save) train_defer_signals();
  print_setup(run.model, run.text, options);
  print_checkpoints(&run);
  const int stop_signal = train_loop(&run);
  const uint64_t hash = train_model_hash(run.model);
  expect_everywhere(hash, "the ranks hold different weights; are their machines of one kind?");
  train_team_leave();

  const char *saved_as = run.place.path ? train_place_release(&run.place) : "";
  const bool stopped = run.progress.step < options->steps;
  if (stopped) {
    printf("stopped after step %" PRId64 "/%" PRId64, run.progress.step, options->steps);
    print_text("; continue with --resume ", saved_as);
    puts("");
  }
  if (options->save) train_restore_signals();
  if (stopped && stop_signal) {
    (void)raise(stop_signal); /* so that a script that started this stops too */
    return 128 + stop_signal;
  }
  if (!stopped && train_rank() == 0) {
    if (options->sample_bytes > 0) print_sample(run.model, run.text, options);
    printf("final loss %.4f weights %016" PRIx64 "\n", train_mean_loss(&run), hash);
  }
  if (ferror(stdout)) train_fail("cannot write the output: %s", strerror(errno));
  if (run.place.path && saved_as != run.place.path) {
    train_fail("%s changed during the run, so the checkpoint is in %s", options->save, saved_as);
  }
  train_run_free(&run);
  return EXIT_SUCCESS;
}
