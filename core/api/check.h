/* The argument checks. They read the caller's structs once, into copies, and never tensor data. */
#ifndef IG_CORE_API_CHECK_H
#define IG_CORE_API_CHECK_H

#include "core/api/overlap.h"
#include "core/base/dtypes.h"
#include "core/base/problem.h"

enum { IG_MAX_OPERANDS = 31 }; /* the backward has 29 tensors, a workspace and a fault word */

typedef enum { IG_READ, IG_WRITTEN } ig_access;

typedef struct {
  const char *name;
  ig_access access;
  ig_span span;
} ig_operand;

typedef enum { IG_CALL_QUERY, IG_CALL_WITH_WORKSPACE, IG_CALL_WITHOUT_WORKSPACE } ig_call_kind;

/* One public call: its context, and the memory that its checked arguments name. */
typedef struct {
  ig_call_kind kind;
  ig_context context;
  ig_tensor workspace, faults;
  int operand_count;
  ig_operand operands[IG_MAX_OPERANDS];
} ig_call;

/* ---- The steps of a call, in order ---- */

ig_status ig_check_context(ig_call *call, ig_call_kind kind, const ig_context *context);

ig_status ig_check_forward(ig_call *call, const ig_attention *attention,
                           ig_attention_problem *problem);
ig_status ig_check_backward(ig_call *call, const ig_attention *attention,
                            const ig_attention_grads *grads, ig_attention_problem *problem);
ig_status ig_check_dropout_mask(ig_call *call, const ig_attention *attention, const ig_tensor *keep,
                                ig_attention_problem *problem, ig_tensor *checked_keep);
ig_status ig_check_merge(ig_call *call, const ig_merge *merge, ig_merge_problem *problem);
ig_status ig_check_gather(ig_call *call, const ig_rows *rows, ig_rows_problem *problem);
ig_status ig_check_scatter_add(ig_call *call, const ig_rows *rows, ig_rows_problem *problem);
ig_status ig_check_gather_dot(ig_call *call, const ig_rows *rows, const ig_tensor *dots,
                              ig_rows_problem *problem, ig_tensor *checked_dots);

ig_status ig_check_overlaps(const ig_call *call);

/* ---- What those are made of ---- */

/* A public struct that starts with `size`. */
typedef struct {
  const char *name;
  size_t size;
  const size_t *tensor_offsets; /* ends with 0 */
} ig_struct_layout;

/* Copies `given`, with zeros for the fields that it is too short to have. */
ig_status ig_copy_struct(const ig_struct_layout *layout, const void *given, void *copy);
/* Adds the context's workspace to the call's operands. */
ig_status ig_check_workspace(ig_call *call);
ig_status ig_check_bool(const char *name, const bool *flag);
ig_status ig_check_not_negative(const char *name, int64_t value);
/* IG_UNSUPPORTED if `value` is over `limit`. */
ig_status ig_check_limit(const char *name, int64_t value, int64_t limit);

typedef struct {
  const char *name; /* NULL past the last axis */
  int64_t extent;   /* or IG_ANY_EXTENT */
  bool or_one;
} ig_axis_rule;

enum { IG_ANY_EXTENT = -1 };

typedef struct {
  const char *name;
  unsigned types; /* IG_TYPE bits; f32 brings f64 with it on IG_CPU */
  ig_access access;
  bool optional;
  ig_axis_rule axes[4];
} ig_tensor_rule;

/* Checks `tensor`, adds it to the call's operands and tidies it: an absent tensor becomes all zero,
 * axes past ndim get extent 1, and strides that no index multiplies become 0. */
ig_status ig_check_tensor(ig_call *call, ig_tensor *tensor, const ig_tensor_rule *rule);

#endif
