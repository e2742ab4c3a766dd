/* What the public entry points call once the arguments are checked. reference/ implements the
 * ig_reference_* functions; fwd/ and bwd/ implement the ig_device_* ones. */
#ifndef IG_CORE_BASE_BACKEND_H
#define IG_CORE_BASE_BACKEND_H

#include "core/base/problem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* With a non-NULL `query`, a function only stores its workspace size there, and data pointers may
 * be NULL. Otherwise it runs, after ig_workspace_claim (core/base/workspace.h) accepts the
 * workspace. */
typedef ig_status ig_attention_pass(const ig_context *context, const ig_attention_problem *problem,
                                    size_t *query);
typedef ig_status ig_mask_export(const ig_context *context, const ig_attention_problem *problem,
                                 const ig_tensor *keep);
typedef ig_status ig_merge_pass(const ig_context *context, const ig_merge_problem *problem);
typedef ig_status ig_rows_pass(const ig_context *context, const ig_rows_problem *problem,
                               size_t *query);
typedef ig_status ig_rows_dot(const ig_context *context, const ig_rows_problem *problem,
                              const ig_tensor *dots);

ig_attention_pass ig_reference_forward, ig_device_forward;
ig_attention_pass ig_reference_backward, ig_device_backward;
ig_mask_export ig_reference_dropout_mask, ig_device_dropout_mask;
ig_merge_pass ig_reference_merge, ig_device_merge;
ig_rows_pass ig_reference_gather, ig_device_gather;
ig_rows_pass ig_reference_scatter_add, ig_device_scatter_add;
ig_rows_dot ig_reference_gather_dot, ig_device_gather_dot;
ig_status ig_device_preload(void);

#ifdef __cplusplus
}
#endif
#endif
