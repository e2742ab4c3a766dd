/* Saving and resuming, through the program. */
#include <stdlib.h>

#include "drivers/train/checkpoint.h"
#include "drivers/train/metadata.h"
#include "training.h"

#define QUIET " >log;"
#define SAVED TINY "--save c --stop-after 2" QUIET
/* Waits for the first step of a run in the background. */
#define STARTED " >log & until grep -qs '^step' log; do sleep 0.01; done;"

Test(checkpoint, a_resumed_run_ends_like_an_unbroken_one) {
  expect_same_end(TINY, TINY "--save c");
  expect_same_end(TINY, SAVED "train --resume c");
  expect_same_end(TINY, SAVED TINY "--resume c");
  expect_same_end(TINY, TINY "--save c" QUIET "train --resume c");
  /* The last stop falls within the last progress line's steps. */
#define LONG TINY EVERY_OPTION "--window 5 --steps 70 --seed 18446744073709551615 "
  expect_same_end(LONG,
                  LONG "--save c --stop-after 1" QUIET "train --resume c --stop-after 31" QUIET
                       "train --resume c --save d --stop-after 69" QUIET "train --resume d");
}

Test(checkpoint, any_bytes_in_a_path_or_a_delimiter_are_kept) {
#define ODD "f=$(printf 'a \"%%41\\377\\\\'); for i in $(seq 99); do echo \"$i$f\"; done >\"$f\";"
#define ODD_RUN ODD TINY "\"$f\" --delimiter \"$f\""
  expect_same_end(ODD_RUN,
                  ODD_RUN " --save c --stop-after 3" QUIET "mkdir d; cd d; train --resume ../c");
}

Test(checkpoint, the_text_may_move_and_may_not_change) {
#define ON_FILE "seq 99 >f;" TINY "f --save c --stop-after 2" QUIET
  expect_same_end("seq 99 >f;" TINY "f", ON_FILE "mv f g; train --resume c g");
  expect_refusal(ON_FILE "mv f g; train --resume c", "which is not a file here");
  expect_refusal(ON_FILE "sed -i s/7/8/ f; train --resume c", "is not the text that c was");
  expect_refusal(SAVED "seq 99 >f; train --resume c f", "that was the built-in text");
}

#define IN_BACKGROUND "\"$PROGRAMS/isograd-train\"" TINY_FLAGS "--steps 1000000000 --save c "

/* A stopped run and one that was told to stop at the same step must have saved the same file. */
#define SAME_AS_PLANNED                                                         \
  "step=$(train --resume c --stop-after 1 2>&1 | sed 's/.* //');" IN_BACKGROUND \
  "--save d --save-every $every --stop-after $step" QUIET "cmp c d && echo same"

Test(checkpoint, a_signal_saves_and_stops) {
  const char *signals[] = {"TERM", "INT", "USR1"};
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
    const outcome result = run("every=0;" IN_BACKGROUND "--save-every 0" STARTED
                               "kill -%s $!; wait $!; cat log;" SAME_AS_PLANNED,
                               signals[i]);
    after(&result, "; continue with --resume c\n");
    after(&result, "\nsame\n");
  }
}

Test(checkpoint, a_kill_during_a_save_leaves_a_whole_file) {
  for (int i = 0; i < 4; i++) {
    const outcome result =
        run("every=1;" IN_BACKGROUND "--save-every 1" STARTED
            "until [ -e c ]; do sleep 0.01; done; kill -KILL $!; wait $!;" SAME_AS_PLANNED);
    after(&result, "same\n");
  }
}

Test(checkpoint, a_failed_write_keeps_the_old_file) {
  const outcome result = run("export LC_ALL=C;" SAVED
                             "cp c old; (ulimit -f 16; train --resume c); echo status $?;"
                             "cmp c old && echo files: *");
  after(&result, "cannot write c: File too large\nstatus 1\nfiles: c log old\n");
}

Test(checkpoint, no_other_file_is_replaced) {
  expect_refusal("seq 99 >f;" TINY "f --save f --overwrite", "f exists and is not a checkpoint");
  expect_refusal(TINY "--save .", "is not a checkpoint");
  expect_refusal("export LC_ALL=C;" TINY "--save no/c", "cannot write no/c: No such file");
  expect_refusal(SAVED TINY "--save c", "c already holds a run, at step 2 of 5");
  expect_same_end(TINY, SAVED TINY "--save c --overwrite");
  const outcome linked = run(SAVED "ln -s c l; chmod 640 c; train --resume l" QUIET
                                   "stat -c '%%F %%a' l c; train --resume c");
  after(&linked, "symbolic link 777\nregular file 640\n");
  after(&linked, "after step 5/5");
}

Test(checkpoint, a_cut_off_file_is_named) {
  const char *lengths[] = {"1", "8", "9", "100", "2000", "50000", "-4", "-1"};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
    char script[256];
    (void)snprintf(script, sizeof script, SAVED "truncate -s %s c; train --resume c", lengths[i]);
    expect_refusal(script, "c is cut off");
  }
}

Test(checkpoint, a_foreign_or_damaged_file_is_named) {
#define EDITED(edit) SAVED "LC_ALL=C sed -i '1" edit "' c;"
  static const char *const cases[][2] = {
      {"", "cannot read c: No such file"},
      {": >c;", "c is empty"},
      {"mkdir c;", "c is not a regular file"},
      {"seq 999 >c;", "c is not a safetensors file"},
      {SAVED "gzip c; mv c.gz c;", "c is not a safetensors file"},
      {"printf '\\002\\0\\0\\0\\0\\0\\0\\0{}' >c;", "not that of an isograd-train checkpoint"},
      {"printf '\\002\\0\\0\\0\\0\\0\\0\\0{]' >c;", "its header is not valid JSON"},
      {EDITED("s/_version\":\"1/_version\":\"2/"), "format version 2, and this release reads up"},
      {EDITED("s/\"step\":\"2/\"step\":\"3/"), "metadata does not match its checksum"},
      {EDITED("s/F32/I32/"), "model.embedding is not stored as F32 [256, 16]"},
      {EDITED("s/model.output/model.outpuT/"), "it has no tensor model.output"},
      {SAVED "echo >>c;", "c is damaged"},
      {SAVED "printf abcd | dd of=c bs=1 seek=90000 conv=notrunc status=none;",
       "tensors do not match their hash"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char script[512];
    (void)snprintf(script, sizeof script, "export LC_ALL=C; %s train --resume c", cases[i][0]);
    expect_refusal(script, cases[i][1]);
  }
}

Test(checkpoint, flags_that_would_change_the_run_are_refused) {
  expect_refusal(SAVED "train --resume c --steps 9", "--steps conflicts with c, whose run has");
  expect_refusal(SAVED "train --resume c --sinks", "--sinks conflicts with c, whose run is");
  expect_refusal(SAVED "train --resume c --stop-after 2", "--stop-after 2 has passed");
  expect_refusal(TINY "--stop-after 2", "--stop-after needs --save FILE");
  expect_refusal(TINY "--save ''", "--save takes a file name");
  expect_same_end(TINY, SAVED "train --resume c --learning-rate 3.125e-2 --steps 05");
}

Test(checkpoint, a_finished_run_answers_a_prompt) {
  expect_same_end(TINY "--prompt Light", TINY "--save c" QUIET "train --resume c --prompt Light");
}

#define FROM_C "train --backend cpu --init c "

/* A step this small changes no weight. */
Test(checkpoint, init_starts_a_new_run_on_new_text_from_the_weights) {
  const outcome old = run_training(TINY EVERY_OPTION "--window 5");
  const outcome fresh = run_training(
      TINY EVERY_OPTION "--window 5 --save c" QUIET "cp c old; seq 99 >f;" FROM_C
                        "f --steps 1 --learning-rate 1e-30 --save d >log; cmp c old && cat log");
  after(&fresh,
        "(--layers 1 --heads 4 --width 16 --context 8 --batch 8 --kv-heads 2 --window 5 "
        "--sinks)\ntext: f, 288 bytes,");
  after(&fresh, "weights: from c, after its step 5\n");
  after(&fresh, "\nstep 1/1 ");
  cr_expect_str_eq(after(&old, " weights "), after(&fresh, " weights "));
}

Test(checkpoint, a_run_from_init_resumes_without_that_file) {
#define NEW_RUN SAVED "seq 99 >f;" FROM_C "f --steps 6 --context 12 --window 4 --width 16 "
  expect_same_end(NEW_RUN, NEW_RUN "--save d --stop-after 3" QUIET "rm c; train --resume d");
}

Test(checkpoint, init_refuses_what_the_weights_cannot_take) {
  static const char *const cases[][2] = {
      {SAVED FROM_C "--width 32", "--width conflicts with c, whose run has --width 16"},
      {SAVED FROM_C "--layers 2", "--layers conflicts with c, whose run has --layers 1"},
      {SAVED FROM_C "--heads 2", "--heads conflicts with c, whose run has --heads 1"},
      {SAVED FROM_C "--kv-heads 2", "--kv-heads conflicts with c"},
      {SAVED FROM_C "--sinks", "--sinks conflicts with c, whose run is without it"},
      {SAVED FROM_C "--resume c", "--init starts a new run and --resume continues one"},
      {SAVED FROM_C "--save c", "c already holds a run"},
      {SAVED "printf abcd | dd of=c bs=1 seek=90000 conv=notrunc status=none;" FROM_C,
       "tensors do not match their hash"},
      {"seq 999 >c;" FROM_C, "c is not a safetensors file"},
      {"train --init ''", "--init takes a file name"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    expect_refusal(cases[i][0], cases[i][1]);
}

/* The stored files are never written again: each is what one release saved. */
Test(checkpoint, version_1_still_opens_whole) {
#define VERSION_1 "\"$PROGRAMS/tests/version_1.safetensors\""
  const outcome folder = run("printf %%s " VERSION_1);
  train_safetensors file = train_checkpoint_open(folder.text);
  cr_expect_str_eq(train_get(file.metadata, "format_version"), "1");
  const train_sizes sizes = {
      .layers = 2, .heads = 2, .width = 4, .context = 8, .batch = 4, .kv_heads = 1, .sinks = true};
  train_model *model = train_model_new(train_cpu_ops(), sizes, 1);
  train_checkpoint_load_weights(&file, model);
  cr_expect_eq(train_model_hash(model), 0x04752808e29a425f);
  for (int64_t i = 0; i < model->parameter_count; i++) {
    cr_assert(((float *)model->mean)[i] == 0 && ((float *)model->variance)[i] == 0, "moment %ld",
              i);
  }
  train_model_free(model);
  model = train_model_new(train_cpu_ops(), sizes, 1);
  cr_expect_eq(train_checkpoint_load(&file, model).step, 3);
  cr_expect_eq(train_model_hash(model), 0x04752808e29a425f);
  train_model_free(model);
  train_safetensors_close(&file);

  /* The last bits follow the machine's BLAS, so this compares a loss and not a hash. */
  const outcome resumed = run_training("train --save c --resume " VERSION_1);
  cr_expect(fabs(number_after(&resumed, "final loss ") - 4.7208) < 1.5e-4, "%s", resumed.text);
}

Test(gpu_checkpoint, a_resumed_run_ends_like_an_unbroken_one) {
  skip_without_gpu();
#define ON_GPU "train --backend cuda --layers 2 --width 256 --steps 40 --sample 20" EVERY_OPTION
  expect_same_end(ON_GPU, ON_GPU "--save c --stop-after 17" QUIET "train --resume c");
}

Test(gpu_checkpoint, a_run_moves_between_backends) {
  skip_without_gpu();
  const outcome moved = run_training(SAVED "train --resume c --backend cuda --stop-after 4" QUIET
                                           "train --resume c --backend cpu");
  const outcome stayed = run_training(TINY);
  after(&moved, "a change of backend, from cuda to cpu");
  cr_expect(fabs(number_after(&moved, "final loss ") - number_after(&stayed, "final loss ")) <
            0.02);
}
