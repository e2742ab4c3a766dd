/* A run's tensors in f64 on the host: what the reference, the judge and emulations work on. */
#ifndef IGH_ATTENTION_EXACT_H
#define IGH_ATTENTION_EXACT_H

#include <math.h>

#include "fuzz/harness/attention.h"
#include "fuzz/harness/mismatch.h"

typedef struct {
  const igh_attention *run;
  /* Row-major. The pass's outputs are the reference's; for the backward, O and LSE are the run's,
   * since those are its inputs. But a large LSE stands for the exact one of its row, so there it
   * and lse_low, which is never NULL, are the reference's. */
  double *values[IGH_OPERANDS];
  uint8_t *keep; /* the dropout mask, or NULL */
  double scale;
  int64_t dim, dim_v, group, max_queries, max_keys;
} igh_exact;

/* Where docs/semantics.md calls an LSE large. */
#define IGH_LARGE_LSE 1024.0
static inline bool igh_is_large(double lse) { return isfinite(lse) && fabs(lse) >= IGH_LARGE_LSE; }

igh_exact igh_exact_new(const igh_attention *run, igh_pass pass);
void igh_exact_free(igh_exact *exact);
/* What an output's sums start from, to be given to free(): zeros, or what `accumulate` finds. */
double *igh_first_values(const igh_attention *run, igh_operand operand);

typedef struct {
  int64_t sequence, head, i; /* i counts from the sequence's start */
  int64_t row;               /* of q, o, d_o and dq, as matrices */
  int64_t statistic;         /* index in lse, d_lse and max_logit */
} igh_query;

igh_query igh_query_at(const igh_attention *run, int64_t sequence, int64_t head, int64_t i);
/* The query of a row of q; its sequence is -1 if it has none. */
igh_query igh_query_of_row(const igh_attention *run, int64_t row);
/* The row of k, v, dk and dv that a query reads as its key j. */
int64_t igh_key_row(const igh_exact *exact, igh_query query, int64_t j);
/* The row-major index in a tensor like the bias, whose axes of 1 stand for all. */
int64_t igh_shared_index(const ig_tensor *view, igh_query query, int64_t row, int64_t column);
int64_t igh_bias_index(const igh_attention *run, igh_query query, int64_t j);

enum { IGH_NO_KEY = -1 };

/* Whether key j is shown to a query: by the band, by all the masks, and by the bias too. None of
 * them asks key_ids. The last two, and the score below, take IGH_NO_KEY as a hidden key. */
bool igh_is_in_band(const igh_attention *run, igh_query query, int64_t j);
bool igh_is_visible(const igh_attention *run, igh_query query, int64_t j);
bool igh_sees(const igh_attention *run, igh_query query, int64_t j);

typedef struct {
  double value; /* the final score; -inf if the key is hidden */
  double terms; /* scale times the sum of |q k| */
  double added; /* |bias| + |alibi term| */
  double tanh;  /* 0 without a softcap */
  double kept;  /* keep / (1 - dropout) */
} igh_score;

igh_score igh_exact_score(const igh_exact *exact, igh_query query, int64_t j);

typedef struct {
  double value, terms; /* the sums of a b and of |a b| */
} igh_dot;

igh_dot igh_dot_of(const double *a, const double *b, int64_t count);

igh_mismatch igh_mismatch_of(const igh_attention *run, igh_operand operand);
/* Adds those of `count` elements that differ in bits. The mirrors have one dtype. */
void igh_compare_bits(const igh_tensor *got, int64_t got_first, const igh_tensor *want,
                      int64_t want_first, int64_t count, igh_mismatch *mismatch);

#endif
