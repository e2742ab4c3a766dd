/* An attention case, built on a backend: guarded tensors, outputs full of NaN, dirty workspaces.
 *
 *   igh_attention *run = igh_attention_new(IG_CUDA, &c);
 *   bool right = igh_attention_run(run, &report) && igh_attention_judge(run, &report);
 *
 * A function that takes a report returns false after adding lines that say what is wrong. */
#ifndef IGH_ATTENTION_H
#define IGH_ATTENTION_H

#include "fuzz/harness/attention_case.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { IGH_FORWARD, IGH_BACKWARD, IGH_PASSES } igh_pass;

/* Rows are counted through the batch: row i of padded sequence b is b * seq + i. Paged keys
 * are counted as if they were padded, with igh_key_room rows for each sequence. */
typedef struct {
  int64_t first, count;
} igh_span;

typedef struct {
  igh_span *spans; /* by sequence */
  int64_t *owners; /* by row: its sequence, or -1 */
} igh_rows_in_use;

/* Between the rows as counted above and the stored rows of a paged cache; -1 is none. */
typedef struct {
  int64_t *stored, *next_user; /* by counted row */
  int64_t *first_user;         /* by stored row */
} igh_page_map;

typedef struct {
  igh_attention_case c;
  /* To choose an input's values, set its mirror and upload it. */
  igh_tensor tensors[IGH_OPERANDS];
  igh_tensor faults;
  igh_workspace workspaces[IGH_PASSES];
  igh_rows_in_use queries, keys;
  igh_page_map page_map;
  bool has_bad_length, has_bad_page;

  ig_context context; /* its stream is yours to set */
  ig_attention attention;
  ig_attention_grads grads;
  ig_status status; /* of the last call */
  char kernels[IGH_PASSES][128];
} igh_attention;

igh_attention *igh_attention_new(ig_backend backend, const igh_attention_case *c);
void igh_attention_free(igh_attention *run);

/* Calls every pass of the case, waiting after each, and collects. */
bool igh_attention_run(igh_attention *run, igh_text *report);

/* The steps of a run. A call only enqueues; the first of each pass also makes its workspace. */
bool igh_attention_call(igh_attention *run, igh_pass pass, igh_text *report);
bool igh_attention_wait(const igh_attention *run, igh_text *report);
/* Downloads everything. Guards and inputs must be unchanged, and the fault word right. */
bool igh_attention_collect(igh_attention *run, igh_text *report);
/* Puts a pass's outputs and workspace back as they were before it ran. */
void igh_attention_reset(igh_attention *run, igh_pass pass);
/* Call this after changing the mirrors of the lengths or the page table. */
void igh_attention_find_sequences(igh_attention *run);

/* The page table that suits the case and the lengths' mirrors, to be given to free(). */
int64_t *igh_attention_page_table(const igh_attention *run);

/* The row of k, counted through its first two axes, that holds key j; -1 if its page is unused. */
int64_t igh_stored_key(const igh_attention *run, int64_t sequence, int64_t j);
/* The keys that such a row holds, by ascending sequence. After the last, the sequence is -1. */
typedef struct {
  int64_t sequence, j;
} igh_key_user;
igh_key_user igh_first_user(const igh_attention *run, int64_t stored);
igh_key_user igh_next_user(const igh_attention *run, igh_key_user user);

/* Sets a mirror to the case's values: an input's, or those that `accumulate` adds to. */
void igh_attention_fill(const igh_attention *run, igh_operand operand, igh_tensor *tensor);

/* Whether the collected outputs that two runs share in dtype have the same bits. */
bool igh_attention_same_bits(const igh_attention *got, const igh_attention *want, igh_text *report);
/* The same for the sequences and heads of `part`, found in `whole` by first_sequence and
 * first_head_k. It leaves out d_sink and d_bias, which sum over sequences. Neither run may share
 * a page. */
bool igh_attention_same_sequences(const igh_attention *part, const igh_attention *whole,
                                  igh_text *report);

/* Whether the collected outputs are as accurate as docs/internals/judge.md demands. */
bool igh_attention_judge(const igh_attention *run, igh_text *report);
bool igh_attention_judge_pass(const igh_attention *run, igh_pass pass, igh_text *report);
/* Whether the collected outputs keep those identities of docs/internals/judge.md that hold for the
 * run's inputs. It needs no reference. */
bool igh_attention_keeps_identities(const igh_attention *run, igh_text *report);
/* Uploads the reference's forward outputs, so that a backward can be tried on its own. */
void igh_attention_use_reference_forward(igh_attention *run);

static inline int igh_first_output(igh_pass pass) {
  return pass == IGH_FORWARD ? IGH_FIRST_OUTPUT : IGH_FIRST_GRADIENT;
}
static inline int igh_outputs_end(igh_pass pass) {
  return pass == IGH_FORWARD ? IGH_FIRST_GRADIENT : IGH_OPERANDS;
}

#ifdef __cplusplus
}
#endif
#endif
