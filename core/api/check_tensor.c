/* Checks of one tensor, and of the memory that a call's tensors share. */
#include <inttypes.h>
#include <stdio.h>

#include "core/api/check.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

enum { MAX_RANK = 4, OVERLAP_STEPS = 1 << 18 };

/* A list for a message. */
typedef struct {
  char text[128];
  size_t length;
} list;

static void append(list *items, const char *separator, const char *item) {
  const size_t room = sizeof items->text - items->length;
  const size_t length = (size_t)snprintf(items->text + items->length, room, "%s%s",
                                         items->length > 0 ? separator : "", item);
  items->length += length < room ? length : room - 1;
}

static list list_numbers(const int64_t *numbers, int count) {
  list items = {0};
  for (int i = 0; i < count; i++) {
    char number[24];
    (void)snprintf(number, sizeof number, "%" PRId64, numbers[i]);
    append(&items, ", ", number);
  }
  return items;
}

static list list_types(unsigned types) {
  list items = {0};
  for (ig_dtype dtype = IG_F32; types >> dtype != 0; dtype++) {
    if (types & IG_TYPE(dtype)) append(&items, " or ", ig_dtype_name(dtype));
  }
  return items;
}

static ig_status check_rank(const ig_tensor *tensor, const ig_tensor_rule *rule) {
  int rank = 0;
  while (rank < MAX_RANK && rule->axes[rank].name != NULL) rank++;
  if (tensor->ndim == rank) return IG_OK;
  list axes = {0};
  for (int axis = 0; axis < rank; axis++) append(&axes, ", ", rule->axes[axis].name);
  return ig_fail(IG_INVALID_ARGUMENT, "%s.ndim is %d%s; expected %d: [%s]", rule->name,
                 tensor->ndim, ig_present(tensor) ? "" : " (absent)", rank, axes.text);
}

static ig_status check_type(const ig_tensor *tensor, const ig_tensor_rule *rule, bool on_cpu) {
  const bool wide = (rule->types & IG_TYPE(IG_F32)) != 0;
  const unsigned types = rule->types | (wide && on_cpu ? IG_TYPE(IG_F64) : 0);
  if (ig_dtype_bytes(tensor->dtype) == 0) {
    return ig_fail(IG_INVALID_ARGUMENT, "%s.dtype is %d, which is no ig_dtype; expected %s",
                   rule->name, (int)tensor->dtype, list_types(types).text);
  }
  if (types & IG_TYPE(tensor->dtype)) return IG_OK;
  if (wide && tensor->dtype == IG_F64) {
    return ig_fail(IG_UNSUPPORTED, "%s.dtype is f64, which only IG_CPU takes; expected %s",
                   rule->name, list_types(types).text);
  }
  return ig_fail(IG_INVALID_ARGUMENT, "%s.dtype is %s; expected %s", rule->name,
                 ig_dtype_name(tensor->dtype), list_types(types).text);
}

static ig_status check_extent(const char *name, int axis, int64_t extent,
                              const ig_axis_rule *rule) {
  if (rule->extent == IG_ANY_EXTENT) {
    if (extent >= 0) return IG_OK;
    return ig_fail(IG_INVALID_ARGUMENT, "%s.shape[%d] (%s) is %" PRId64 "; expected 0 or more",
                   name, axis, rule->name, extent);
  }
  if (extent == rule->extent || (rule->or_one && extent == 1)) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT, "%s.shape[%d] (%s) is %" PRId64 "; expected %" PRId64 "%s",
                 name, axis, rule->name, extent, rule->extent,
                 rule->or_one && rule->extent != 1 ? " or 1" : "");
}

/* Returns whether the tensor has elements. */
static bool tidy(ig_tensor *tensor) {
  bool filled = true;
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (axis >= tensor->ndim) tensor->shape[axis] = 1;
    if (tensor->shape[axis] == 0) filled = false;
  }
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (!filled || tensor->shape[axis] == 1) tensor->strides[axis] = 0;
  }
  return filled;
}

/* Broadcasting lets a small span hold more elements than an int64_t counts. */
static ig_status check_element_count(const ig_tensor *tensor, const char *name) {
  uint64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    if (__builtin_mul_overflow(count, (uint64_t)tensor->shape[axis], &count) ||
        count > IG_MAX_SPAN) {
      return ig_fail(IG_UNSUPPORTED, "%s.shape is [%s]; the limit is 2^62 elements", name,
                     list_numbers(tensor->shape, tensor->ndim).text);
    }
  }
  return IG_OK;
}

/* False if the tensor leaves the address space. NULL data may be anywhere. */
static bool find_span(const ig_tensor *tensor, uint64_t unit, ig_span *span) {
  uint64_t before = 0;
  uint64_t bytes = unit;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    uint64_t reach = 0;
    if (__builtin_mul_overflow(ig_magnitude(tensor->strides[axis]),
                               (uint64_t)tensor->shape[axis] - 1, &reach) ||
        __builtin_mul_overflow(reach, unit, &reach) || reach > IG_MAX_SPAN - bytes) {
      return false;
    }
    bytes += reach;
    if (tensor->strides[axis] < 0) before += reach;
  }
  const uint64_t address = (uintptr_t)tensor->data;
  *span = (ig_span){tensor, address - before, address - before + bytes - 1};
  return tensor->data == NULL || (before < address && bytes - before <= UINTPTR_MAX - address);
}

static ig_status add_operand(ig_call *call, const ig_tensor *tensor, const ig_tensor_rule *rule) {
  const uint64_t unit = (uint64_t)ig_dtype_bytes(tensor->dtype);
  if (tensor->data == NULL && call->kind != IG_CALL_QUERY) {
    return ig_fail(IG_INVALID_ARGUMENT, "%s.data is NULL; expected memory for shape [%s]",
                   rule->name, list_numbers(tensor->shape, tensor->ndim).text);
  }
  if (((uintptr_t)tensor->data & (unit - 1)) != 0) {
    return ig_fail(IG_INVALID_ARGUMENT, "%s.data is %p; expected alignment to %d bytes for %s",
                   rule->name, tensor->data, (int)unit, ig_dtype_name(tensor->dtype));
  }
  ig_span span;
  if (!find_span(tensor, unit, &span)) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "%s.strides are [%s] with shape [%s]; expected to stay in the address space",
                   rule->name, list_numbers(tensor->strides, tensor->ndim).text,
                   list_numbers(tensor->shape, tensor->ndim).text);
  }
  IG_TRY(check_element_count(tensor, rule->name));
  call->operands[call->operand_count++] = (ig_operand){rule->name, rule->access, span};
  return IG_OK;
}

ig_status ig_check_tensor(ig_call *call, ig_tensor *tensor, const ig_tensor_rule *rule) {
  if (rule->optional && !ig_present(tensor)) {
    *tensor = (ig_tensor){0};
    return IG_OK;
  }
  IG_TRY(check_rank(tensor, rule));
  IG_TRY(check_type(tensor, rule, call->context.backend == IG_CPU));
  for (int axis = 0; axis < tensor->ndim; axis++) {
    IG_TRY(check_extent(rule->name, axis, tensor->shape[axis], &rule->axes[axis]));
  }
  return tidy(tensor) ? add_operand(call, tensor, rule) : IG_OK;
}

static ig_status refuse_overlap(ig_overlap found, const ig_operand *output, const char *other) {
  const ig_tensor *tensor = output->span.tensor;
  const list shape = list_numbers(tensor->shape, tensor->ndim);
  const list strides = list_numbers(tensor->strides, tensor->ndim);
  if (found == IG_OVERLAP_UNDECIDED) {
    return ig_fail(IG_UNSUPPORTED,
                   "%s (shape [%s], strides [%s]) may overlap %s: the strides are too irregular to "
                   "tell; give it memory of its own",
                   output->name, shape.text, strides.text, other);
  }
  return ig_fail(IG_INVALID_ARGUMENT,
                 "%s (data %p, shape [%s], strides [%s]) overlaps %s; expected what a call writes "
                 "to share no memory",
                 output->name, tensor->data, shape.text, strides.text, other);
}

ig_status ig_check_overlaps(const ig_call *call) {
  int64_t steps = OVERLAP_STEPS;
  for (int i = 0; i < call->operand_count; i++) {
    const ig_operand *output = &call->operands[i];
    if (output->access != IG_WRITTEN) continue;
    ig_overlap found = ig_overlap_within(output->span.tensor, &steps);
    if (found != IG_DISJOINT) return refuse_overlap(found, output, "itself");
    /* A query's pointers need only have the alignment of the real ones. */
    if (call->kind == IG_CALL_QUERY) continue;
    for (int j = 0; j < call->operand_count; j++) {
      const ig_operand *other = &call->operands[j];
      if (other->access == IG_WRITTEN && j >= i) continue;
      found = ig_overlap_between(&output->span, &other->span, &steps);
      if (found != IG_DISJOINT) return refuse_overlap(found, output, other->name);
    }
  }
  return IG_OK;
}
