/* Sized structs, the context, and what a call reports. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"
#include "support/random.h"
#include "tests/api/fixture.h"

static void expect_null_refused(ig_status status, const char *text) {
  cr_expect_eq(status, IG_INVALID_ARGUMENT, "%s", text);
  cr_expect_not_null(strstr(ig_last_error(), text), "%s", ig_last_error());
}

Test(structs, null_pointers_are_named) {
  const arguments a = plain_arguments();
  expect_null_refused(ig_attention_forward(NULL, &a.attention), "context is NULL");
  expect_null_refused(ig_attention_forward(&a.context, NULL), "attention is NULL");
  expect_null_refused(ig_attention_backward(&a.context, &a.attention, NULL), "grads is NULL");
  expect_null_refused(ig_attention_dropout_mask(&a.context, &a.attention, NULL), "keep is NULL");
  expect_null_refused(ig_gather(&a.context, NULL), "rows is NULL");
  expect_null_refused(query(FORWARD, &a, NULL), "bytes is NULL");
  expect_null_refused(query(BACKWARD, &a, NULL), "bytes is NULL");
  expect_null_refused(query(SCATTER_ADD, &a, NULL), "bytes is NULL");
}

Test(structs, size_must_be_set) {
  INVALID(plain_arguments, FORWARD, a.context.size = 0, "context.size is 0");
  INVALID(plain_arguments, FORWARD, a.attention.size = 0, "attention.size is 0");
  INVALID(plain_arguments, BACKWARD, a.grads.size = SIZE_MAX, "grads.size is 1844");
  INVALID(plain_arguments, GATHER, a.rows.size--, "rows.size is");
  INVALID(plain_arguments, FORWARD, a.attention.size -= 8, "attention.size is");
}

Test(structs, an_older_caller_gets_defaults) {
  ACCEPTED(plain_arguments, FORWARD,
           (a.attention.size = offsetof(ig_attention, scale), a.attention.dropout = 7));
  ACCEPTED(plain_arguments, GATHER,
           (a.context.size = offsetof(ig_context, faults), a.context.faults = a.rows.ids.data));
  ACCEPTED(plain_arguments, BACKWARD,
           (a.grads.size = offsetof(ig_attention_grads, d_sink), a.grads.d_sink.ndim = 9));
}

Test(structs, a_newer_caller_may_leave_new_fields_zero) {
  const arguments a = plain_arguments();
  struct {
    ig_rows rows;
    int64_t new_fields[2];
  } newer = {a.rows, {0}};
  newer.rows.size = sizeof newer;
  cr_expect_eq(ig_gather(&a.context, &newer.rows), IG_OK, "%s", ig_last_error());
  newer.new_fields[1] = INT64_MIN;
  cr_expect_eq(ig_gather(&a.context, &newer.rows), IG_UNSUPPORTED);
  cr_expect_not_null(strstr(ig_last_error(), "is not zero"));
}

Test(structs, the_context_is_checked_everywhere) {
  for (entry which = FORWARD; which < ENTRY_COUNT; which++) {
    INVALID(plain_arguments, which, a.context.backend = 3, "context.backend is 3");
    INVALID(plain_arguments, which, a.context.max_sms = -1, "context.max_sms is -1");
    INVALID(plain_arguments, which,
            a.context.faults = (uint32_t *)((uintptr_t)a.context.faults + 2),
            "context.faults is 0x");
  }
  INVALID(plain_arguments, FORWARD, a.context.workspace_bytes = SIZE_MAX, "workspace_bytes is");
  INVALID(plain_arguments, FORWARD, a.context.faults = a.context.workspace, "overlaps");
}

Test(structs, the_queried_workspace_is_enough_at_any_alignment) {
  for (entry which = FORWARD; which < ENTRY_COUNT; which++) {
    arguments a = full_arguments();
    cr_assert_eq(query(which, &a, &a.context.workspace_bytes), IG_OK);
    a.context.workspace = (char *)a.context.workspace + 1;
    expect_accepted(which, &a);
    if (a.context.workspace_bytes == 0) continue;
    a.context.workspace_bytes--;
    expect_refused(which, &a, IG_WORKSPACE_TOO_SMALL, "context.workspace_bytes is");
    a.context.workspace = NULL;
    expect_refused(which, &a, IG_WORKSPACE_TOO_SMALL, "context.workspace is NULL");
  }
}

Test(structs, a_missing_gpu_is_reported) {
  if (igh_has_device()) cr_skip_test("there is a GPU, real or simulated");
  cr_expect_eq(ig_preload(), IG_NO_DEVICE);
  REFUSED(IG_NO_DEVICE, plain_arguments, GATHER, a.context.backend = IG_CUDA, "context.backend");
}

static void *fail_on_another_thread(void *unused) {
  (void)ig_gather(NULL, NULL);
  return unused;
}

Test(structs, the_message_is_of_this_threads_last_call) {
  INVALID(plain_arguments, FORWARD, a.attention.dropout = 2, "dropout");
  pthread_t thread;
  cr_assert_eq(pthread_create(&thread, NULL, fail_on_another_thread, NULL), 0);
  cr_assert_eq(pthread_join(thread, NULL), 0);
  cr_expect_not_null(strstr(ig_last_error(), "dropout"));
  ACCEPTED(plain_arguments, FORWARD, a.attention.dropout = 0.5);
}

Test(structs, statuses_and_the_version_have_names) {
  cr_expect_eq(ig_version(), IG_VERSION);
  cr_expect_str_eq(ig_status_name(IG_OK), "IG_OK");
  cr_expect_str_eq(ig_status_name(IG_WORKSPACE_TOO_SMALL), "IG_WORKSPACE_TOO_SMALL");
  cr_expect_str_eq(ig_status_name((ig_status)-1), "unknown status");
}

/* Queries, since a real call would believe any pointer that passes. */
Test(structs, corrupt_words_get_a_status_and_a_reason) {
  static const int64_t words[] = {
      0, 1, -1, 2, 4, 8, 512, 1 << 24, INT32_MAX, 1LL << 32, 1LL << 61, INT64_MAX, INT64_MIN};
  enum { WORDS = sizeof words / sizeof words[0], TRIALS = 100000 };
  static const entry queried[] = {FORWARD, BACKWARD, GATHER, SCATTER_ADD};
  const arguments valid[] = {full_arguments(), paged_arguments()};
  /* A corrupt size may claim up to 4096 bytes. */
  arguments *a = igh_calloc(1, sizeof *valid + 4096);
  igh_random random = {1};
  int refusals = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    *a = valid[trial / 4 % 2];
    for (int change = 0; change <= trial % 4; change++) {
      const int64_t pick = igh_random_between(&random, 0, WORDS);
      const int64_t word = pick < WORDS ? words[pick] : (int64_t)igh_random_bits(&random);
      const int64_t at = igh_random_between(&random, sizeof(ig_context) / 8, sizeof *valid / 8 - 1);
      memcpy((char *)a + 8 * at, &word, sizeof word);
    }
    size_t bytes = 0;
    const ig_status status = query(queried[trial / 8 % 4], a, &bytes);
    if (status > IG_UNSUPPORTED || (status == IG_OK) != (ig_last_error()[0] == '\0')) {
      cr_assert_fail("trial %d: %s with \"%s\"", trial, ig_status_name(status), ig_last_error());
    }
    refusals += status != IG_OK;
  }
  free(a);
  cr_expect(refusals > TRIALS / 10 && refusals < TRIALS - TRIALS / 10, "%d refusals", refusals);
}
