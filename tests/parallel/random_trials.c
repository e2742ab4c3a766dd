/* mpirun -n RANKS random_trials cpu|cuda COUNT MOST_CHUNK_ROWS
 *
 * Solves seeded problems in each mode by turns, each twice. Many share one job, since
 * starting a job takes longer than solving one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/random.h"
#include "tests/parallel/trial/trial.h"

static bool one_in(igh_random *random, int count) {
  return igh_random_between(random, 1, count) == 1;
}

/* Some chunks are empty, and some have one row. */
static int64_t *draw_cuts(igh_random *random, int chunks, int64_t most) {
  int64_t *cuts = comm_calloc((size_t)chunks + 1, sizeof *cuts);
  while (cuts[chunks] == 0) {
    for (int i = 0; i < chunks; i++) {
      cuts[i + 1] = cuts[i] + igh_random_between(random, 0, one_in(random, 3) ? 1 : most);
    }
  }
  return cuts;
}

static igh_attention_case draw_problem(igh_random *random, int64_t rows) {
  static const ig_dtype dtypes[] = {IG_BF16, IG_BF16, IG_F16, IG_F32};
  static const int64_t dims[] = {64, 64, 128, 24};
  igh_attention_case c = {.seq_q = rows, .seq_k = rows};
  c.dtype = dtypes[igh_random_between(random, 0, 3)];
  c.dim = dims[igh_random_between(random, 0, 3)];
  c.dim_v = one_in(random, 5) ? 40 : 0;
  c.sequences = igh_random_between(random, 1, 2);
  c.heads_k = igh_random_between(random, 1, 5);
  c.heads_q = c.heads_k * igh_random_between(random, 1, 2);
  c.data_seed = c.options.seed = igh_random_bits(random);
  c.options.mask = (ig_mask)igh_random_between(random, IG_MASK_NONE, IG_MASK_WINDOW);
  if (c.options.mask == IG_MASK_WINDOW) {
    c.options.window_left = igh_random_between(random, -1, rows / 3);
    c.options.window_right = igh_random_between(random, -1, rows / 3);
    c.options.sink_tokens = one_in(random, 3) ? 3 : 0;
  }
  c.options.dropout = one_in(random, 2) ? 0.25 : 0;
  c.options.softcap = one_in(random, 4) ? 5 : 0;
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = one_in(random, 2);
  c.has_ones = true;
  if (one_in(random, 3)) {
    /* Equal keys tie, so every chunk has a share of a row whose LSE is huge. */
    c.operands[IGH_LSE_LOW].present = true;
    c.operands[IGH_Q].spread = c.operands[IGH_K].mean = 1000;
    c.options.dropout = c.options.softcap = 0;
    c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = false;
  }
  return c;
}

static void solve_twice(cp_group *group, const cp_trial *trial, int index) {
  igh_attention *first = cp_solve_together(group, trial);
  igh_attention *second = cp_solve_together(group, trial);
  if (!first) return;
  igh_attention *alone = cp_solve_alone(group->context.backend, trial);
  igh_text report = {0};
  igh_attention_describe(&trial->problem, &report);
  if (!igh_attention_same_bits(second, first, &report) ||
      !cp_results_match(trial, first, alone, &report)) {
    comm_abort("trial %d: %s", index, report.data);
  }
  igh_attention_free(first);
  igh_attention_free(second);
  igh_attention_free(alone);
}

int main(int argc, char **argv) {
  comm_start("random_trials");
  if (argc != 4) comm_refuse("the arguments are cpu|cuda COUNT MOST_CHUNK_ROWS");
  const ig_backend backend = strcmp(argv[1], "cpu") == 0 ? IG_CPU : IG_CUDA;
  const long count = strtol(argv[2], NULL, 10);
  if (backend == IG_CUDA) comm_choose_gpu();
  const igh_memory *memory = igh_memory_of(backend);
  const ig_context context = {
      .size = sizeof context, .backend = backend, .stream = memory->stream_new()};
  cp_group group = cp_open(context, COMM_MPI);

  igh_random random = {(uint64_t)comm_size()};
  for (int i = 0; i < count; i++) {
    const cp_mode mode = (cp_mode)(i % CP_MODES);
    const int chunks = cp_chunk_count(mode, comm_size());
    int64_t *cuts = draw_cuts(&random, chunks, strtol(argv[3], NULL, 10));
    solve_twice(&group, &(cp_trial){mode, draw_problem(&random, cuts[chunks]), cuts}, i);
    free(cuts);
  }
  if (comm_rank() == 0) printf("trials that match: %ld\n", count);
  cp_close(&group);
  memory->stream_free(context.stream);
  comm_finish();
  return EXIT_SUCCESS;
}
