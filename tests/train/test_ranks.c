/* The trainer under mpirun. */
#include "training.h"

#define TEAM(ranks) "ranks " #ranks " isograd-train-mpi"
/* Ranks get unequal shares of this batch. */
#define SMALL TINY_FLAGS EVERY_OPTION "--batch 7 --context 64 --steps 8 --sample 20 "

Test(ranks, one_rank_is_the_plain_trainer) { expect_same_end("train" SMALL, TEAM(1) SMALL); }

/* The losses are printed to four places. */
Test(ranks, two_and_four_follow_one_process_through_its_batches_and_dropout) {
#define SHORT_DOCUMENTS "seq 999 | sed G >f;"
  expect_close_losses(SHORT_DOCUMENTS "train" SMALL "f --dropout 0.5",
                      SHORT_DOCUMENTS TEAM(2) SMALL "f --dropout 0.5", 1.5e-4);
  expect_close_losses("train" SMALL, TEAM(4) SMALL, 1.5e-4);
  expect_close_losses(TINY "--steps 8 --dropout 0.5", TEAM(3) TINY_FLAGS "--steps 8 --dropout 0.5",
                      1.5e-4);
}

Test(ranks, a_run_repeats_its_hash_across_a_checkpoint) {
  expect_same_end(TEAM(2) SMALL, TEAM(2) SMALL);
  expect_same_end(TEAM(4) SMALL,
                  TEAM(4) SMALL "--save c --stop-after 3 >log;" TEAM(4) " --resume c");
}

Test(ranks, a_checkpoint_resumes_on_another_number_of_ranks) {
  const outcome moved = run_training(TEAM(2) SMALL "--save c --stop-after 3; train --resume c");
  const outcome alone = run_training("train" SMALL);
  after(&moved, "a change of ranks, from 2 to 1");
  cr_expect(fabs(number_after(&moved, "final loss ") - number_after(&alone, "final loss ")) <
            1.5e-4);
}

Test(ranks, a_mistake_gets_one_line_and_hangs_no_rank) {
  expect_refusal(TEAM(2) SMALL "--fast", "unknown option --fast");
  expect_refusal(TEAM(4) SMALL "--batch 3", "--batch 3 is too small for 4 ranks");
  expect_refusal(TEAM(2) SMALL "--save no/c", "cannot write no/c");
  expect_refusal(TEAM(2) SMALL "--transport nccl", "nccl transport needs the cuda backend");
  expect_refusal(TINY "--transport mpi", "--transport is for isograd-train-mpi");
  expect_refusal(TEAM(1) SMALL ": -n 1 \"$PROGRAMS/isograd-train-mpi\"" SMALL "--seed 2",
                 "the ranks differ in their text, settings");
}

/* Each rank is started by a shell that notes its process, so that the test can signal it. */
#define ENDLESS_TEAM                                                                    \
  "TMPDIR=$scratch timeout 300 mpirun -n 2 sh -c 'echo $$ >>pids; exec \"$0\" \"$@\"' " \
  "\"$PROGRAMS/isograd-train-mpi\"" TINY_FLAGS                                          \
  "--steps 1000000000 --save c --save-every 0 "                                         \
  ">log 2>&1 & until grep -qs '^step' log || ! kill -0 $!; do sleep 0.01; done;"
#define STOP_TEAM "kill -USR1 $(cat pids); wait $!;"

Test(ranks, a_team_holds_its_checkpoint_against_other_runs) {
  const outcome result = run(ENDLESS_TEAM TEAM(2) SMALL "--save c; echo team $?;" TINY
                                                        "--save c; echo one $?;" STOP_TEAM
                                                        "train --resume c --stop-after 1; echo c*");
  after(&result,
        "another run is saving to c; let it end, or give --save another file name\nteam 1");
  after(&result, "another run is saving to c; let it end, or give --save another file name\none 1");
  after(&result, "and c is at step ");
  after(&result, "\nc\n");
}

Test(ranks, a_team_keeps_a_late_file_and_its_checkpoint) {
  const outcome result =
      run(ENDLESS_TEAM "echo notes >c;" STOP_TEAM "cat c; train --resume c.kept-* --stop-after 1");
  after(&result, "notes\n");
  after(&result, " is at step ");
}

Test(ranks, a_team_saves_through_a_link_to_a_new_file) {
  expect_same_end(TEAM(2) SMALL, "ln -s c l;" TEAM(2) SMALL
                  "--save l --stop-after 3 >log; [ -L l ] &&" TEAM(2) " --resume c");
}

#define ON_GPU SMALL "--backend cuda --layers 2 --width 256 --context 256 "

Test(gpu_ranks, ranks_that_share_a_gpu_follow_one_process_and_repeat) {
  skip_without_gpu();
  expect_close_losses("train" ON_GPU, TEAM(2) ON_GPU, 0.02);
  expect_close_losses("train" ON_GPU, TEAM(4) ON_GPU, 0.02);
  expect_same_end(TEAM(4) ON_GPU,
                  TEAM(4) ON_GPU "--save c --stop-after 3 >log;" TEAM(4) " --resume c");
}

Test(gpu_ranks, nccl_changes_no_bit) {
  skip_without_gpu();
#ifndef COMM_HAS_NCCL
  cr_skip_test("this build has no NCCL");
#endif
  expect_same_end("train" ON_GPU, TEAM(1) ON_GPU "--transport nccl");
}
