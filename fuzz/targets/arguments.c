/* Raw arguments for every public function. A refused call gives a status and a message and writes
 * nothing; an accepted one writes only its outputs. */
#include "fuzz/targets/arguments.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STRUCT_BYTES = 4096 }; /* docs/errors.md */
static const size_t unset = 0x5a5a5a5a5a5a5a5a;

static void require(bool right, const char *claim) {
  if (right) return;
  igh_text report = {0};
  igh_say(&report, "%s\n", claim);
  igf_fail(report.data);
}

/* A copy of just `size` bytes, so that a read past them is seen. */
static void *hand_over(const igf_struct *part, bool sized) {
  if (part->null) return NULL;
  size_t bytes = sized ? *(const size_t *)part->fields : part->bytes;
  if (bytes < sizeof bytes || bytes > MOST_STRUCT_BYTES) bytes = sizeof bytes;
  char *copy = igh_calloc(1, bytes);
  memcpy(copy, part->fields, bytes < part->bytes ? bytes : part->bytes);
  if (bytes > part->bytes && part->dirty_tail) copy[bytes - 1] = 1;
  return copy;
}

static ig_status dispatch(igf_entry entry, void *const *parts, bool query, size_t *bytes) {
  const ig_context *context = parts[IGF_CONTEXT];
  const ig_attention *attention = parts[IGF_ATTENTION];
  const ig_attention_grads *grads = parts[IGF_GRADS];
  switch (entry) {
    case IGF_FORWARD:
      return query ? ig_attention_forward_workspace(context, attention, bytes)
                   : ig_attention_forward(context, attention);
    case IGF_BACKWARD:
      return query ? ig_attention_backward_workspace(context, attention, grads, bytes)
                   : ig_attention_backward(context, attention, grads);
    case IGF_DROPOUT_MASK:
      return ig_attention_dropout_mask(context, attention, parts[IGF_OUT]);
    case IGF_MERGE:
      return ig_attention_merge(context, parts[IGF_PAIR]);
    case IGF_GATHER:
      return query ? ig_gather_workspace(context, parts[IGF_ROWS], bytes)
                   : ig_gather(context, parts[IGF_ROWS]);
    case IGF_GATHER_DOT:
      return ig_gather_dot(context, parts[IGF_ROWS], parts[IGF_OUT]);
    default:
      return query ? ig_scatter_add_workspace(context, parts[IGF_ROWS], bytes)
                   : ig_scatter_add(context, parts[IGF_ROWS]);
  }
}

static ig_status call(const igf_arguments *a, bool query, size_t *bytes) {
  void *parts[IGF_PARTS];
  for (int i = 0; i < IGF_PARTS; i++) parts[i] = hand_over(&a->parts[i], i != IGF_OUT);
  const ig_status status = dispatch(a->entry, parts, query, bytes);
  for (int i = 0; i < IGF_PARTS; i++) free(parts[i]);
  igh_say(igf_call(), "%s: %s %s\n", query ? "query" : "call", ig_status_name(status),
          ig_last_error());
  require(status <= IG_WORKSPACE_TOO_SMALL, "no argument should cause that status");
  require((status == IG_OK) == !ig_last_error()[0], "a refusal, and only that, has a message");
  require(status == IG_OK || !bytes || *bytes == unset, "a refused query wrote its result");
  return status;
}

/* `unset` if the query is refused. */
static size_t ask_for_workspace(const igf_arguments *a) {
  size_t bytes = unset;
  if (!igf_has_workspace(a->entry)) return 0;
  if (a->null_bytes) require(call(a, true, NULL) != IG_OK, "a query took NULL for its result");
  const ig_status status = call(a, true, &bytes);
  require(status != IG_OK || bytes != unset, "an accepted query gave no result");
  return bytes;
}

static void describe_operand(const igf_arguments *a, const igf_operand *operand, igh_text *text) {
  const ig_tensor *view = operand->view;
  if (view->ndim == 0) return;
  igh_say(text, "  %s: dtype %d, ndim %d, shape:stride", operand->name, (int)view->dtype,
          view->ndim);
  for (int axis = 0; axis < view->ndim && axis < 4; axis++) {
    igh_say(text, " %" PRId64 ":%" PRId64, view->shape[axis], view->strides[axis]);
  }
  if (operand->null) {
    igh_say(text, ", NULL");
  } else if (operand->shift || operand != &a->operands[operand->home]) {
    igh_say(text, ", at %s%+" PRId64, a->operands[operand->home].name, operand->shift);
  }
  igh_say(text, "\n");
}

static void describe(const igf_arguments *a, igh_text *text) {
  static const char *const names[IGF_ENTRIES] = {
      "attention_forward", "attention_backward", "attention_dropout_mask", "gather", "scatter_add",
      "attention_merge",   "gather_dot"};
  igh_say(text, "ig_%s, backend %d, workspace %+" PRId64 " bytes, seed %" PRIu64 "\n",
          names[a->entry], (int)a->context.backend, a->workspace_surplus, a->seed);
  for (const igf_struct *part = a->parts; part < a->parts + IGF_PARTS; part++) {
    if (!part->taken) continue;
    igh_say(text, "  %s:%s%s", part->name, part->null ? " NULL" : "",
            part->dirty_tail ? " dirty tail" : "");
    for (size_t at = 0; at < part->bytes; at += sizeof(uint64_t)) {
      const uint64_t *word = (const uint64_t *)((const char *)part->fields + at);
      if (*word && !igf_is_in_tensor(a, word)) igh_say(text, " @%zu=%#" PRIx64, at, *word);
    }
    igh_say(text, "\n");
  }
  for (int i = IGF_FAULTS; i < a->operand_count; i++) describe_operand(a, &a->operands[i], text);
}

static void bind_context(igf_arguments *a) {
  a->context.workspace = a->workspace.ndim ? a->workspace.data : NULL;
  a->context.workspace_bytes = a->workspace.ndim ? (size_t)a->workspace.shape[0] : 0;
  a->context.faults = a->faults.ndim ? a->faults.data : NULL;
}

/* A call that cannot be given its memory must not run. With the fault word on top of a tensor, it
 * goes through every other check before it is refused. False if there is no tensor to use. */
static bool force_overlap(igf_arguments *a) {
  if (a->context.size < sizeof(ig_context)) return false;
  for (int i = IGF_FIRST_TENSOR; i < a->operand_count; i++) {
    const ig_tensor *view = a->operands[i].view;
    if (!igf_has_elements(view)) continue;
    a->context.faults = (uint32_t *)((uintptr_t)view->data / sizeof(uint32_t) * sizeof(uint32_t));
    igh_say(igf_call(), "too large to run: the fault word now overlaps %s\n", a->operands[i].name);
    return true;
  }
  return false;
}

/* Why the call must be refused, as far as that is plain without the library's rules; or NULL. */
static const char *known_fault(const igf_arguments *a, size_t needed) {
  if (needed == unset) return "its query was refused";
  if (needed > (a->context.workspace ? a->context.workspace_bytes : 0)) return "short workspace";
  if (a->too_large || igf_outputs_overlap(a)) return "an output overlaps";
  for (int i = 0; i < IGF_PARTS; i++) {
    if (a->parts[i].null) return "a NULL struct";
  }
  for (int i = IGF_FIRST_TENSOR; i < a->operand_count; i++) {
    const ig_tensor *view = a->operands[i].view;
    if (view->ndim && !igf_is_well_formed(view)) return "a malformed tensor";
    if (igf_has_elements(view) && !view->data) return "NULL data";
  }
  return NULL;
}

static void check_call(const igf_arguments *a, size_t needed) {
  const char *fault = known_fault(a, needed);
  if (fault) igh_say(igf_call(), "it must be refused: %s\n", fault);
  const ig_status status = call(a, false, NULL);
  if (status == IG_OK && a->context.backend != IG_CPU && ig_last_kernels()[0]) igf_launched();
  require(!fault || status != IG_OK, "a wrong call was accepted");
  require(!a->valid || a->too_large || status == IG_OK, "a valid call was refused");
  const char *damaged = igf_find_damage(a, status == IG_OK);
  if (damaged) igh_say(igf_call(), "memory changed in or round %s\n", damaged);
  require(!damaged, "the call wrote where it must not");
}

static void check_small_functions(igf_input *input) {
  require(ig_version() == IG_VERSION, "ig_version is not the header's");
  require(ig_status_name((ig_status)igf_bits(input, 1))[0], "a status has no name");
  require(ig_preload() == IG_OK && !ig_last_error()[0], "ig_preload failed");
}

void igf_target(igf_input *input) {
  igf_arguments a = {0};
  igf_draw_arguments(input, &a);
  bind_context(&a);
  describe(&a, igf_call());
  const size_t planned = ask_for_workspace(&a);
  a.workspace.shape[0] = (int64_t)((planned == unset ? 0 : planned) + (size_t)a.workspace_surplus);
  igf_give_memory(&a);
  bind_context(&a);
  const size_t needed = ask_for_workspace(&a);
  if (!a.too_large || force_overlap(&a)) check_call(&a, needed);
  igf_free_memory(&a);
  if (igf_one_in(input, 256)) check_small_functions(input);
}
