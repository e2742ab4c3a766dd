/* isograd-parallel: context-parallel attention under mpirun, checked against one process. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "options.h"

static void print_setup(const cp_options *options, const igh_attention *alone) {
  static const char *const modes[CP_MODES] = {"ring", "heads", "queries"};
  const cp_trial *trial = &options->trial;
  printf("mode: %s, ranks: %d, backend: %s (%s), transport: %s\nchunks:", modes[trial->mode],
         comm_size(), options->backend == IG_CPU ? "cpu" : "cuda", alone->kernels[IGH_FORWARD],
         options->transport == COMM_NCCL ? "nccl" : "mpi");
  for (int i = 0; i < cp_chunk_count(trial->mode, comm_size()); i++) {
    printf(" %" PRId64, trial->cuts[i + 1] - trial->cuts[i]);
  }
  igh_text problem = {0};
  igh_attention_describe(&trial->problem, &problem);
  printf("\nproblem: %s", problem.data);
}

static void print_gaps(const igh_attention *together, const igh_attention *alone) {
  printf("%-6s %14s %19s %22s\n", "", "largest value", "largest difference",
         "elements that differ");
  for (int operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    const igh_tensor *want = &alone->tensors[operand];
    if (!want->count) continue;
    const cp_gap gap = cp_gap_between(&together->tensors[operand], want);
    printf("%-6s %14.3g %19.3g %21.3g%%\n", igh_operand_name(operand), gap.largest, gap.difference,
           100 * (double)gap.differing / (double)want->count);
  }
  printf("hash %016" PRIx64 ", and of one process %016" PRIx64 "\n", cp_results_hash(together),
         cp_results_hash(alone));
}

static bool check(const cp_options *options, const igh_attention *together) {
  const cp_trial *trial = &options->trial;
  igh_attention *alone = cp_solve_alone(options->backend, trial);
  print_setup(options, alone);
  print_gaps(together, alone);
  igh_text report = {0};
  const bool match = cp_results_match(trial, together, alone, &report);
  if (!match) {
    printf("%sFAILED: the results do not match\n", report.data);
  } else if (trial->mode == CP_HEADS) {
    puts("ok: the same bits as one process");
  } else if (trial->mode == CP_QUERIES) {
    printf("ok: O and LSE have the bits of one process, hash %016" PRIx64
           "; the gradients are %s\n",
           cp_forward_hash(together), trial->no_judge ? "not judged" : "within its error bound");
  } else {
    puts(trial->no_judge ? "not judged" : "ok: within the same error bound as one process");
  }
  igh_attention_free(alone);
  return match;
}

int main(int argc, char **argv) {
  comm_start("isograd-parallel");
  const cp_options options = cp_parse_options(argc, argv);
  const igh_memory *memory = igh_memory_of(options.backend);
  const ig_context context = {
      .size = sizeof context, .backend = options.backend, .stream = memory->stream_new()};
  cp_group group = cp_open(context, options.transport);
  igh_attention *together = cp_solve_together(&group, &options.trial);
  cp_close(&group);
  memory->stream_free(context.stream);

  bool match = true;
  if (together) {
    match = check(&options, together);
    igh_attention_free(together);
  }
  if (fflush(stdout) != 0) comm_abort("cannot write the output");
  free((void *)options.trial.cuts);
  comm_finish();
  return match ? EXIT_SUCCESS : EXIT_FAILURE;
}
