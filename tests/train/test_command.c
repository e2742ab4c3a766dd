/* The program, run as a user runs it. */
#include "training.h"

static void expect_below_bigram_entropy(const outcome *result) {
  cr_expect_lt(number_after(result, "\nfinal loss "), number_after(result, "bigram entropy "), "%s",
               result->text);
}

Test(command, a_bad_file_gets_one_clear_line) {
  expect_refusal("export LC_ALL=C;" TINY "absent", "cannot read absent: No such file");
  expect_refusal("export LC_ALL=C;" TINY ".", "cannot read .: Is a directory");
  expect_refusal(": > f;" TINY "f", "f is empty");
  expect_refusal("printf 12345678 > f;" TINY "f", "f is too short: --context 8 needs 9 bytes");
  expect_refusal("truncate -s 3G f;" TINY "f", "f is over the limit of 2 GiB");
  expect_refusal(TINY "'a\nb\033'", "a\\x0ab\\x1b");
  expect_refusal(TINY "a b", "one file at most");
  expect_refusal("seq 9 > f;" TINY "f --documents", "f is one document: no blank line");
  expect_refusal("seq 9 > f;" TINY "f --delimiter 9", "f is one document: no --delimiter '9'");
}

Test(command, a_bad_flag_gets_one_clear_line) {
  static const char *const cases[][2] = {
      {TINY "--steps 0", "--steps takes a whole number from 1"},
      {TINY "--steps 1e3", "not '1e3'"},
      {TINY "--steps ''", "not ''"},
      {TINY "--steps", "--steps needs a value"},
      {TINY "--seed -1", "--seed takes"},
      {TINY "--seed 18446744073709551616", "--seed takes"},
      {TINY "--layers 1025", "from 1 to 1024"},
      {TINY "--learning-rate nan", "--learning-rate takes"},
      {TINY "--learning-rate 0", "--learning-rate takes"},
      {TINY "--backend tpu", "cpu or cuda, not 'tpu'"},
      {TINY "--fast", "unknown option --fast"},
      {TINY "-xy", "unknown option -x"},
      {TINY "--heads 3", "--width 16 must be --heads 3 times"},
      {TINY "--heads 16", "a multiple of 2"},
      {TINY "--batch 16777216", "over the limit of 16777216 tokens"},
      {TINY "--layers 1024 --width 65536", "does not fit in main memory"},
      {TINY "--width 514 --heads 1", "512"},
      {TINY "--kv-heads 0", "--kv-heads takes a whole number from 1"},
      {TINY "--heads 4 --kv-heads 3", "--kv-heads 3 must divide --heads 4"},
      {TINY "--kv-heads 2", "--kv-heads 2 must divide --heads 1"},
      {TINY "--window -1", "--window takes a whole number from 0"},
      {TINY "--dropout 1", "--dropout takes a number from 0 to below 1"},
      {TINY "--dropout -0.1", "not '-0.1'"},
      {TINY "--dropout 0,1", "not '0,1'"},
      {TINY "--dropout nan", "not 'nan'"},
      {TINY "--dropout ''", "not ''"},
      {TINY "--sinks=4", "--sinks takes no value"},
      {TINY "--delimiter ''", "--delimiter takes at least one byte"},
      {TINY "--prompt ''", "--prompt takes at least one byte"},
      {TINY "--prompt a --sample 0", "--prompt needs a --sample of 1 or more"},
      {"export CUDA_VISIBLE_DEVICES=; train --backend cuda", "--backend cuda needs a GPU"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    expect_refusal(cases[i][0], cases[i][1]);
}

Test(command, help_names_the_flags) {
  const outcome help = run("train --help");
  cr_expect_eq(help.status, 0);
  const char *flags[] = {"--steps",     "--seed",      "--backend", "--layers",
                         "--heads",     "--width",     "--context", "--batch",
                         "--kv-heads",  "--window",    "--sinks",   "--dropout",
                         "--documents", "--delimiter", "--prompt",  "--init"};
  for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) after(&help, flags[i]);
}

Test(command, without_a_gpu_it_says_so_and_uses_the_cpu) {
  const outcome result = run_training("export CUDA_VISIBLE_DEVICES=; train --steps 1 --sample 0");
  after(&result, "backend: cpu, the reference, as there is no GPU");
}

Test(command, any_bytes_train_and_none_reaches_the_terminal_raw) {
  const outcome result = run_training(
      "export LC_ALL=C.UTF-8; printf '\\000\\033[2J\\377\\302\\233\\r' > f;" TINY "f --steps 40");
  for (const char *at = result.text; *at; at++) {
    const unsigned char byte = (unsigned char)*at;
    const bool is_c1 = byte == 0xc2 && (unsigned char)at[1] < 0xa0;
    cr_assert((byte >= ' ' || byte == '\n' || byte == '\t' || (byte == '\r' && at[1] == '\n')) &&
                  byte != 0x7f && byte != 0xff && !is_c1,
              "byte %#x", byte);
  }
  after(&result, "sample:\n\\x00\\x1b[2J\\xff\\xc2\\x9b");
}

#define CYCLE "for i in $(seq 99); do printf abcdefg; done > f;" TINY "f --steps 150 "

Test(command, the_sample_continues_the_prompt_past_the_context) {
  const outcome plain = run_training(CYCLE "--sample 9");
  const outcome prompted = run_training(CYCLE "--sample 20 --prompt de");
  const outcome longer = run_training(CYCLE "--sample 3 --prompt 'XYZ gabcdefga'");
  after(&plain, "sample:\nabcdefgab\n\n");
  after(&prompted, "sample:\ndefgabcdefgabcdefgabcd\n\n");
  after(&longer, "note: the prompt has 13 bytes, and the model sees its last 8 at most\n");
  after(&longer, "sample:\nXYZ gabcdefgabcd\n\n");
  cr_expect_str_eq(after(&plain, "final loss"), after(&prompted, "final loss"));
}

Test(command, a_prompt_is_taken_as_it_is_typed) {
  const outcome result =
      run_training("export LC_ALL=C.UTF-8;" TINY "--prompt '-007 %s \\n é\n\033'");
  after(&result, "sample:\n-007 %s \\n é\n\\x1b");
}

Test(command, a_pipe_trains_like_a_file) {
  const outcome file = run_training("seq 20000 > f;" TINY "f");
  const outcome pipe = run_training("seq 20000 |" TINY "/dev/stdin");
  cr_expect_str_eq(after(&file, "sample:"), after(&pipe, "sample:"));
}

Test(command, the_hash_follows_the_seed_and_not_the_thread_count) {
  const outcome one = run_training("export OMP_NUM_THREADS=1;" TINY "--batch 40 --sample 20");
  const outcome three = run_training("export OMP_NUM_THREADS=3;" TINY "--batch 40 --sample 20");
  const outcome other = run_training(TINY "--batch 40 --sample 20 --seed 2");
  cr_expect_str_eq(after(&one, "sample:"), after(&three, "sample:"));
  cr_expect_str_neq(after(&one, " weights "), after(&other, " weights "));
}

/* Of a short run on documents of a few bytes, with the given line end and flags. */
static outcome run_on_documents(const char *line_end, const char *flags) {
  char script[256];
  (void)snprintf(script, sizeof script,
                 "for i in $(seq 50); do printf \"$i%s%s\"; done > f;" TINY
                 "f --heads 4 --sample 9 %s",
                 line_end, line_end, flags);
  return run_training(script);
}

Test(command, each_option_changes_the_weights_unless_it_is_given_its_neutral_value) {
  const outcome plain = run_on_documents("\\n", "");
  const char *flags[] = {"--kv-heads 1",  "--window 7",  "--sinks",
                         "--dropout 0.1", "--documents", "--delimiter 1"};
  for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
    const outcome changed = run_on_documents("\\n", flags[i]);
    cr_expect_str_neq(after(&plain, " weights "), after(&changed, " weights "), "%s", flags[i]);
  }
  const outcome neutral = run_on_documents("\\n", "--kv-heads 4 --window 8 --dropout 0");
  cr_expect_str_eq(after(&plain, "sample:"), after(&neutral, "sample:"));
}

Test(command, a_windows_file_has_the_same_documents) {
  const outcome result = run_on_documents("\\r\\n", "--documents");
  after(&result, " bytes in 50 documents,");
}

Test(command, with_every_option_the_cpu_learns_and_repeats_its_hash) {
#define LEARN TINY EVERY_OPTION "--window 8 --width 48 --context 16 --batch 16 --sample 20"
  const outcome one = run_training("export OMP_NUM_THREADS=1;" LEARN);
  const outcome three = run_training("export OMP_NUM_THREADS=3;" LEARN);
  cr_expect_str_eq(after(&one, "sample:"), after(&three, "sample:"));
  const outcome longer = run_training(LEARN " --steps 400");
  expect_below_bigram_entropy(&longer);
}

Test(command, the_cpu_learns_the_text_to_below_its_bigram_entropy) {
  const outcome result =
      run_training(TINY "--width 48 --heads 3 --context 16 --batch 16 --steps 400 --sample 0");
  expect_below_bigram_entropy(&result);
}

Test(gpu_command, the_first_losses_agree_with_the_cpu) {
  skip_without_gpu();
#define SMALL " --layers 2 --width 128 --context 128 --batch 4 --steps 8 --sample 0"
  expect_close_losses("train --backend cuda" SMALL, "train --backend cpu" SMALL, 0.02);
  expect_close_losses("train --backend cuda --window 32" EVERY_OPTION SMALL,
                      "train --backend cpu --window 32" EVERY_OPTION SMALL, 0.02);
}

static void expect_to_learn_and_repeat(const char *script) {
  const outcome first = run_training(script);
  const outcome second = run_training(script);
  cr_expect_str_eq(after(&first, "sample:"), after(&second, "sample:"));
  expect_below_bigram_entropy(&first);
}

Test(gpu_command, two_runs_learn_and_end_in_the_same_hash) {
  skip_without_gpu();
  expect_to_learn_and_repeat("train --backend cuda --layers 2 --width 256 --steps 300");
}

Test(gpu_command, two_runs_with_every_option_learn_and_end_in_the_same_hash) {
  skip_without_gpu();
  expect_to_learn_and_repeat(
      "train --backend cuda --layers 3 --width 256 --steps 300 --window 200" EVERY_OPTION);
}

Test(gpu_command, sizes_that_it_cannot_take_get_one_clear_line) {
  skip_without_gpu();
  expect_refusal("train --backend cuda --batch 16384", "does not fit in the GPU's memory");
  expect_refusal("train --backend cuda --width 12", "a multiple of 8");
  expect_refusal("train --backend cuda --layers 1 --width 520", "try other sizes");
}
