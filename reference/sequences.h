/* Where an attention call's sequences lie, and a parallel walk over their rows. */
#ifndef IG_REFERENCE_SEQUENCES_H
#define IG_REFERENCE_SEQUENCES_H

#include "core/base/problem.h"
#include "core/base/workspace.h"
#include "reference/lse.h"

/* Rows that share one unpacking of the other side's rows. No sum's order depends on it. */
enum { IG_REF_TILE = 16 };

typedef enum { IG_REF_QUERIES, IG_REF_KEYS } ig_ref_side;

/* From `begin` up to, but without, `end`. */
typedef struct {
  int64_t begin, end;
} ig_ref_span;

typedef struct {
  int64_t index;
  int64_t batch;               /* along the tensors' first axis */
  int64_t start[2], length[2]; /* by ig_ref_side; paged keys start along their row of the table */
} ig_ref_sequence;

/* What the backward knows of a query row beforehand. A row outside every sequence has lse -inf. */
typedef struct {
  ig_ref_lse lse;
  double delta;
} ig_ref_row_terms;

typedef struct {
  const ig_context *context;
  const ig_attention_problem *problem;
  int64_t sequences;           /* those before the first bad length */
  bool threaded;               /* whether the job is large enough */
  ig_ref_row_terms *row_terms; /* [heads_q, batch, seq_q]; for the backward, and key_weights */
  int64_t *slot_lists;         /* the backward's, with key_ids; see reference/slots.h */
} ig_ref_call;

/* Checks the lengths, the pages in use and the ids of keys, and reports a bad one as a fault. */
ig_ref_call ig_ref_call_begin(const ig_context *context, const ig_attention_problem *problem);
/* `index` is below call->sequences. A sequence with a bad page has no keys. */
ig_ref_sequence ig_ref_sequence_at(const ig_ref_call *call, int64_t index);
/* The same without a look at the pages, for a sequence whose pages are known to be good. */
ig_ref_sequence ig_ref_rows_of(const ig_ref_call *call, int64_t index);

/* Where a sequence's row is in a tensor like q or an unpaged k, and in one like lse. */
static inline ig_ref_index ig_ref_row_at(const ig_ref_sequence *sequence, ig_ref_side side,
                                         int64_t head, int64_t row) {
  return IG_AT(sequence->batch, sequence->start[side] + row, head, 0);
}

static inline ig_ref_index ig_ref_lse_at(ig_ref_index row) {
  return IG_AT(row.axis[IG_AXIS_BATCH], row.axis[IG_AXIS_HEAD], row.axis[IG_AXIS_ROW]);
}

static inline ig_ref_row_terms *ig_ref_terms_at(const ig_ref_call *call, ig_ref_index row) {
  const int64_t *shape = call->problem->args.q.shape;
  const int64_t lane = row.axis[IG_AXIS_HEAD] * shape[IG_AXIS_BATCH] + row.axis[IG_AXIS_BATCH];
  return &call->row_terms[lane * shape[IG_AXIS_ROW] + row.axis[IG_AXIS_ROW]];
}

/* They come first in a workspace. */
static inline void ig_ref_reserve_terms(const ig_attention_problem *problem, ig_workspace *layout) {
  const int64_t *shape = problem->args.q.shape;
  ig_workspace_add(layout, (uint64_t)shape[IG_AXIS_BATCH] * (uint64_t)shape[IG_AXIS_ROW],
                   (uint64_t)problem->heads_q * sizeof(ig_ref_row_terms));
}

/* Takes at most IG_REF_TILE rows, counted from the sequence's first. */
typedef void ig_ref_inside(const ig_ref_call *call, const ig_ref_sequence *sequence, int64_t head,
                           ig_ref_span rows);
typedef void ig_ref_outside(const ig_ref_call *call, ig_ref_index row);

/* Gives each row of each head of q, or of an unpaged k, to `inside` or, if no sequence has it,
 * `outside`. */
void ig_ref_walk(const ig_ref_call *call, ig_ref_side side, ig_ref_inside *inside,
                 ig_ref_outside *outside);

#endif
