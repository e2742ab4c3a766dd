#include "options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "flags.h"
#include "message.h"
#include "metadata.h"
#include "support/flags.h"

enum { DEFAULT_HEAD_DIM = 64 };

static double parse_rate(const char *text) {
  return igh_real_flag(train_fail, "--learning-rate", text,
                       (igh_interval){0, 1, .without_low = true});
}

static double parse_dropout(const char *text) {
  return igh_real_flag(train_fail, "--dropout", text, (igh_interval){0, 1, .without_high = true});
}

static void choose_backend(train_options *options, const char *backend) {
  if (backend && strcmp(backend, "cpu") == 0) return;
  if (backend && strcmp(backend, "cuda") != 0) {
    train_fail("--backend takes cpu or cuda, not '%s'", backend);
  }
  options->gpu = train_gpu_name(&options->why_no_gpu);
  if (backend && !options->gpu) train_fail("--backend cuda needs a GPU: %s", options->why_no_gpu);
}

static void check_sizes(train_sizes sizes, bool on_gpu) {
  /* Rotary positions turn pairs, and the GPU's kernels move 8 elements at a time. */
  const int64_t unit = on_gpu ? TRAIN_COUNT_UNIT : 2;
  if (sizes.width % (sizes.heads * unit) != 0) {
    train_fail("--width %" PRId64 " must be --heads %" PRId64 " times a multiple of %" PRId64,
               sizes.width, sizes.heads, unit);
  }
  if (sizes.heads % sizes.kv_heads != 0) {
    train_fail("--kv-heads %" PRId64 " must divide --heads %" PRId64, sizes.kv_heads, sizes.heads);
  }
  if (sizes.batch * sizes.context > MAX_BATCH_TOKENS) {
    train_fail("--batch %" PRId64 " times --context %" PRId64 " is over the limit of %d tokens",
               sizes.batch, sizes.context, MAX_BATCH_TOKENS);
  }
}

static int64_t number(const train_options *options, const train_arguments *arguments, int flag) {
  return (int64_t)train_flag_number(arguments, flag, options->gpu != NULL);
}

/* ---- Settings: what a checkpoint keeps ---- */

/* `options` with the settings of `arguments`. */
static train_options with_settings(train_options options, const train_arguments *arguments) {
  const char *const *given = arguments->given;
  train_sizes *sizes = &options.sizes;
  *sizes = (train_sizes){.layers = number(&options, arguments, LAYERS),
                         .heads = number(&options, arguments, HEADS),
                         .width = number(&options, arguments, WIDTH),
                         .context = number(&options, arguments, CONTEXT),
                         .batch = number(&options, arguments, BATCH),
                         .kv_heads = number(&options, arguments, KV_HEADS),
                         .window = number(&options, arguments, WINDOW),
                         .sinks = given[SINKS] != NULL,
                         .dropout = given[DROPOUT] ? parse_dropout(given[DROPOUT]) : 0};
  if (!given[HEADS]) {
    sizes->heads = sizes->width % DEFAULT_HEAD_DIM ? 1 : sizes->width / DEFAULT_HEAD_DIM;
  }
  if (!given[KV_HEADS]) sizes->kv_heads = sizes->heads;
  options.documents = given[DOCUMENTS] || given[DELIMITER];
  options.delimiter = given[DELIMITER];
  if (options.delimiter && !*options.delimiter) train_fail("--delimiter takes at least one byte");
  options.steps = number(&options, arguments, STEPS);
  options.sample_bytes = number(&options, arguments, SAMPLE);
  options.save_every = number(&options, arguments, SAVE_EVERY);
  options.seed = train_flag_number(arguments, SEED, options.gpu != NULL);
  options.learning_rate =
      given[LEARNING_RATE] ? parse_rate(given[LEARNING_RATE]) : 0.5 / (double)sizes->width;
  return options;
}

json_t *train_settings(const train_options *options) {
  const train_sizes sizes = options->sizes;
  const int64_t numbers[] = {
      [STEPS] = options->steps,
      [LAYERS] = sizes.layers,
      [WIDTH] = sizes.width,
      [HEADS] = sizes.heads,
      [CONTEXT] = sizes.context,
      [BATCH] = sizes.batch,
      [SAMPLE] = options->sample_bytes,
      [KV_HEADS] = sizes.kv_heads,
      [WINDOW] = sizes.window,
      [SAVE_EVERY] = options->save_every,
  };
  json_t *settings = json_object();
  for (int flag = 0; flag <= SAVE_EVERY; flag++) {
    train_put_number(settings, train_flag_name(flag),
                     flag == SEED ? options->seed : (uint64_t)numbers[flag]);
  }
  train_put_bytes(settings, "backend", options->gpu ? "cuda" : "cpu");
  train_put_real(settings, "learning-rate", options->learning_rate);
  train_put_real(settings, "dropout", sizes.dropout);
  if (sizes.sinks) train_put_bytes(settings, "sinks", "true");
  if (options->documents) train_put_bytes(settings, "documents", "true");
  if (options->delimiter) train_put_bytes(settings, "delimiter", options->delimiter);
  return settings;
}

/* Sets of settings, with a bit for each flag. */
#define BIT(flag) (1U << (flag))
#define ALL_SETTINGS (BIT(DELIMITER + 1) - 1)
#define CHANGE_NO_WEIGHT (BIT(SAMPLE) | BIT(SAVE_EVERY))
#define SHAPE_THE_WEIGHTS (BIT(LAYERS) | BIT(WIDTH) | BIT(HEADS) | BIT(KV_HEADS) | BIT(SINKS))
#define SET_THE_REACH (BIT(CONTEXT) | BIT(WINDOW))

/* Reads the checkpoint's settings into `saved`, and uses those of `flags` that are absent. */
static void inherit(train_arguments *arguments, train_arguments *saved, json_t *metadata,
                    unsigned flags) {
  for (int flag = 0; flag <= DELIMITER; flag++) {
    const char *name = train_flag_name(flag);
    if (json_object_get(metadata, name)) saved->given[flag] = train_get_bytes(metadata, name);
    if ((flags & BIT(flag)) && !arguments->given[flag]) arguments->given[flag] = saved->given[flag];
  }
}

/* Compares the values of `flags`, not their spelling. */
static void refuse_conflicts(const train_options *options, const train_arguments *saved,
                             const char *path, unsigned flags) {
  const train_options original = with_settings(*options, saved);
  json_t *before = train_settings(&original);
  json_t *now = train_settings(options);
  /* From the last, so that --delimiter is named and not the --documents that it implies. */
  for (int flag = DELIMITER; flag >= 0; flag--) {
    const char *name = train_flag_name(flag);
    if (!(flags & BIT(flag))) continue;
    if (strcmp(train_get(before, name), train_get(now, name)) == 0) continue;
    if (!saved->given[flag]) {
      train_fail("--%s conflicts with %s, whose run is without it; leave it out", name, path);
    }
    train_fail("--%s conflicts with %s, whose run has --%s %s; leave it out", name, path, name,
               saved->given[flag]);
  }
  json_decref(before);
  json_decref(now);
}

/* ---- The rest ---- */

static void choose_saving(train_options *options, const train_arguments *arguments) {
  const char *const *given = arguments->given;
  options->stop_after = number(options, arguments, STOP_AFTER);
  options->save = given[SAVE] ? given[SAVE] : given[RESUME];
  options->overwrite = given[OVERWRITE] != NULL;
  const int need_a_file[] = {SAVE_EVERY, STOP_AFTER, OVERWRITE};
  for (size_t i = 0; i < sizeof need_a_file / sizeof *need_a_file; i++) {
    if (options->save || !given[need_a_file[i]]) continue;
    train_fail("--%s needs --save FILE", train_flag_name(need_a_file[i]));
  }
  if (given[SAVE] && !*given[SAVE]) train_fail("--save takes a file name");
}

static void choose_prompt(train_options *options, const char *prompt) {
  options->prompt = prompt;
  if (prompt && !*prompt) train_fail("--prompt takes at least one byte");
  if (prompt && options->sample_bytes == 0) train_fail("--prompt needs a --sample of 1 or more");
}

static train_transport parse_transport(const char *name) {
  if (!name) return TRAIN_ANY_TRANSPORT;
  if (strcmp(name, "mpi") == 0) return TRAIN_MPI;
  if (strcmp(name, "nccl") != 0) train_fail("--transport takes mpi or nccl, not '%s'", name);
  return TRAIN_NCCL;
}

train_options train_parse_options(int argc, char **argv) {
  train_arguments arguments = train_split_arguments(argc, argv);
  train_options options = {.path = arguments.path,
                           .transport = parse_transport(arguments.given[TRANSPORT])};
  static train_arguments saved; /* the options point into it */
  const char *resume = arguments.given[RESUME];
  const char *init = arguments.given[INIT];
  if (resume && init)
    train_fail("--init starts a new run and --resume continues one; give only one");
  if (init) {
    if (!*init) train_fail("--init takes a file name");
    options.initial = train_checkpoint_open(init);
    inherit(&arguments, &saved, options.initial.metadata, SHAPE_THE_WEIGHTS | SET_THE_REACH);
  }
  if (resume) {
    if (!*resume) train_fail("--resume takes a file name");
    options.resumed = train_checkpoint_open(resume);
    const char *why_not = NULL;
    if (!arguments.given[BACKEND] &&
        strcmp(train_get(options.resumed.metadata, "backend"), "cuda") == 0 &&
        !train_gpu_name(&why_not)) {
      train_fail("%s was trained on a GPU, and there is none to use (%s); give --backend cpu",
                 resume, why_not);
    }
    inherit(&arguments, &saved, options.resumed.metadata, ALL_SETTINGS);
  }
  choose_backend(&options, arguments.given[BACKEND]);
  options = with_settings(options, &arguments);
  if (resume) refuse_conflicts(&options, &saved, resume, ALL_SETTINGS & ~CHANGE_NO_WEIGHT);
  if (init) refuse_conflicts(&options, &saved, init, SHAPE_THE_WEIGHTS);
  check_sizes(options.sizes, options.gpu != NULL);
  choose_saving(&options, &arguments);
  choose_prompt(&options, arguments.given[PROMPT]);
  return options;
}
