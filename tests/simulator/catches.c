/* The simulator shows each flaw of flaws.h, and is silent and steady on the same kernel without. */
#define _GNU_SOURCE
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fuzz/sim/sim.h"
#include "support/memory.h"
#include "support/random.h"
#include "tests/simulator/flaws.h"

enum { SEEDS = 48, MOST_SMS = 4, BYTES = IGT_WORDS * sizeof(uint32_t) };

typedef struct {
  alignas(16) uint32_t words[IGT_WORDS];
} words;

static ig_status launch(const ig_kernel *kernel, bool flawed, int blocks, ig_launch_order order,
                        words *output) {
  uint32_t *input = igh_calloc(1, BYTES);
  igh_random random = {1};
  for (int i = 0; i < IGT_WORDS; i++) {
    input[i] = ((uint32_t)igh_random_bits(&random) & 0x81ff81ffU) | 0x3e003e00U;
  }
  *output = (words){0};
  igt_params params = {.input = input, .output = output->words, .flawed = flawed};
  const ig_tile_map_shape shape = {
      (uintptr_t)input, {64, IGT_BOX_ROWS, 1, 1, 1}, {128}, IGT_BOX_ROWS};
  ig_device device = {0};
  ig_status status = ig_device_open(&(ig_context){.size = sizeof(ig_context)}, &device);
  if (status == IG_OK) status = ig_tile_map_encode(&shape, &params.map);
  if (status == IG_OK) status = ig_launch(&device, kernel, blocks, &params, order);
  free(input);
  return status;
}

static words run(const ig_kernel *kernel, bool flawed, int seed, int sms) {
  words output;
  ig_sim_configure(&(ig_sim_machine){.seed = (uint64_t)seed, .sms = sms});
  if (launch(kernel, flawed, IGT_BLOCKS, IG_AFTER_PREVIOUS, &output) != IG_OK) {
    igh_die(kernel->name, "the launch was refused");
  }
  return output;
}

static bool same(words a, words b) { return !memcmp(a.words, b.words, BYTES); }

static words expect_steady_when_right(const ig_kernel *kernel) {
  const words right = run(kernel, false, 0, 0);
  for (int seed = 1; seed < SEEDS; seed++) {
    cr_assert(same(run(kernel, false, seed, 1 + seed % MOST_SMS), right), "seed %d", seed);
  }
  return right;
}

/* A finding ends the process, so the flawed kernel runs in a child. */
static void expect_report(const ig_kernel *kernel, const char *part, bool by_simulator) {
  expect_steady_when_right(kernel);
  FILE *errors = tmpfile();
  cr_assert_not_null(errors);
  const pid_t child = fork();
  cr_assert_geq(child, 0);
  if (child == 0) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    dup2(fileno(errors), STDERR_FILENO);
    for (int seed = 0; seed < SEEDS; seed++) run(kernel, true, seed, 0);
    _exit(0);
  }
  int status = 0;
  cr_assert_eq(waitpid(child, &status, 0), child);
  char report[8192] = {0};
  cr_assert_geq(pread(fileno(errors), report, sizeof report - 1, 0), 0);
  cr_assert_eq(fclose(errors), 0);
  cr_expect_neq(status, 0, "the flawed kernel ran to its end");
  cr_expect_not_null(strstr(report, part), "no \"%s\" in:\n%s", part, report);
  if (!by_simulator) return;
  cr_expect_not_null(strstr(report, "isograd simulator: "), "%s", report);
  cr_expect_not_null(strstr(report, kernel->name), "%s", report);
  cr_expect_eq(!strstr(report, "deadlock"), !strstr(part, "waits in"), "%s", report);
}

static void expect_race(const ig_kernel *kernel) {
  const words right = expect_steady_when_right(kernel);
  const words first = run(kernel, true, 0, 0);
  int unlike_first = 0;
  int wrong = 0;
  for (int seed = 0; seed < SEEDS; seed++) {
    const words output = run(kernel, true, seed, 0);
    cr_assert(same(run(kernel, true, seed, 0), output), "seed %d does not repeat", seed);
    unlike_first += !same(output, first);
    wrong += !same(output, right);
  }
  cr_expect_gt(unlike_first, 0, "every seed gives the same bits");
  cr_expect_geq(wrong, SEEDS / 4, "only %d of %d seeds show the flaw", wrong, SEEDS);
}

static void expect_poison(const ig_kernel *kernel) {
  const words right = expect_steady_when_right(kernel);
  for (int sms = 1; sms <= MOST_SMS; sms++) {
    const words output = run(kernel, true, sms, sms);
    for (int i = 0; i < IGT_BLOCKS * IGT_THREADS; i++) {
      cr_assert(output.words[i] == UINT32_MAX && right.words[i] != UINT32_MAX, "word %d", i);
    }
  }
}

static void expect_sanitizer_report(const ig_kernel *kernel, const char *part) {
  if (!IGT_SANITIZED) cr_skip_test("needs the fuzz preset");
  expect_report(kernel, part, false);
}

#define FLAW_TEST(suite, flaw, statement) \
  extern const ig_kernel igt_##flaw;      \
  Test(suite, flaw, .timeout = 120) { statement; }

#define REPORTED(flaw, part) FLAW_TEST(reports, flaw, expect_report(&igt_##flaw, part, true))
#define SANITIZED(flaw, part) \
  FLAW_TEST(sanitizers, flaw, expect_sanitizer_report(&igt_##flaw, part))
#define RACE(flaw) FLAW_TEST(races, flaw, expect_race(&igt_##flaw))
#define POISONED(flaw) FLAW_TEST(poison, flaw, expect_poison(&igt_##flaw))

IGT_REPORTED_FLAWS(REPORTED)
IGT_SANITIZED_FLAWS(SANITIZED)
IGT_RACES(RACE)
IGT_POISONED_FLAWS(POISONED)

Test(launches, each_draws_a_new_schedule) {
  const words first = run(&igt_no_wait_for_copy_async, true, 1, 0);
  words second;
  cr_assert_eq(launch(&igt_no_wait_for_copy_async, true, IGT_BLOCKS, IG_AFTER_PREVIOUS, &second),
               IG_OK);
  cr_expect_not(same(first, second));
}

Test(launches, an_overlapped_kernel_must_wait_for_the_previous_one, .signal = SIGABRT,
     .init = cr_redirect_stderr) {
  words output;
  launch(&igt_no_block_barrier, false, IGT_BLOCKS, IG_OVERLAP_PREVIOUS, &output);
}

extern const ig_kernel igt_ticket_before_the_wait;

Test(launches, a_ticket_must_come_after_the_wait, .signal = SIGABRT, .init = cr_redirect_stderr) {
  words output;
  launch(&igt_ticket_before_the_wait, true, IGT_BLOCKS, IG_OVERLAP_PREVIOUS, &output);
}

Test(launches, a_barrier_passes_the_wait_on) {
  words output;
  cr_assert_eq(launch(&igt_ticket_before_the_wait, false, IGT_BLOCKS, IG_OVERLAP_PREVIOUS, &output),
               IG_OK);
  cr_expect_eq(output.words[0], IGT_BLOCKS);
}

static bool is_accepted(int arch, int blocks, ig_kernel kernel) {
  words output;
  ig_sim_configure(&(ig_sim_machine){.arch = arch});
  const uint64_t before = ig_sim_launches();
  const bool accepted = launch(&kernel, false, blocks, IG_AFTER_PREVIOUS, &output) == IG_OK;
  cr_expect_eq(ig_sim_launches() - before, accepted);
  return accepted;
}

Test(launches, what_a_gpu_refuses_is_refused, .init = cr_redirect_stderr) {
  ig_kernel kernel = igt_layout_larger_than_shared_memory; /* which does nothing */
  cr_expect(!is_accepted(90, 0, kernel));
  kernel.threads = 1025;
  cr_expect(!is_accepted(90, 1, kernel));
  kernel.threads = 1024;
  kernel.shared_bytes = 99 * 1024;
  cr_expect(is_accepted(86, 1, kernel));
  kernel.shared_bytes++;
  cr_expect(!is_accepted(86, 1, kernel));
  kernel.shared_bytes = 227 * 1024;
  cr_expect(is_accepted(90, 1, kernel));
  kernel.shared_bytes++;
  cr_expect(!is_accepted(90, 1, kernel));
  kernel.shared_bytes = 0;
  kernel.isa = IG_ISA_sm90a;
  cr_expect(is_accepted(90, 1, kernel) && !is_accepted(80, 1, kernel));
}
