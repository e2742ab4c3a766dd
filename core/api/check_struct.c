/* Checks of sized structs, their plain fields and the context. */
#include <inttypes.h>
#include <string.h>

#include "core/api/check.h"
#include "core/base/report.h"

/* Bounds how far a `size` that was never set can make us read. */
enum { MAX_STRUCT_BYTES = 4096, STRUCT_ALIGNMENT = 8 };

static bool could_be_a_release(const ig_struct_layout *layout, size_t size) {
  if (size == 0 || size > MAX_STRUCT_BYTES) return false;
  if (size >= layout->size) return true;
  for (const size_t *offset = layout->tensor_offsets; *offset != 0; offset++) {
    if (*offset < size && size < *offset + sizeof(ig_tensor)) return false;
  }
  return size % STRUCT_ALIGNMENT == 0;
}

ig_status ig_copy_struct(const ig_struct_layout *layout, const void *given, void *copy) {
  if (given == NULL) {
    return ig_fail(IG_INVALID_ARGUMENT, "%s is NULL; expected a struct", layout->name);
  }
  size_t size = 0;
  memcpy(&size, given, sizeof size);
  if (!could_be_a_release(layout, size)) {
    return ig_fail(IG_INVALID_ARGUMENT, "%s.size is %zu; expected sizeof the struct, %zu",
                   layout->name, size, layout->size);
  }
  for (size_t at = layout->size; at < size; at++) {
    if (((const unsigned char *)given)[at] != 0) {
      return ig_fail(IG_UNSUPPORTED,
                     "%s.size is %zu and byte %zu is not zero; version %d knows only %zu bytes",
                     layout->name, size, at, IG_VERSION, layout->size);
    }
  }
  const size_t known = size < layout->size ? size : layout->size;
  memcpy(copy, given, known);
  memset((char *)copy + known, 0, layout->size - known);
  memcpy(copy, &layout->size, sizeof layout->size);
  return IG_OK;
}

ig_status ig_check_bool(const char *name, const bool *flag) {
  const unsigned char byte = *(const unsigned char *)flag;
  if (byte <= 1) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT, "%s is %d; expected false (0) or true (1)", name, byte);
}

ig_status ig_check_not_negative(const char *name, int64_t value) {
  if (value >= 0) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT, "%s is %" PRId64 "; expected 0 or more", name, value);
}

ig_status ig_check_limit(const char *name, int64_t value, int64_t limit) {
  if (value <= limit) return IG_OK;
  return ig_fail(IG_UNSUPPORTED, "%s is %" PRId64 "; the limit is %" PRId64, name, value, limit);
}

ig_status ig_check_workspace(ig_call *call) {
  const ig_context *context = &call->context;
  if (context->workspace == NULL) return IG_OK;
  if (context->workspace_bytes > IG_MAX_SPAN ||
      context->workspace_bytes > UINTPTR_MAX - (uintptr_t)context->workspace) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "context.workspace_bytes is %zu, which leaves the address space; expected the "
                   "size of context.workspace",
                   context->workspace_bytes);
  }
  static const ig_tensor_rule rule = {"context.workspace", IG_TYPE(IG_U8), IG_WRITTEN,
                                      .axes = {{"bytes", IG_ANY_EXTENT}}};
  call->workspace = ig_tensor1(context->workspace, IG_U8, (int64_t)context->workspace_bytes);
  return ig_check_tensor(call, &call->workspace, &rule);
}

static ig_status add_fault_word(ig_call *call) {
  void *word = call->context.faults;
  if (word == NULL) return IG_OK;
  if ((uintptr_t)word % sizeof(uint32_t) != 0) {
    return ig_fail(IG_INVALID_ARGUMENT, "context.faults is %p; expected alignment to 4 bytes",
                   word);
  }
  static const ig_tensor_rule rule = {"context.faults", IG_TYPE(IG_I32), IG_WRITTEN,
                                      .axes = {{"words", 1}}};
  call->faults = ig_tensor1(word, IG_I32, 1);
  return ig_check_tensor(call, &call->faults, &rule);
}

ig_status ig_check_context(ig_call *call, ig_call_kind kind, const ig_context *context) {
  static const size_t no_tensors[] = {0};
  static const ig_struct_layout layout = {"context", sizeof(ig_context), no_tensors};
  call->kind = kind;
  call->operand_count = 0;
  IG_TRY(ig_copy_struct(&layout, context, &call->context));
  if ((unsigned)call->context.backend > IG_CUDA_PORTABLE) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "context.backend is %d; expected IG_CUDA, IG_CPU or IG_CUDA_PORTABLE",
                   (int)call->context.backend);
  }
  IG_TRY(ig_check_not_negative("context.max_sms", call->context.max_sms));
  if (kind == IG_CALL_WITH_WORKSPACE) IG_TRY(ig_check_workspace(call));
  return add_fault_word(call);
}
