#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/flags.h"

static const char help[] =
    "Usage: mpirun -n RANKS isograd-parallel [options]\n\n"
    "Splits a random attention problem over the ranks, runs its forward and backward, and\n"
    "checks the results against one process. The exit status is 0 only if they match.\n\n"
    "  --mode NAME           ring, a zigzag ring; heads, a split by heads; or queries, a split\n"
    "                        by queries that gathers the keys; ring\n"
    "  --backend cpu|cuda    cuda if every rank has a GPU, unless given\n"
    "  --transport mpi|nccl  nccl needs a GPU for each rank; mpi\n"
    "  --dtype bf16|f16|f32  bf16\n"
    "  --batch N             sequences; 2\n"
    "  --seq N               rows of a sequence, cut as evenly as they go; 256\n"
    "  --chunks A,B,...      the chunks' rows instead, in the order of the sequence:\n"
    "                        two chunks for each rank in a ring, and otherwise one\n"
    "  --heads N             query heads; 4\n"
    "  --kv-heads N          a divisor of --heads; as many unless given\n"
    "  --dim N               of a head; 64\n"
    "  --causal              hide later keys\n"
    "  --window N            a causal window of N keys\n"
    "  --sinks               give each head a sink, and compute its gradient\n"
    "  --dropout X           the chance to drop a weight; 0\n"
    "  --seed N              of the data and the dropout; 1\n"
    "  --no-judge            skip the check against f64, which is slow\n"
    "  --help                print this";

enum { MAX_ROWS = 1 << 24, MAX_DIM = 512, MAX_JUDGED_SCORES = 1 << 28 };

// clang-format off
enum {
  MODE, BACKEND, TRANSPORT, DTYPE, BATCH, SEQ, CHUNKS, HEADS, KV_HEADS, DIM, WINDOW, DROPOUT, SEED,
  CAUSAL, SINKS, NO_JUDGE, HELP, FLAGS, FIRST_SWITCH = CAUSAL
};
static const char *const names[FLAGS] = {
  "mode", "backend", "transport", "dtype", "batch", "seq", "chunks", "heads", "kv-heads", "dim",
  "window", "dropout", "seed", "causal", "sinks", "no-judge", "help"
};
// clang-format on

/* Each flag's text, or NULL. */
typedef const char *given_flags[FLAGS];

static void read_flags(int argc, char **argv, given_flags given) {
  enum { LONG_FLAG = 256 }; /* getopt tells abbreviations apart by their codes */
  struct option flags[FLAGS + 1] = {0};
  for (int i = 0; i < FLAGS; i++) {
    flags[i] = (struct option){names[i], i < FIRST_SWITCH, NULL, LONG_FLAG + i};
  }
  for (int at = optind, code = 0; (code = getopt_long(argc, argv, "+:h", flags, NULL)) != -1;
       at = optind) {
    if (code == ':') comm_refuse("%s needs a value", argv[at]);
    if (code == '?') comm_refuse("cannot use the option %s; see --help", argv[at]);
    given[code == 'h' ? HELP : code - LONG_FLAG] = optarg ? optarg : "";
  }
  if (optind < argc) comm_refuse("'%s' is not an option; see --help", argv[optind]);
}

static int64_t number(given_flags given, int flag, uint64_t least, uint64_t most, int64_t usual) {
  if (!given[flag]) return usual;
  char name[32];
  (void)snprintf(name, sizeof name, "--%s", names[flag]);
  return (int64_t)igh_whole_flag(comm_refuse, name, given[flag], least, most);
}

/* The place of the flag's word among `words`, which bars divide; 0 unless given. */
static int choice(given_flags given, int flag, const char *words) {
  if (!given[flag]) return 0;
  int place = 0;
  for (const char *word = words; *word; place++) {
    const size_t length = strcspn(word, "|");
    if (length == strlen(given[flag]) && strncmp(word, given[flag], length) == 0) return place;
    word += length + (word[length] == '|');
  }
  comm_refuse("--%s takes %s, not '%s'", names[flag], words, given[flag]);
}

static double dropout(const char *text) {
  if (!text) return 0;
  return igh_real_flag(comm_refuse, "--dropout", text, (igh_interval){0, 1, .without_high = true});
}

static int64_t *cuts_of(given_flags given, int chunks) {
  int64_t *cuts = comm_calloc((size_t)chunks + 1, sizeof *cuts);
  if (!given[CHUNKS]) {
    const int64_t rows = number(given, SEQ, 1, MAX_ROWS, 256);
    for (int i = 0; i <= chunks; i++) cuts[i] = rows * i / chunks;
    return cuts;
  }
  if (given[SEQ]) comm_refuse("give --seq or --chunks, not both");
  const size_t bytes = strlen(given[CHUNKS]) + 1;
  char *list = memcpy(comm_calloc(bytes, 1), given[CHUNKS], bytes);
  char *rest = list;
  bool right = true;
  for (int i = 1; i <= chunks && right; i++) {
    uint64_t rows = 0;
    right = rest && igh_read_whole(strsep(&rest, ","), 0, MAX_ROWS, &rows);
    if (right) cuts[i] = cuts[i - 1] + (int64_t)rows;
  }
  right = right && !rest;
  free(list);
  if (!right) {
    comm_refuse(
        "--chunks takes %d row counts with commas between, for this mode and %d ranks; not '%s'",
        chunks, comm_size(), given[CHUNKS]);
  }
  if (cuts[chunks] < 1 || cuts[chunks] > MAX_ROWS) {
    comm_refuse("--chunks must add up to 1 to %d rows, not %" PRId64, MAX_ROWS, cuts[chunks]);
  }
  return cuts;
}

static igh_attention_case problem_of(given_flags given, int64_t rows) {
  static const ig_dtype dtypes[] = {IG_BF16, IG_F16, IG_F32};
  igh_attention_case c = {
      .dtype = dtypes[choice(given, DTYPE, "bf16|f16|f32")], .seq_q = rows, .seq_k = rows};
  c.sequences = number(given, BATCH, 1, INT32_MAX, 2);
  c.heads_q = number(given, HEADS, 1, INT32_MAX, 4);
  c.heads_k = number(given, KV_HEADS, 1, INT32_MAX, c.heads_q);
  c.dim = number(given, DIM, 1, MAX_DIM, 64);
  c.data_seed = c.options.seed = (uint64_t)number(given, SEED, 0, INT64_MAX, 1);
  c.options.dropout = dropout(given[DROPOUT]);
  if (given[CAUSAL]) c.options.mask = IG_MASK_CAUSAL;
  if (given[WINDOW]) c.options.mask = IG_MASK_WINDOW;
  c.options.window_left = number(given, WINDOW, 1, MAX_ROWS, 1) - 1;
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = given[SINKS] != NULL;
  return c;
}

static void check_sizes(const cp_trial *trial) {
  const igh_attention_case *c = &trial->problem;
  if (c->heads_q % c->heads_k != 0) {
    comm_refuse("--kv-heads %" PRId64 " must divide --heads %" PRId64, c->heads_k, c->heads_q);
  }
  const double queries = (double)c->sequences * (double)c->heads_q * (double)c->seq_q;
  if (queries * (double)c->dim > INT32_MAX) {
    comm_refuse("--batch times --seq times --heads times --dim must be under 2^31");
  }
  if (trial->mode != CP_HEADS && !trial->no_judge &&
      queries * (double)c->seq_k > MAX_JUDGED_SCORES) {
    comm_refuse("the f64 check takes at most 2^28 scores; lower the sizes, or give --no-judge");
  }
}

static bool holds_on_every_rank(bool fact) {
  comm_link *hosts = comm_open(IG_CPU, COMM_MPI, NULL);
  bool *facts = comm_calloc((size_t)comm_size(), sizeof fact);
  comm_all_gather(hosts, &fact, facts, sizeof fact);
  const bool holds = !memchr(facts, false, (size_t)comm_size() * sizeof fact);
  free(facts);
  comm_close(hosts);
  return holds;
}

static ig_backend choose_backend(given_flags given) {
  if (choice(given, BACKEND, "cuda|cpu") == 1) return IG_CPU;
  comm_choose_gpu();
  /* The simulator is a device too, but it is slow, so it has to be asked for. */
  const bool usable = igh_has_device() && (given[BACKEND] || igh_gpu_facts().arch >= 80);
  if (holds_on_every_rank(usable)) return IG_CUDA;
  if (given[BACKEND]) comm_refuse("--backend cuda needs a GPU on every rank, and the cuda build");
  return IG_CPU;
}

cp_options cp_parse_options(int argc, char **argv) {
  given_flags given = {0};
  read_flags(argc, argv, given);
  if (given[HELP]) {
    if (comm_rank() == 0) puts(help);
    comm_finish();
    exit(EXIT_SUCCESS);
  }
  cp_trial trial = {.mode = (cp_mode)choice(given, MODE, "ring|heads|queries"),
                    .no_judge = given[NO_JUDGE] != NULL};
  const int chunks = cp_chunk_count(trial.mode, comm_size());
  trial.cuts = cuts_of(given, chunks);
  trial.problem = problem_of(given, trial.cuts[chunks]);
  check_sizes(&trial);
  const comm_transport transport = choice(given, TRANSPORT, "mpi|nccl") ? COMM_NCCL : COMM_MPI;
  return (cp_options){trial, choose_backend(given), transport};
}
