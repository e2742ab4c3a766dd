#include "run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "message.h"
#include "metadata.h"
#include "support/hash.h"

/* Shares differ by one sequence at most. */
static train_sizes share_of(train_sizes sizes) {
  const int64_t ranks = train_ranks();
  if (sizes.batch < ranks) {
    train_fail("--batch %" PRId64 " is too small for %" PRId64 " ranks: each needs a sequence",
               sizes.batch, ranks);
  }
  const int64_t first = sizes.batch * train_rank() / ranks;
  const int64_t end = sizes.batch * (train_rank() + 1) / ranks;
  sizes.share = (train_share){first, sizes.batch - end, ranks};
  sizes.batch = end - first;
  return sizes;
}

static bool is_file(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static void record_text(json_t *record, const char *path, train_text text) {
  if (path) {
    char *absolute = is_file(path) ? realpath(path, NULL) : NULL;
    train_put_bytes(record, "text", absolute ? absolute : path);
    free(absolute);
  }
  train_put_number(record, "text_bytes", (uint64_t)text.length);
  train_put_hash(record, "text_hash", igh_hash(IGH_HASH_START, text.bytes, (size_t)text.length));
}

static void read_text(train_run *run) {
  train_options *options = &run->options;
  json_t *saved = options->resumed.metadata;
  if (!options->path && json_object_get(saved, "text")) {
    options->path = run->saved_path = train_get_bytes(saved, "text");
    if (!is_file(options->path)) {
      train_fail("%s was trained on %s, which is not a file here; give that text as FILE",
                 options->resumed.path, options->path);
    }
  }
  run->text = train_text_read(options->path, options->sizes.context);
  /* Hashing a large text takes seconds. */
  if (options->save || train_ranks() > 1) record_text(run->record, options->path, run->text);
  if (saved && strcmp(train_get(saved, "text_hash"), train_get(run->record, "text_hash")) != 0) {
    train_fail(
        "%s is not the text that %s was trained on: that was %s, when it had %s bytes",
        run->text.name, options->resumed.path,
        json_object_get(saved, "text") ? train_get_bytes(saved, "text") : "the built-in text",
        train_get(saved, "text_bytes"));
  }
  if (options->documents) train_text_divide(&run->text, options->delimiter);
}

static void resume(train_run *run) {
  train_options *options = &run->options;
  run->progress = train_checkpoint_load(&options->resumed, run->model);
  if (options->stop_after && options->stop_after <= run->progress.step &&
      options->stop_after < options->steps) {
    train_fail("--stop-after %" PRId64
               " has passed: it counts from the run's start, and %s is "
               "at step %" PRId64,
               options->stop_after, options->resumed.path, run->progress.step);
  }
  /* A finished run has nothing to add to its own file, which may then be read-only. */
  if (run->progress.step == options->steps && options->save == options->resumed.path) {
    options->save = NULL;
  }
}

train_run train_run_new(train_options options) {
  train_run run = {.options = options, .record = train_settings(&options)};
  const train_sizes sizes = share_of(options.sizes);
  train_put_number(run.record, "ranks", (uint64_t)train_ranks());
  read_text(&run);
  run.model =
      train_model_new(options.gpu ? train_cuda_ops() : train_cpu_ops(), sizes, options.seed);
  if (options.resumed.file) resume(&run);
  if (options.initial.file) train_checkpoint_load_weights(&options.initial, run.model);
  if (run.options.save && train_rank() == 0) {
    train_checkpoint_claim(&run.place, options.save, options.overwrite, options.resumed.file);
  }
  return run;
}

void train_run_free(train_run *run) {
  train_model_free(run->model);
  train_text_free(run->text);
  train_safetensors_close(&run->options.resumed);
  train_safetensors_close(&run->options.initial);
  json_decref(run->record);
  free(run->saved_path);
}

uint64_t train_run_hash(const train_run *run) {
  json_t *shared = json_copy(run->record);
  json_object_del(shared, "text"); /* each machine may keep it in another place */
  train_put_bytes(shared, "resumed", train_get(run->options.resumed.metadata, "checksum"));
  train_put_bytes(shared, "initial", train_get(run->options.initial.metadata, "checksum"));
  const uint64_t hash = train_metadata_checksum(shared);
  json_decref(shared);
  return hash;
}
