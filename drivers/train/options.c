#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "message.h"

enum { DEFAULT_HEAD_DIM = 64, MAX_BATCH_TOKENS = 1 << 24 };

/* The flags that take a whole number come first. */
enum { STEPS, SEED, LAYERS, WIDTH, HEADS, CONTEXT, BATCH, SAMPLE, KV_HEADS, WINDOW, NUMBERS };
enum { BACKEND = NUMBERS, LEARNING_RATE, HELP, SINKS, DROPOUT, DOCUMENTS, DELIMITER, FLAGS };

/* The limits keep every byte count far inside 64 bits. */
static const struct {
  const char *name, *meaning;
  uint64_t least, most, on_gpu, on_cpu;
} numbers[NUMBERS] = {
    [STEPS] = {"steps", "optimiser steps", 1, 1000000000, 400, 1500},
    [SEED] = {"seed", "of the weights, the batches and the sample", 0, UINT64_MAX, 1, 1},
    [LAYERS] = {"layers", "transformer blocks", 1, 1024, 12, 2},
    [WIDTH] = {"width", "of the residual stream", 2, 65536, 768, 128},
    [HEADS] = {"heads", "width / 64 unless given, or 1 if that is not whole", 1, 32768, 12, 2},
    [CONTEXT] = {"context", "bytes in a sequence", 1, MAX_BATCH_TOKENS, 1024, 64},
    [BATCH] = {"batch", "sequences in a step", 1, MAX_BATCH_TOKENS, 16, 8},
    [SAMPLE] = {"sample", "bytes to generate at the end", 0, 1000000, 300, 300},
    [KV_HEADS] = {"kv-heads", "a divisor of --heads; as many unless given", 1, 32768, 12, 2},
    [WINDOW] = {"window", "bytes that attention sees; 0 for the whole context", 0, MAX_BATCH_TOKENS,
                0, 0},
};

static void print_help(void) {
  puts(
      "Usage: isograd-train [FILE] [options]\n\n"
      "Trains a byte-level GPT on FILE, or on a part of Newton's Opticks. The same command\n"
      "on the same machine ends in the same weights, bit for bit.\n\n"
      "  --backend cpu|cuda  the GPU if there is one, unless given\n"
      "  --learning-rate X   the peak rate; 0.5 / width unless given\n"
      "  --sinks             learn an attention sink for each head\n"
      "  --dropout X         the chance to drop an attention weight; 0 unless given\n"
      "  --documents         pack documents, which blank lines divide and attention stays within\n"
      "  --delimiter TEXT    the same, for documents that end in TEXT\n"
      "  --help              print this\n");
  printf("%-72s %5s %5s\n", "", "cuda", "cpu");
  for (int i = 0; i < NUMBERS; i++) {
    printf("  --%s N%*s%-50s %5" PRIu64 " %5" PRIu64 "\n", numbers[i].name,
           16 - (int)strlen(numbers[i].name), "", numbers[i].meaning, numbers[i].on_gpu,
           numbers[i].on_cpu);
  }
}

static uint64_t parse_number(int flag, const char *text) {
  char *end = NULL;
  errno = 0;
  const uint64_t value = strtoull(text, &end, 10);
  if (!isdigit((unsigned char)text[0]) || *end || errno || value < numbers[flag].least ||
      value > numbers[flag].most) {
    train_fail("--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
               numbers[flag].name, numbers[flag].least, numbers[flag].most, text);
  }
  return value;
}

static double parse_rate(const char *text) {
  char *end = NULL;
  const double rate = strtod(text, &end);
  if (*end || !(rate > 0 && rate <= 1)) {
    train_fail("--learning-rate takes a number above 0 and at most 1, not '%s'", text);
  }
  return rate;
}

static double parse_dropout(const char *text) {
  char *end = NULL;
  const double chance = strtod(text, &end);
  if (end == text || *end || !(chance >= 0 && chance < 1)) {
    train_fail("--dropout takes a number from 0 to below 1, such as 0.1, not '%s'", text);
  }
  return chance;
}

/* Collects each flag's text in `given`, and returns the path or NULL. */
static const char *split_arguments(int argc, char **argv, const char *given[FLAGS]) {
  enum { FIRST_CODE = 256 }; /* above every short option */
  struct option flags[FLAGS + 1] = {
      [BACKEND] = {"backend", required_argument, NULL, FIRST_CODE + BACKEND},
      [LEARNING_RATE] = {"learning-rate", required_argument, NULL, FIRST_CODE + LEARNING_RATE},
      [HELP] = {"help", no_argument, NULL, 'h'},
      [SINKS] = {"sinks", no_argument, NULL, FIRST_CODE + SINKS},
      [DROPOUT] = {"dropout", required_argument, NULL, FIRST_CODE + DROPOUT},
      [DOCUMENTS] = {"documents", no_argument, NULL, FIRST_CODE + DOCUMENTS},
      [DELIMITER] = {"delimiter", required_argument, NULL, FIRST_CODE + DELIMITER},
  };
  for (int i = 0; i < NUMBERS; i++) {
    flags[i] = (struct option){numbers[i].name, required_argument, NULL, FIRST_CODE + i};
  }
  for (int code = 0; (code = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
    if (code == 'h') {
      print_help();
      exit(EXIT_SUCCESS);
    }
    if (code == ':') train_fail("%s needs a value", argv[optind - 1]);
    if (code == '?' && optopt >= FIRST_CODE)
      train_fail("--%s takes no value", flags[optopt - FIRST_CODE].name);
    if (code == '?' && optopt && optopt != 'h')
      train_fail("unknown option -%c; see --help", optopt);
    if (code == '?') train_fail("unknown option %s; see --help", argv[optind - 1]);
    given[code - FIRST_CODE] = optarg ? optarg : "";
  }
  if (argc - optind > 1) {
    train_fail("one file at most, not both '%s' and '%s'", argv[optind], argv[optind + 1]);
  }
  return optind < argc ? argv[optind] : NULL;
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

train_options train_parse_options(int argc, char **argv) {
  const char *given[FLAGS] = {0};
  train_options options = {.path = split_arguments(argc, argv, given)};
  choose_backend(&options, given[BACKEND]);

  uint64_t values[NUMBERS];
  for (int i = 0; i < NUMBERS; i++) {
    values[i] = options.gpu ? numbers[i].on_gpu : numbers[i].on_cpu;
    if (given[i]) values[i] = parse_number(i, given[i]);
  }
  if (!given[HEADS]) {
    values[HEADS] = values[WIDTH] % DEFAULT_HEAD_DIM ? 1 : values[WIDTH] / DEFAULT_HEAD_DIM;
  }
  options.sizes = (train_sizes){.layers = (int64_t)values[LAYERS],
                                .heads = (int64_t)values[HEADS],
                                .width = (int64_t)values[WIDTH],
                                .context = (int64_t)values[CONTEXT],
                                .batch = (int64_t)values[BATCH],
                                .kv_heads = (int64_t)values[given[KV_HEADS] ? KV_HEADS : HEADS],
                                .window = (int64_t)values[WINDOW],
                                .sinks = given[SINKS] != NULL,
                                .dropout = given[DROPOUT] ? parse_dropout(given[DROPOUT]) : 0};
  options.documents = given[DOCUMENTS] || given[DELIMITER];
  options.delimiter = given[DELIMITER];
  if (options.delimiter && !*options.delimiter) train_fail("--delimiter takes at least one byte");
  options.steps = (int64_t)values[STEPS];
  options.sample_bytes = (int64_t)values[SAMPLE];
  options.seed = values[SEED];
  options.learning_rate =
      given[LEARNING_RATE] ? parse_rate(given[LEARNING_RATE]) : 0.5 / (double)values[WIDTH];
  check_sizes(options.sizes, options.gpu != NULL);
  return options;
}
