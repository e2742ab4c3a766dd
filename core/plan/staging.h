/* Copies, through the workspace, of [batch, row, head, dim] tensors that fast loads and stores
 * cannot take. */
#ifndef IG_CORE_PLAN_STAGING_H
#define IG_CORE_PLAN_STAGING_H

#include "core/plan/plan.h"

enum { IG_COPY_COLUMNS = 8 }; /* that one thread moves */

typedef struct {
  ig_tensor from, to; /* of one type; the shape is to's */
} ig_copy_rows_params;

bool ig_rows_empty(const ig_tensor *tensor);

/* Whether rows are contiguous, each starts at a multiple of `bytes`, and the other strides are not
 * negative and under 2^40 bytes. With 16, that is what TMA needs. */
bool ig_rows_aligned(const ig_tensor *tensor, int bytes);

/* Whether rows also end at a multiple of 16 bytes, as TMA's stores and other vectors need. */
bool ig_rows_in_vectors(const ig_tensor *tensor);

/* Unless its rows are aligned to 16 bytes, replaces a tensor of the plan's problem by a copy. */
ig_status ig_stage_input(ig_attention_plan *plan, ig_tensor *tensor, const char *name);

/* Whether the forward reads this V without a copy, although its rows are not contiguous. */
bool ig_takes_transposed_values(const ig_attention_plan *plan);

/* The same elements, with the row axis and the dim axis swapped. */
ig_tensor ig_transposed(ig_tensor tensor);

/* A tensor of that type and shape in the workspace, with rows aligned to 16 bytes. */
ig_tensor ig_staged_like(ig_attention_plan *plan, const ig_tensor *tensor);

ig_status ig_copy_rows(ig_attention_plan *plan, const ig_tensor *from, const ig_tensor *to,
                       const char *name);

/* V is K, or its first columns. */
bool ig_values_are_keys(const ig_attention_problem *problem);

#endif
