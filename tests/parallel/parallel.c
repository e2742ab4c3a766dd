/* Attention over several ranks, each test under an mpirun of its own. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>

#include "tests/parallel/trial/trial.h"
#include "tests/script/script.h"

#define EVERY_OPTION " --causal --sinks --dropout 0.1 "

static void expect_random_trials(int ranks, const char *backend, int count, int most_chunk_rows) {
  const outcome result =
      run("ranks %d tests/random_trials %s %d %d", ranks, backend, count, most_chunk_rows);
  cr_assert_eq(result.status, 0, "%s", result.text);
  cr_expect_eq(number_after(&result, "trials that match: "), count);
}

Test(cpu, two_ranks_match_one_process) { expect_random_trials(2, "cpu", 90, 20); }
Test(cpu, three_ranks_match_one_process) { expect_random_trials(3, "cpu", 45, 12); }
Test(cpu, four_ranks_match_one_process) { expect_random_trials(4, "cpu", 90, 12); }

static bool has_real_gpu(void) { return igh_has_device() && igh_gpu_facts().arch >= 80; }

static void expect_kernels_to_match(int ranks) {
  if (!igh_has_device()) cr_skip_test("IG_NO_DEVICE: needs a GPU or the simulator");
  expect_random_trials(ranks, "cuda", has_real_gpu() ? 60 : 6, has_real_gpu() ? 400 / ranks : 12);
}

Test(kernels, two_ranks_match_one_process) { expect_kernels_to_match(2); }
Test(kernels, four_ranks_match_one_process) { expect_kernels_to_match(4); }

/* Returns the hash of the results, and the lines after it. */
static const char *solved(const outcome *result) {
  cr_assert_eq(result->status, 0, "%s", result->text);
  return after(result, "\nhash ");
}

Test(kernels, long_sequences_keep_their_bits_when_split_by_heads) {
  if (!has_real_gpu()) cr_skip_test("needs a GPU");
  const outcome result =
      run("ranks 4 isograd-parallel --mode heads --batch 1 --seq 8192 --heads 16 --kv-heads 4 "
          "--dim 128" EVERY_OPTION);
  solved(&result);
  after(&result, "backend: cuda");
  after(&result, "ok: the same bits as one process");
}

Test(kernels, long_sequences_keep_the_bits_of_o_and_lse_when_split_by_queries) {
  if (!has_real_gpu()) cr_skip_test("needs a GPU");
  const outcome result =
      run("ranks 4 isograd-parallel --mode queries --no-judge --batch 1 --chunks 5001,17,3173,1 "
          "--heads 16 --kv-heads 4 --dim 128" EVERY_OPTION);
  solved(&result);
  after(&result, "backend: cuda");
  after(&result, "ok: O and LSE have the bits of one process");
}

Test(kernels, nccl_changes_no_bit_and_refuses_a_shared_gpu) {
  if (!has_real_gpu()) cr_skip_test("needs a GPU");
#ifndef COMM_HAS_NCCL
  cr_skip_test("this build has no NCCL");
#endif
  const char *modes[CP_MODES] = {"ring", "heads", "queries"};
  for (int i = 0; i < CP_MODES; i++) {
    const char *mode = modes[i];
    const outcome mpi = run("ranks 1 isograd-parallel --mode %s" EVERY_OPTION, mode);
    const outcome nccl =
        run("ranks 1 isograd-parallel --mode %s --transport nccl" EVERY_OPTION, mode);
    cr_expect_str_eq(solved(&mpi), solved(&nccl));
  }
  expect_refusal("export CUDA_VISIBLE_DEVICES=0; ranks 2 isograd-parallel --transport nccl",
                 "NCCL needs a GPU for each rank");
}

#define SMALL "isograd-parallel --backend cpu --dim 16 "

Test(command, a_ring_of_unequal_shards_gives_the_same_hash_every_run) {
  const outcome first = run("ranks 2 " SMALL "--chunks 30,0,7,19" EVERY_OPTION);
  const outcome second = run("ranks 2 " SMALL "--chunks 30,0,7,19" EVERY_OPTION);
  cr_expect_str_eq(solved(&first), solved(&second));
  after(&first, "chunks: 30 0 7 19\n");
  after(&first, "ok: within the same error bound");
}

Test(command, the_head_split_gives_one_hash_for_any_number_of_ranks) {
  const outcome two = run("ranks 2 " SMALL "--mode heads --seq 50" EVERY_OPTION);
  const outcome four = run("ranks 4 " SMALL "--mode heads --chunks 1,40,0,9" EVERY_OPTION);
  cr_expect_str_eq(solved(&two), solved(&four));
}

Test(command, split_queries_give_one_o_and_lse_for_any_number_of_ranks) {
  const outcome one = run("ranks 1 " SMALL "--mode queries --seq 50" EVERY_OPTION);
  const outcome five = run("ranks 5 " SMALL "--mode queries --chunks 1,30,0,10,9" EVERY_OPTION);
  solved(&one);
  solved(&five);
  cr_expect_str_eq(after(&one, "ok: O and LSE"), after(&five, "ok: O and LSE"));
}

Test(command, a_bad_flag_gets_one_clear_line) {
  expect_refusal("ranks 2 " SMALL "--chunks 1,2,3", "--chunks takes 4 row counts");
  static const char *const cases[][2] = {
      {"--mode star", "--mode takes ring|heads|queries, not 'star'"},
      {"--seq 0", "--seq takes a whole number from 1"},
      {"--seq", "--seq needs a value"},
      {"--chunks 1,2,", "--chunks takes 2 row counts"},
      {"--chunks 1,-2", "--chunks takes 2 row counts"},
      {"--chunks 0,0", "must add up to 1"},
      {"--kv-heads 3", "--kv-heads 3 must divide --heads 4"},
      {"--dropout 1", "--dropout takes a number from 0 to below 1"},
      {"--seq 100000", "or give --no-judge"},
      {"--transport nccl", "needs the cuda backend"},
      {"--fast", "cannot use the option --fast"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char script[128];
    (void)snprintf(script, sizeof script, "ranks 1 " SMALL "%s", cases[i][0]);
    expect_refusal(script, cases[i][1]);
  }
}

static void expect_every_split_to_refuse(const char *option, const char *reason) {
  const char *modes[CP_MODES] = {"ring", "heads", "queries"};
  for (int i = 0; i < CP_MODES; i++) {
    const outcome result = run("ranks 1 tests/refused_shard %s %s", modes[i], option);
    cr_expect_neq(result.status, 0, "%s: %s", modes[i], result.text);
    after(&result, reason);
  }
}

Test(shards, key_ids_are_refused) { expect_every_split_to_refuse("key_ids", "takes no key_ids"); }

Test(shards, a_dv_that_is_a_view_of_dk_is_refused) {
  expect_every_split_to_refuse("dv", "dv must lie apart from its dk");
}

Test(verdict, one_wrong_element_of_any_output_fails) {
  cp_trial trial = {
      .problem = {
          .dtype = IG_F32, .sequences = 1, .seq_q = 9, .seq_k = 9, .heads_q = 2, .heads_k = 1}};
  trial.problem.dim = 8;
  trial.problem.operands[IGH_SINK].present = trial.problem.operands[IGH_D_SINK].present = true;
  igh_attention *alone = cp_solve_alone(IG_CPU, &trial);
  igh_attention *other = cp_solve_alone(IG_CPU, &trial);
  for (int operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    if (!other->tensors[operand].count) continue;
    float *element = other->tensors[operand].host;
    const float right = *element;
    for (trial.mode = CP_RING; trial.mode < CP_MODES; trial.mode++) {
      igh_text report = {0};
      cr_expect(cp_results_match(&trial, other, alone, &report), "%s", report.data);
      const bool exact = trial.mode == CP_HEADS ||
                         (trial.mode == CP_QUERIES && (operand == IGH_O || operand == IGH_LSE));
      *element = exact ? nextafterf(right, INFINITY) : right + 0.01F;
      cr_expect_not(cp_results_match(&trial, other, alone, &report), "%s",
                    igh_operand_name(operand));
      *element = right;
    }
  }
  igh_attention_free(alone);
  igh_attention_free(other);
}
