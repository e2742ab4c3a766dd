/* Valid arguments for every entry point, on IG_CPU, for a test to break in one place. */
#ifndef IGT_API_FIXTURE_H
#define IGT_API_FIXTURE_H

#include <criterion/criterion.h>

#include "isograd.h"

enum { BATCH = 2, SEQ_Q = 3, SEQ_K = 5, HEADS_Q = 4, HEADS_K = 2, DIM = 8, DIM_V = 6 };
enum { PAGES = BATCH * SEQ_K, ID_SLOTS = 7 };
enum { TABLE_ROWS = 7, IDS = 3, WIDTH = 4 };

typedef enum {
  FORWARD,
  BACKWARD,
  DROPOUT_MASK,
  GATHER,
  SCATTER_ADD,
  GATHER_DOT,
  ENTRY_COUNT
} entry;

typedef struct {
  ig_context context;
  ig_attention attention;
  ig_attention_grads grads;
  ig_tensor keep;
  ig_rows rows;
  ig_tensor dots;
} arguments;

/* The first five start afresh, so only the latest arguments are usable. */
arguments plain_arguments(void);  /* padded, and nothing optional but lse */
arguments packed_arguments(void); /* the same rows as BATCH packed sequences */
arguments full_arguments(void);  /* packed, with every optional tensor but page_table and key_ids */
arguments paged_arguments(void); /* the same, with the keys in pages of one row */
arguments top_k_arguments(void); /* packed, with key_ids and all that they allow but pages */
/* `like`, with memory of its own that the expectations below watch. */
ig_tensor allocated(ig_tensor like);

ig_status call(entry which, const arguments *given);
/* The entry's workspace query. Entries that have none give IG_OK and 0. */
ig_status query(entry which, const arguments *given, size_t *bytes);

void expect_accepted(entry which, const arguments *given);
/* Expects that status, `text` within the message, and no byte of memory changed. */
void expect_refused(entry which, const arguments *given, ig_status status, const char *text);

/* `change` is an expression that edits `a`, a fresh result of `make`. */
#define ACCEPTED(make, which, change) \
  do {                                \
    arguments a = make();             \
    (change);                         \
    expect_accepted(which, &a);       \
  } while (0)

#define REFUSED(status, make, which, change, text) \
  do {                                             \
    arguments a = make();                          \
    (change);                                      \
    expect_refused(which, &a, status, text);       \
  } while (0)

#define INVALID(...) REFUSED(IG_INVALID_ARGUMENT, __VA_ARGS__)
#define UNSUPPORTED(...) REFUSED(IG_UNSUPPORTED, __VA_ARGS__)

#endif
