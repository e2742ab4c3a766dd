/* Faults that any tensor can have, tried on every tensor of every entry point. */
#include <stdio.h>
#include <string.h>

#include "tests/api/fixture.h"

typedef struct {
  const char *name;
  size_t offset;
  unsigned used_by, written_by; /* a bit for each entry */
} field;

enum {
  F = 1U << FORWARD,
  B = 1U << BACKWARD,
  M = 1U << DROPOUT_MASK,
  G = 1U << GATHER,
  S = 1U << SCATTER_ADD,
  D = 1U << GATHER_DOT
};

#define FIELD(path, used_by, written_by) \
  { #path, offsetof(arguments, path), used_by, written_by }
#define INPUT(name) FIELD(attention.name, F | B | M, 0)
#define RESULT(name) FIELD(attention.name, F | B | M, F)

static const field fields[] = {INPUT(q),
                               INPUT(k),
                               INPUT(v),
                               RESULT(o),
                               RESULT(lse),
                               RESULT(max_logit),
                               RESULT(lse_low),
                               INPUT(block_mask),
                               INPUT(sink),
                               INPUT(bias),
                               INPUT(alibi),
                               INPUT(cu_seqlens_q),
                               INPUT(cu_seqlens_k),
                               INPUT(seqlens_q),
                               INPUT(seqlens_k),
                               INPUT(rng),
                               INPUT(page_table),
                               INPUT(left_pad_q),
                               INPUT(left_pad_k),
                               INPUT(key_ranges),
                               INPUT(key_ids),
                               RESULT(key_weights),
                               FIELD(grads.d_o, B, 0),
                               FIELD(grads.d_lse, B, 0),
                               FIELD(grads.dq, B, B),
                               FIELD(grads.dk, B, B),
                               FIELD(grads.dv, B, B),
                               FIELD(grads.d_sink, B, B),
                               FIELD(grads.d_bias, B, B),
                               FIELD(keep, M, M),
                               FIELD(rows.table, G | S | D, S),
                               FIELD(rows.ids, G | S | D, 0),
                               FIELD(rows.values, G | S | D, G),
                               FIELD(rows.weights, G | S | D, 0),
                               FIELD(rows.offsets, G | S | D, 0),
                               FIELD(dots, D, D)};

enum { FIELD_COUNT = sizeof fields / sizeof fields[0] };

static ig_tensor *tensor_of(arguments *a, const field *of) {
  return (ig_tensor *)((char *)a + of->offset);
}

static bool is_page_table(const field *of) {
  return of->offset == offsetof(arguments, attention.page_table);
}

static bool is_of_top_k(const field *of) {
  return of->offset == offsetof(arguments, attention.key_ids) ||
         of->offset == offsetof(arguments, attention.key_weights);
}

/* A page table excludes cu_seqlens_k, and key_ids exclude more, so no call has every tensor. */
static arguments having(const field *of) {
  if (is_of_top_k(of)) return top_k_arguments();
  return is_page_table(of) ? paged_arguments() : full_arguments();
}

static bool among(unsigned entries, entry which) { return (entries >> which & 1U) != 0; }

static void for_each_use(void (*check)(entry which, const field *of)) {
  for (entry which = FORWARD; which < ENTRY_COUNT; which++) {
    for (int i = 0; i < FIELD_COUNT; i++) {
      if (among(fields[i].used_by, which)) check(which, &fields[i]);
    }
  }
}

/* `change` edits the tensor `t`, and the message must hold the field's name and then `suffix`. */
#define BROKEN(change, suffix)                                   \
  do {                                                           \
    char text[64];                                               \
    (void)snprintf(text, sizeof text, "%s%s", of->name, suffix); \
    arguments a = having(of);                                    \
    ig_tensor *t = tensor_of(&a, of);                            \
    (change);                                                    \
    expect_refused(which, &a, IG_INVALID_ARGUMENT, text);        \
  } while (0)

static void break_form(entry which, const field *of) {
  BROKEN(t->ndim = 5, ".ndim is 5");
  BROKEN(t->ndim = -1, ".ndim is -1");
  BROKEN(t->dtype = 0, ".dtype is 0");
  BROKEN(t->dtype = 99, ".dtype is 99");
  BROKEN(t->dtype = t->dtype == IG_F32 ? IG_I32 : IG_F32, ".dtype is");
  BROKEN(t->shape[t->ndim - 1] = -2, ".shape[");
  BROKEN(t->data = NULL, ".data is NULL");
  BROKEN(t->strides[t->ndim - 1] = INT64_MAX, ".strides are");
  BROKEN(t->strides[t->ndim - 1] = INT64_MIN, ".strides are");
  BROKEN(t->strides[t->ndim - 1] = -(int64_t)(uintptr_t)t->data, ".strides are");
  BROKEN(t->data = (void *)(UINTPTR_MAX - 7), ".strides are");
  arguments valid = having(of);
  if (tensor_of(&valid, of)->dtype != IG_U8) BROKEN(t->data = (char *)t->data + 1, ".data is 0x");
}

Test(tensors, each_fault_of_form_names_its_field) { for_each_use(break_form); }

static void lengthen_each_axis(entry which, const field *of) {
  /* A table's rows and a page table's width are the extents that nothing else has to match. */
  const int axes = is_page_table(of) ? 1 : 4;
  for (int axis = of->offset == offsetof(arguments, rows.table); axis < axes; axis++) {
    arguments a = having(of);
    ig_tensor *t = tensor_of(&a, of);
    if (axis >= t->ndim) return;
    t->shape[axis]++;
    expect_refused(which, &a, IG_INVALID_ARGUMENT, ".shape[");
  }
}

Test(tensors, every_extent_is_checked) { for_each_use(lengthen_each_axis); }

static void broadcast(entry which, const field *of) {
  arguments a = having(of);
  memset(tensor_of(&a, of)->strides, 0, 32);
  if (among(of->written_by, which)) {
    expect_refused(which, &a, IG_INVALID_ARGUMENT, "overlaps itself");
  } else {
    expect_accepted(which, &a);
  }
}

Test(tensors, only_inputs_may_broadcast) { for_each_use(broadcast); }

static void alias_each_other_tensor(entry which, const field *of) {
  if (!among(of->written_by, which)) return;
  for (const field *other = fields; other < fields + FIELD_COUNT; other++) {
    if (other == of || !among(other->used_by, which)) continue;
    arguments a = having(is_of_top_k(of) ? of : other);
    if (!tensor_of(&a, of)->ndim || !tensor_of(&a, other)->ndim) continue;
    tensor_of(&a, of)->data = tensor_of(&a, other)->data;
    expect_refused(which, &a, IG_INVALID_ARGUMENT, "overlaps");
    cr_expect(strstr(ig_last_error(), of->name) && strstr(ig_last_error(), other->name), "%s",
              ig_last_error());
  }
}

Test(tensors, an_output_may_alias_nothing) { for_each_use(alias_each_other_tensor); }

static void alias_the_context(entry which, const field *of) {
  arguments a = having(of);
  a.context.faults = tensor_of(&a, of)->data;
  expect_refused(which, &a, IG_INVALID_ARGUMENT, "context.faults");
  if (!among(F | B | G | S, which)) return;
  a = having(of);
  tensor_of(&a, of)->data = a.context.workspace;
  expect_refused(which, &a, IG_INVALID_ARGUMENT, "context.workspace");
}

Test(tensors, the_workspace_and_fault_word_may_alias_nothing) { for_each_use(alias_the_context); }

Test(tensors, a_query_needs_no_data) {
  for (entry which = FORWARD; which < ENTRY_COUNT; which++) {
    arguments a = full_arguments();
    size_t with_data = 1;
    size_t without = 2;
    cr_expect_eq(query(which, &a, &with_data), IG_OK, "%s", ig_last_error());
    for (int i = 0; i < FIELD_COUNT; i++) tensor_of(&a, &fields[i])->data = NULL;
    cr_expect_eq(query(which, &a, &without), IG_OK, "%s", ig_last_error());
    cr_expect_eq(with_data, without);
  }
}

Test(tensors, fields_that_mean_nothing_are_not_read) {
  ACCEPTED(plain_arguments, FORWARD, (a.attention.bias = (ig_tensor){&a, 99, 0, {-1}, {-1}}));
  ACCEPTED(plain_arguments, FORWARD, a.attention.lse.shape[3] = -7);
  ACCEPTED(packed_arguments, FORWARD, a.attention.o.strides[0] = INT64_MIN);
}

Test(tensors, constructors_make_row_major_tensors) {
  const float data[1] = {0};
  const ig_tensor made = ig_tensor4(data, IG_F32, 2, 3, 5, 7);
  const int64_t strides[] = {105, 35, 7, 1};
  cr_expect(made.data == data && made.dtype == IG_F32 && made.ndim == 4 && made.shape[2] == 5);
  cr_expect_arr_eq(made.strides, strides, sizeof strides);
}
