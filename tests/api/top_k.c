/* The rules of key_ids and key_weights, and of a dv that is a view of dk. */
#include "tests/api/fixture.h"

Test(top_k, options_that_it_lacks_are_refused) {
  for (entry which = FORWARD; which <= DROPOUT_MASK; which++) {
    const ig_attention full = full_arguments().attention;
    ACCEPTED(top_k_arguments, which, a.attention.softcap = 5);
    UNSUPPORTED(top_k_arguments, which, a.attention.bias = full.bias,
                "attention.bias.ndim is 4; expected 0 (absent) with attention.key_ids");
    UNSUPPORTED(top_k_arguments, which, a.attention.alibi = full.alibi,
                "attention.alibi.ndim is 2");
    UNSUPPORTED(top_k_arguments, which, a.attention.key_ranges = full.key_ranges,
                "attention.key_ranges.ndim is 4");
    UNSUPPORTED(
        top_k_arguments, which,
        (a.attention.block_mask = full.block_mask, a.attention.block_q = a.attention.block_k = 2),
        "attention.block_mask.ndim is 4");
    UNSUPPORTED(top_k_arguments, which, a.attention.dropout = 0.5,
                "attention.dropout is 0.5; expected 0 with attention.key_ids");
  }
}

Test(top_k, key_weights_need_key_ids_of_their_shape) {
  ACCEPTED(top_k_arguments, FORWARD, a.attention.key_weights.ndim = 0);
  INVALID(top_k_arguments, FORWARD, a.attention.key_ids.ndim = 0,
          "attention.key_weights.ndim is 4; expected 0 (absent) without attention.key_ids");
  INVALID(top_k_arguments, FORWARD, a.attention.key_ids.shape[3]--,
          "attention.key_weights.shape[3] (slots) is 7; expected 6");
  INVALID(top_k_arguments, FORWARD, a.attention.key_ids.shape[2] = HEADS_Q,
          "attention.key_ids.shape[2] (heads_k) is 4; expected 2");
  INVALID(top_k_arguments, FORWARD, a.attention.key_weights.dtype = IG_BF16,
          "attention.key_weights.dtype is bf16");
}

Test(top_k, slots_may_be_none_and_have_a_limit) {
  for (entry which = FORWARD; which <= BACKWARD; which++) {
    ACCEPTED(top_k_arguments, which,
             a.attention.key_ids.shape[3] = a.attention.key_weights.shape[3] = 0);
    arguments a = top_k_arguments();
    size_t bytes = 0;
    a.attention.key_weights.ndim = 0;
    a.attention.key_ids.strides[3] = 0;
    a.attention.key_ids.shape[3] = 1 << 20;
    cr_expect_eq(query(which, &a, &bytes), IG_OK, "%s", ig_last_error());
    a.attention.key_ids.shape[3]++;
    expect_refused(which, &a, IG_UNSUPPORTED, "attention.key_ids.shape[3] (slots) is 1048577");
  }
}

Test(top_k, a_struct_that_ends_before_a_field_lacks_it) {
  ACCEPTED(
      top_k_arguments, FORWARD,
      (a.attention.size = offsetof(ig_attention, key_weights), a.attention.key_weights.ndim = 9));
  ACCEPTED(top_k_arguments, FORWARD,
           (a.attention.size = offsetof(ig_attention, key_ids), a.attention.dropout = 0.5));
}

static ig_tensor first_columns(ig_tensor whole) {
  whole.shape[3] = DIM_V;
  return whole;
}

static arguments with_views(arguments a) {
  a.attention.v = first_columns(a.attention.k);
  a.grads.dv = first_columns(a.grads.dk);
  return a;
}

static arguments dense_views(void) { return with_views(plain_arguments()); }
static arguments paged_views(void) { return with_views(paged_arguments()); }
static arguments top_k_views(void) { return with_views(top_k_arguments()); }

static arguments (*const having_views[])(void) = {dense_views, paged_views, top_k_views};
enum { KINDS = sizeof having_views / sizeof *having_views };

static void *next_float(void *data) { return (float *)data + 1; }

Test(summed_dv, dv_may_be_just_the_view_of_dk_that_v_is_of_k) {
  for (int i = 0; i < KINDS; i++) {
    ACCEPTED(having_views[i], BACKWARD, a.grads.accumulate = i % 2);
    ACCEPTED(having_views[i], BACKWARD, a.grads.dv = allocated(a.grads.dv));
    INVALID(having_views[i], BACKWARD, a.attention.v = allocated(a.attention.v), "overlaps");
    INVALID(having_views[i], BACKWARD, a.grads.dv.data = next_float(a.grads.dv.data), "overlaps");
    INVALID(having_views[i], BACKWARD,
            (a.attention.v.data = next_float(a.attention.v.data),
             a.grads.dv.data = next_float(a.grads.dv.data)),
            "overlaps");
    INVALID(having_views[i], BACKWARD, a.grads.dv.strides[2] = DIM_V, "overlaps");
    INVALID(having_views[i], BACKWARD, a.grads.dv.dtype = IG_F64, "overlaps");
    INVALID(having_views[i], BACKWARD, a.grads.dq.data = a.grads.dk.data, "overlaps");
  }
}

Test(summed_dv, a_query_without_pointers_covers_the_view_and_its_copy) {
  for (int i = 0; i < KINDS; i++) {
    arguments a = having_views[i]();
    arguments blank = a;
    blank.attention.k.data = blank.attention.v.data = NULL;
    blank.grads.dk.data = blank.grads.dv.data = NULL;
    cr_assert_eq(query(BACKWARD, &blank, &a.context.workspace_bytes), IG_OK, "%s", ig_last_error());
    expect_accepted(BACKWARD, &a);
    a.grads.dv = allocated(a.grads.dv);
    expect_accepted(BACKWARD, &a);
  }
}
