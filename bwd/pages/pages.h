/* The backward of a paged cache, which runs the ordinary one on a copy in the workspace. */
#ifndef IG_BWD_PAGES_PAGES_H
#define IG_BWD_PAGES_PAGES_H

#include "bwd/pages/params.h"
#include "core/plan/plan.h"

typedef struct {
  ig_page_lists lists;
  ig_staged_pages gradients[IG_OPERANDS];
} ig_paged_backward;

/* After ig_choose_variant. Checks the lengths and the pages, and copies each sequence's keys and
 * values. The plan's problem then has contiguous keys, and f32 dK and dV in the workspace. */
ig_status ig_gather_pages(ig_attention_plan *plan, ig_paged_backward *paged);

/* After that problem's backward. It writes all of the caller's dK and dV. */
ig_status ig_sum_into_pages(ig_attention_plan *plan, const ig_paged_backward *paged);

/* Zeroes all of both, in any layout. */
ig_status ig_zero_gradients(ig_attention_plan *plan, const ig_tensor *dk, const ig_tensor *dv);

#endif
