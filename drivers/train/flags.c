#include "flags.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "message.h"
#include "support/flags.h"
#include "team.h"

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
    [SAVE_EVERY] = {"save-every", "steps between checkpoints; 0 for the last alone", 0, 1000000000,
                    1000, 1000},
    [STOP_AFTER] = {"stop-after", "the step to save and stop at; 0 for none", 0, 1000000000, 0, 0},
};

static const struct {
  const char *name, *value, *meaning;
} others[FLAGS] = {
    [BACKEND] = {"backend", "cpu|cuda", "the GPU if there is one, unless given"},
    [LEARNING_RATE] = {"learning-rate", "X", "the peak rate; 0.5 / width unless given"},
    [SINKS] = {"sinks", "", "learn an attention sink for each head"},
    [DROPOUT] = {"dropout", "X", "the chance to drop an attention weight; 0 unless given"},
    [DOCUMENTS] = {"documents", "",
                   "pack documents, which blank lines divide and attention stays within"},
    [DELIMITER] = {"delimiter", "TEXT", "the same, for documents that end in TEXT"},
    [SAVE] = {"save", "FILE", "keep a checkpoint in FILE; Ctrl-C and SIGTERM then save and stop"},
    [RESUME] = {"resume", "FILE",
                "continue that checkpoint's run, and save there unless --save is given"},
    [INIT] = {"init", "FILE", "start a new run from that checkpoint's weights"},
    [PROMPT] = {"prompt", "TEXT", "what the sample continues; the text's first byte unless given"},
    [OVERWRITE] = {"overwrite", "", "let --save replace an existing checkpoint"},
    [TRANSPORT] = {"transport", "NAME",
                   "mpi, or nccl, for gradients between isograd-train-mpi's ranks"},
};

static void print_help(void) {
  puts(
      "Usage: isograd-train [FILE] [options]\n\n"
      "Trains a byte-level GPT on FILE, or on a part of Newton's Opticks. The same command\n"
      "on the same machine ends in the same weights, bit for bit.\n");
  for (int i = NUMBERS; i < FLAGS; i++) {
    printf("  --%s %-*s%s\n", others[i].name, 17 - (int)strlen(others[i].name), others[i].value,
           others[i].meaning);
  }
  puts("  --help              print this\n");
  printf("%-72s %5s %5s\n", "", "cuda", "cpu");
  for (int i = 0; i < NUMBERS; i++) {
    printf("  --%s N%*s%-50s %5" PRIu64 " %5" PRIu64 "\n", numbers[i].name,
           16 - (int)strlen(numbers[i].name), "", numbers[i].meaning, numbers[i].on_gpu,
           numbers[i].on_cpu);
  }
}

uint64_t train_flag_number(const train_arguments *arguments, int flag, bool on_gpu) {
  const char *text = arguments->given[flag];
  if (!text) return on_gpu ? numbers[flag].on_gpu : numbers[flag].on_cpu;
  char name[32];
  (void)snprintf(name, sizeof name, "--%s", numbers[flag].name);
  return igh_whole_flag(train_fail, name, text, numbers[flag].least, numbers[flag].most);
}

const char *train_flag_name(int flag) {
  return flag < NUMBERS ? numbers[flag].name : others[flag].name;
}

train_arguments train_split_arguments(int argc, char **argv) {
  enum { FIRST_CODE = 256 }; /* above every short option */
  struct option flags[] = {
      [FLAGS] = {"help", no_argument, NULL, 'h'},
      /* These abbreviations are older than --stop-after and --save, and keep their meaning. */
      {"st", required_argument, NULL, FIRST_CODE + STEPS},
      {"sa", required_argument, NULL, FIRST_CODE + SAMPLE},
      {0},
  };
  for (int i = 0; i < FLAGS; i++) {
    const int takes = i < NUMBERS || *others[i].value ? required_argument : no_argument;
    flags[i] = (struct option){train_flag_name(i), takes, NULL, FIRST_CODE + i};
  }
  train_arguments arguments = {0};
  for (int code = 0; (code = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
    if (code == 'h') {
      print_help();
      train_team_leave();
      exit(EXIT_SUCCESS);
    }
    if (code == ':') train_fail("%s needs a value", argv[optind - 1]);
    if (code == '?' && optopt >= FIRST_CODE)
      train_fail("--%s takes no value", flags[optopt - FIRST_CODE].name);
    if (code == '?' && optopt && optopt != 'h')
      train_fail("unknown option -%c; see --help", optopt);
    if (code == '?') train_fail("unknown option %s; see --help", argv[optind - 1]);
    arguments.given[code - FIRST_CODE] = optarg ? optarg : "true";
  }
  if (argc - optind > 1) {
    train_fail("one file at most, not both '%s' and '%s'", argv[optind], argv[optind + 1]);
  }
  if (optind < argc) arguments.path = argv[optind];
  return arguments;
}
