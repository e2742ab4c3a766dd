/* Chosen inputs, and outputs that are known without the reference. */
#ifndef IGT_ATTENTION_VALUES_H
#define IGT_ATTENTION_VALUES_H

#include "tests/attention/support.h"

/* Rows count from the start of their sequence. */
typedef double igt_pattern(int64_t row, int64_t column);
igt_pattern igt_zeros, igt_identity;
/* Sets and uploads the rows in use of Q, K, V or dO. */
void igt_set(igh_attention *run, igh_operand operand, igt_pattern *pattern);

/* The sequence that an element belongs to, or -1. For tensors with rows, and a whole bias. */
int64_t igt_owner(const igh_attention *run, igh_operand operand, int64_t index);
/* Sets and uploads the elements that igt_owner gives to `sequence`, which may be -1. */
void igt_set_owned(igh_attention *run, igh_operand operand, int64_t sequence, double value);

/* Row-major elements. */
void igt_expect_values(const igh_attention *run, igh_operand operand, int64_t first, int64_t count,
                       double want, double allowed);
/* In every head of these rows, which count through the batch, O and dQ are 0, and LSE is -inf or
 * the sink. */
void igt_expect_masked_rows(const igh_attention *run, int64_t first, int64_t count);
/* Likewise, dK and dV are 0. */
void igt_expect_unseen_keys(const igh_attention *run, int64_t first, int64_t count);

#endif
