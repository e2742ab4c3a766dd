#define _GNU_SOURCE
#include "fuzz/targets/session.h"
#include "support/flags.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <malloc.h>
#include <math.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "fuzz/targets/bits.h"
#include "fuzz/targets/target.h"
#ifdef IG_SIMULATED
#include "fuzz/sim/sim.h"
#endif

enum { USAGE_STATUS = 2 };

/* The input that one thread is trying. */
typedef struct {
  bool in_target;
  igh_text call;
  char path[PATH_MAX];
  size_t size;
  uint8_t data[IGF_MOST_INPUT_BYTES];
} trial;

/* What the parent reads once the child has ended. */
static struct {
  _Atomic uint64_t inputs, launching, cut;
  int failed_thread;
  trial trials[IGF_MOST_THREADS];
} * shared;

static _Thread_local int own_thread;
static char finding_path[PATH_MAX];
static uint64_t wanted_launching = UINT64_MAX;
static uint64_t wanted_cut = UINT64_MAX;
static uint64_t most_seconds = UINT64_MAX;
static uint64_t random_seed;
static uint64_t threads = 1;
static double start;
static double deadline = INFINITY;
static bool verbose;
static bool wants_bits;
static _Thread_local bool launched;
static pid_t child;
static volatile sig_atomic_t interrupted;

#ifdef IG_SIMULATED
static const char device_name[] = "the simulator";
enum { MOST_THREADS = 1 }; /* it is one machine */
static uint64_t launches_before;

void igf_machine(uint64_t seed, int sms, int arch) {
  ig_sim_configure(&(ig_sim_machine){.seed = seed, .sms = sms, .arch = arch});
}
void igf_launched(void) { launched = ig_sim_launches() != launches_before; }
static void reset_device(void) {
  igf_machine(0, 0, 0);
  launches_before = ig_sim_launches();
}
#else
static const char device_name[] = "the GPU";
enum { MOST_THREADS = IGF_MOST_THREADS };

void igf_machine(uint64_t seed, int sms, int arch) { (void)seed, (void)sms, (void)arch; }
void igf_launched(void) { launched = true; }
static void reset_device(void) {}
#endif

/* A short quarantine reuses pages, where the default spends a tenth of the time on page faults. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier): AddressSanitizer's name */
const char *__asan_default_options(void) { return "quarantine_size_mb=8"; }

igh_text *igf_call(void) { return &shared->trials[own_thread].call; }

void igf_fail(const char *report) {
  flockfile(stderr); /* so that no other thread reports too */
  shared->failed_thread = own_thread;
  (void)fprintf(stderr, "isograd fuzzer: a check failed\n%s", report);
  _exit(EXIT_FAILURE);
}

void igf_count_cut(void) { shared->cut++; }

uint64_t igf_session_random_seed(void) { return random_seed; }
int igf_session_threads(void) { return (int)threads; }

void igf_session_enter(int thread) {
  own_thread = thread;
  omp_set_num_threads(1); /* inputs are small, so more cores are for more inputs */
}

/* False if the argument is another option. */
static bool read_number(const char *argument, const char *prefix, uint64_t *value) {
  if (strncmp(argument, prefix, strlen(prefix)) != 0) return false;
  if (!igh_read_whole(argument + strlen(prefix), 1, UINT64_MAX, value)) {
    errx(USAGE_STATUS, "%s: expected a count of 1 or more", argument);
  }
  return true;
}

static void read_options(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    if (read_number(argv[i], "--launches=", &wanted_launching) ||
        read_number(argv[i], "--cuts=", &wanted_cut) ||
        read_number(argv[i], "--seconds=", &most_seconds) ||
        read_number(argv[i], "--threads=", &threads) ||
        read_number(argv[i], "--random=", &random_seed)) {
      continue;
    }
    if (!strcmp(argv[i], "--verbose")) {
      verbose = true;
    } else if (!strcmp(argv[i], "--bits")) {
      wants_bits = true;
    } else if (!strncmp(argv[i], "--", 2)) {
      errx(USAGE_STATUS,
           "%s: the options are --launches=N, --cuts=N, --seconds=N, --random=SEED, "
           "--threads=N, --verbose and --bits",
           argv[i]);
    }
  }
  if (threads > MOST_THREADS) {
    errx(USAGE_STATUS, "--threads: %s takes at most %d", device_name, MOST_THREADS);
  }
  if (threads > 1 && (!random_seed || wants_bits)) {
    errx(USAGE_STATUS, "--threads needs --random, and excludes --bits");
  }
}

/* findings/ beside the program. */
static void name_finding(const char *target) {
  char program[PATH_MAX];
  if (!realpath("/proc/self/exe", program)) err(USAGE_STATUS, "/proc/self/exe");
  size_t length = (size_t)snprintf(finding_path, PATH_MAX / 2, "%s/findings", dirname(program));
  if (length >= PATH_MAX / 2) errx(USAGE_STATUS, "the program's path is too long");
  if (mkdir(finding_path, 0777) && errno != EEXIST) err(USAGE_STATUS, "%s", finding_path);
  (void)snprintf(finding_path + length, PATH_MAX - length, "/%s-%lld-%d", target,
                 (long long)time(NULL), getpid());
}

const char *igf_session_finding_path(void) { return finding_path; }

static void save_finding(const trial *own, int thread, char path[PATH_MAX]) {
  if (own->path[0]) {
    memcpy(path, own->path, PATH_MAX);
    return;
  }
  const int length = snprintf(path, PATH_MAX, "%s", finding_path);
  if (thread > 0) (void)snprintf(path + length, PATH_MAX - length, "-%d", thread);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(own->data, 1, own->size, file) != own->size || fclose(file)) warn("%s", path);
}

static void print_replay(const char *target, int thread) {
  char path[PATH_MAX];
  save_finding(&shared->trials[thread], thread, path);
  (void)fprintf(stderr, "./run fuzz %s '", target);
  for (const char *c = path; *c; c++) {
    (void)(*c == '\'' ? fputs("'\\''", stderr) : fputc(*c, stderr));
  }
  (void)fputs("'\n", stderr);
}

/* False if no input was being tried. A GPU's fault reaches every thread, so all inputs are saved.
 */
static bool print_finding(const char *target, int status) {
  bool found = false;
  for (int i = 0; i < (int)threads; i++) {
    const int thread = (shared->failed_thread + i) % (int)threads;
    if (!shared->trials[thread].in_target) continue;
    if (found) {
      (void)fputs("Beside it ran: ", stderr);
    } else {
      if (WIFSIGNALED(status)) {
        int number = WTERMSIG(status);
        (void)fprintf(stderr, "isograd fuzzer: %s\n",
                      number == SIGALRM ? "timeout" : strsignal(number));
      }
      (void)fprintf(stderr, "\nFinding in this call:\n%sReplay it with:\n",
                    shared->trials[thread].call.data);
    }
    print_replay(target, thread);
    found = true;
  }
  return found;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void pass_on(int number) {
  interrupted = number;
  kill(child, SIGKILL);
}

__attribute__((noreturn)) static void supervise(const char *target) {
  const struct sigaction action = {.sa_handler = pass_on, .sa_flags = SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  int status = 0;
  if (waitpid(child, &status, 0) < 0) err(USAGE_STATUS, "waitpid");
  double seconds = now() - start;
  if (shared->inputs) {
    igh_text cut = {0};
    if (shared->cut) igh_say(&cut, "%" PRIu64 " kept their bits when cut, ", shared->cut);
    (void)fprintf(stderr,
                  "%s on %s: %" PRIu64 " inputs, %" PRIu64
                  " launched a kernel, %s%.1f s, %.1f inputs a second\n",
                  target, device_name, shared->inputs, shared->launching, cut.data, seconds,
                  (double)shared->inputs / seconds);
  }
  if (interrupted) _exit(128 + interrupted);
  if (print_finding(target, status)) _exit(EXIT_FAILURE);
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

void igf_session_start(const char *target, int argc, char **argv) {
  read_options(argc, argv);
  name_finding(target);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) err(USAGE_STATUS, "mmap");
  start = now();
  child = fork();
  if (child < 0) err(USAGE_STATUS, "fork");
  if (child) supervise(target);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  igf_session_enter(0);
  /* Memory that went back to the system would fault in again, page by page, for the next input. */
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  if (ig_preload() != IG_OK) errx(IGF_NO_DEVICE_STATUS, "%s", ig_last_error());
  igh_fence_device();
  if (wants_bits) igf_start_bits();
}

void igf_session_start_clock(void) { deadline = fmin(deadline, now() + (double)most_seconds); }

bool igf_session_try(const uint8_t *data, size_t size, const char *path) {
  if (size > IGF_MOST_INPUT_BYTES) {
    errx(USAGE_STATUS, "%s has %zu bytes; the limit is %d", path ? path : "an input", size,
         IGF_MOST_INPUT_BYTES);
  }
  trial *own = &shared->trials[own_thread];
  own->call = (igh_text){0};
  (void)snprintf(own->path, sizeof own->path, "%s", path ? path : "");
  if (wants_bits) igf_name_input(own->path);
  own->size = size;
  if (size) memcpy(own->data, data, size);
  launched = false;
  reset_device();
  shared->inputs++;
  own->in_target = true;
  igf_target(&(igf_input){data, size});
  own->in_target = false;
  shared->launching += launched;
  if (verbose) (void)fprintf(stderr, "%s\n", own->call.data);
  return shared->launching < wanted_launching && shared->cut < wanted_cut && now() < deadline;
}
