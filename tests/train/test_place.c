/* What else may happen to the --save path: other runs, other files, and links. */
#include <criterion/criterion.h>

#include "training.h"

#define ENDLESS "\"$PROGRAMS/isograd-train\"" TINY_FLAGS "--steps 1000000000 "
#define UNTIL(condition) " until " condition " || ! kill -0 $!; do sleep 0.01; done;"
/* A run in the background that has done a step, and goes on until it is stopped. */
#define RUNNING(flags) ENDLESS flags " >log 2>&1 &" UNTIL("grep -qs '^step' log")
#define UNSAVED RUNNING("--save c --save-every 0")
#define SAVING RUNNING("--save c --save-every 1") UNTIL("[ -e c ]")
#define STOP "kill -TERM $!; wait $! 2>/dev/null;"
/* A whole checkpoint is loaded before this refusal. */
#define IS_WHOLE(file) "train --resume " file " --stop-after 1 2>&1 | grep -o 'is at step';"
#define BUSY "another run is saving to"

static void expect_output(const char *script, const char *output) {
  const outcome result = run("export LC_ALL=C; %s", script);
  cr_expect_str_eq(result.text, output, "%s\nwanted:\n%s\ngot:\n%s", script, output, result.text);
}

/* ---- Other runs ---- */

Test(place, of_runs_that_start_together_one_goes_on) {
  expect_output("for i in 1 2 3 4; do " ENDLESS
                "--save c --seed $i >log$i 2>&1 & all=\"$all $!\"; done;"
                "for i in 1 2 3 4; do"
                "  until grep -qs -e '^step' -e '^isograd-train:' log$i; do sleep 0.01; done;"
                "done; kill -TERM $all 2>/dev/null; wait;"
                "cat log? | grep -c '" BUSY
                " c'; cat log? | grep -c ^stopped;"
                "seed=$(grep -l ^stopped log? | tr -d log);"
                "grep -ac \"\\\"seed\\\":\\\"$seed\\\"\" c;" IS_WHOLE("c") "echo c*",
                "3\n1\n1\nis at step\nc\n");
}

Test(place, a_second_run_is_refused_by_any_name_or_flag) {
#define SECOND(setup, command) setup command "; status=$?;" STOP "exit $status"
  expect_refusal(SECOND(UNSAVED, TINY "--save c"), BUSY " c");
  expect_refusal(SECOND(UNSAVED, "ln -s c l;" TINY "--save l"), BUSY " l");
  expect_refusal(SECOND(UNSAVED, "ln -s . d;" TINY "--save \"$PWD/d/c\""), BUSY);
  expect_refusal(SECOND(SAVING, TINY "--save c --overwrite"), BUSY " c");
  expect_refusal(SECOND(SAVING, "train --resume c"), BUSY " c");
}

Test(place, runs_with_other_names_go_on_side_by_side) {
  expect_output(SAVING TINY "--save d >other; echo $?;" STOP "echo [cd]*", "0\nc d\n");
}

Test(place, the_lock_of_a_killed_run_stops_no_one) {
  expect_output(UNSAVED "kill -KILL $!; wait $! 2>/dev/null; echo c*;" TINY
                        "--save c >log; echo $? c*",
                "c.train-lock\n0 c\n");
}

Test(place, a_file_with_the_locks_name_survives) {
  expect_output("echo notes >c.train-lock;" TINY "--save c >log; echo $?; cat c.train-lock",
                "0\nnotes\n");
}

Test(place, two_runs_that_no_lock_parts_both_keep_their_checkpoints) {
  expect_output(UNSAVED "rm c.train-lock;" TINY "--save c >other; cp c first;" STOP
                        "cmp c first;" IS_WHOLE("c.kept-*"),
                "is at step\n");
}

/* The run reads its text from a pipe, after it has opened the checkpoint and before it claims it.
 */
Test(place, a_resumed_run_does_not_replace_a_later_step) {
  expect_output("seq 99 >f; mkfifo pipe;" TINY
                "f --save c --stop-after 1 >log;"
                "train --resume c pipe --stop-after 2 & exec 3>pipe;"
                "train --resume c --stop-after 4 >log; cp c later;"
                "cat f >&3; exec 3>&-; wait $!; echo $?; cmp c later",
                "isograd-train: c already holds a run, at step 4 of 5; continue it with --resume, "
                "or give --overwrite\n1\n");
}

/* ---- Other files ---- */

#define KEPT IS_WHOLE("$(sed -n 's/.*; continue with --resume //p' log)") "ls | grep -c ^c;"

Test(place, a_file_that_appears_survives_beside_the_checkpoint) {
  expect_output(UNSAVED "echo notes >c;" STOP "cat c;" KEPT, "notes\nis at step\n2\n");
  expect_output(UNSAVED ": >c;" STOP "wc -c <c;" KEPT, "0\nis at step\n2\n");
  expect_output(UNSAVED "mkdir c;" STOP "stat -c %F c;" KEPT, "directory\nis at step\n2\n");
  expect_output(UNSAVED "mkfifo c;" STOP "stat -c %F c;" KEPT, "fifo\nis at step\n2\n");
  expect_output(UNSAVED "ln -s f c;" STOP "readlink c;" KEPT, "f\nis at step\n2\n");
}

#define RESUMED ENDLESS "--save c --stop-after 2 >other;" RUNNING("--resume c --save-every 0")

Test(place, so_does_one_that_takes_the_place_of_the_runs_own) {
  expect_output(RESUMED "echo notes >c;" STOP "cat c;" KEPT, "notes\nis at step\n2\n");
  expect_output(RESUMED "echo notes >>c; cp c old;" STOP "cmp c old;" KEPT, "is at step\n2\n");
  expect_output(RESUMED ENDLESS "--save d --stop-after 2 --seed 7 >other; cp -p d e; mv e c;" STOP
                                "cmp c d;" KEPT,
                "is at step\n2\n");
  expect_output(": >c;" UNSAVED "echo notes >c;" STOP "cat c;" KEPT, "notes\nis at step\n2\n");
}

Test(place, overwrite_is_for_the_checkpoint_that_was_there_at_the_start) {
  expect_output(TINY "--save c >other;" TINY "--save d --seed 7 >other;" RUNNING(
                    "--save c --overwrite --save-every 0") "cp d c;" STOP "cmp c d;" KEPT,
                "is at step\n2\n");
}

Test(place, a_checkpoint_that_is_touched_copied_back_or_removed_is_saved_as_usual) {
  expect_output(RESUMED "touch c; ln c backup;" STOP KEPT, "is at step\n1\n");
  expect_output(RESUMED "cp c d; mv d c;" STOP KEPT, "is at step\n1\n");
  expect_output(RESUMED "rm c;" STOP KEPT, "is at step\n1\n");
  expect_output(RESUMED "chmod 604 c;" STOP "stat -c %a c", "604\n");
}

/* The run's output is a full pipe, so it waits at its first line. By then it has claimed the path.
 */
Test(place, the_run_goes_on_under_one_new_name_and_ends_with_an_error) {
  const outcome result =
      run("mkfifo pipe; exec 3<>pipe; dd if=/dev/zero of=pipe bs=1 oflag=nonblock 2>/dev/null;"
          "\"$PROGRAMS/isograd-train\"" TINY_FLAGS "--save c --save-every 1 >pipe 3>&- &"
          UNTIL("[ -e c.train-lock ] && grep -q '(isograd-train) S' /proc/$!/stat")
          "echo notes >c; exec 4<pipe 3>&-; cat <&4 >log; wait $!; echo status $?; cat c;"
          TINY "--save d --save-every 1 >log; cmp d c.kept-* && echo same");
  after(&result, "c is not this run's to replace any more; saving to c.kept-");
  after(&result, "c changed during the run, so the checkpoint is in c.kept-");
  after(&result, "status 1\nnotes\nsame\n");
}

/* ---- Links ---- */

#define SAVE_TO_L TINY "--save l --stop-after 2 >log;"

Test(place, a_link_to_a_new_file_makes_the_file) {
  expect_output("ln -s c l;" SAVE_TO_L "readlink l;" IS_WHOLE("c") "echo *",
                "c\nis at step\nc l log\n");
  expect_same_end(TINY, "ln -s c l;" SAVE_TO_L "train --resume l");
}

Test(place, each_link_of_a_chain_counts_from_its_own_folder) {
  expect_output(
      "mkdir -p a/b e; ln -s a/b d; ln -s d/m l; ln -s ../n a/b/m; ln -s \"$PWD/e/o\" a/n;"
      "ln -s c e/o;" SAVE_TO_L IS_WHOLE("e/c") "find . -type f | sort",
      "is at step\n./e/c\n./log\n");
}

Test(place, a_link_that_leads_nowhere_is_refused_and_stays) {
#define STAYS "status=$?; [ -L l ] && exit $status"
  expect_refusal("export LC_ALL=C; ln -s no/c l;" TINY "--save l;" STAYS,
                 "cannot write no/c: No such file");
  expect_refusal("export LC_ALL=C; ln -s l m; ln -s m l;" TINY "--save l;" STAYS,
                 "cannot write l: Too many levels of symbolic links");
  expect_refusal("seq 9 >f; ln -s f l;" TINY "--save l --overwrite;" STAYS,
                 "l exists and is not a checkpoint");
}

Test(place, a_link_that_is_moved_does_not_take_the_run_with_it) {
  expect_output("echo notes >f; ln -s c l;" RUNNING("--save l --save-every 0") "ln -sf f l;" STOP
                                                                               "cat l;" KEPT,
                "notes\nis at step\n1\n");
}
