/* Runs a target without libFuzzer: on files and folders of inputs, or on seeded random inputs. */
#define _GNU_SOURCE
#include <err.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/targets/session.h"
#include "support/random.h"

enum { USAGE_STATUS = 2, OPEN_FOLDERS = 16 };

static size_t replayed;

/* Not 0 to stop the walk. */
static int replay(const char *path, const struct stat *status, int kind) {
  static uint8_t data[IGF_MOST_INPUT_BYTES + 1];
  (void)status;
  if (kind == FTW_D) return 0;
  FILE *file = fopen(path, "rb");
  if (!file) err(USAGE_STATUS, "%s", path);
  size_t size = fread(data, 1, sizeof data, file);
  if (ferror(file) || fclose(file)) err(USAGE_STATUS, "%s", path);
  replayed++;
  alarm(IGF_TIMEOUT_SECONDS);
  return !igf_session_try(data, size, path);
}

static void *try_random_inputs(void *number) {
  const int thread = *(const int *)number;
  igf_session_enter(thread);
  igh_random random = igh_random_fork((igh_random){thread}, igf_session_random_seed());
  uint8_t data[IGF_DRAWN_INPUT_BYTES];
  do {
    for (size_t i = 0; i < sizeof data; i++) data[i] = (uint8_t)igh_random_bits(&random);
    alarm(IGF_TIMEOUT_SECONDS);
  } while (igf_session_try(data, sizeof data, NULL));
  return NULL;
}

/* Processes take turns on a GPU, about a thousand a second. Threads do not. */
static void try_in_threads(void) {
  pthread_t threads[IGF_MOST_THREADS];
  int numbers[IGF_MOST_THREADS] = {0};
  const int count = igf_session_threads();
  for (int i = 1; i < count; i++) {
    numbers[i] = i;
    if (pthread_create(&threads[i], NULL, try_random_inputs, &numbers[i])) {
      errx(USAGE_STATUS, "--threads: thread %d could not start", i);
    }
  }
  try_random_inputs(numbers);
  for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
  igf_session_start(IGF_TARGET, argc, argv);
  igf_session_start_clock();
  for (int i = 1; i < argc; i++) {
    if (!strncmp(argv[i], "--", 2)) continue;
    int stopped = ftw(argv[i], replay, OPEN_FOLDERS);
    if (stopped < 0) err(USAGE_STATUS, "%s", argv[i]);
    if (stopped) return 0;
  }
  if (igf_session_random_seed()) {
    try_in_threads();
  } else if (!replayed) {
    errx(USAGE_STATUS, "no input; expected [--verbose] FILE_OR_FOLDER... or --random=SEED");
  }
  return 0;
}
