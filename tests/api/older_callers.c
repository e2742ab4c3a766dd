/* An older program's struct really ends at its `size`. Here unreadable memory follows it, and the
 * results are those of today's struct with the later fields zero. */
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/api/fixture.h"

enum { MOST_BYTES = 4096 };

typedef ig_status (*call_with)(const void *given);

static arguments a;

static void fill(ig_tensor tensor, float phase) {
  float *data = tensor.data;
  for (int i = 0; i < tensor.shape[0] * tensor.strides[0]; i++) data[i] = sinf(phase * (float)i);
}

static void set_up(void) {
  a = plain_arguments();
  const ig_tensor inputs[] = {a.attention.q, a.attention.k, a.attention.v,
                              a.grads.d_o,   a.rows.table,  a.rows.values};
  for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) fill(inputs[i], (float)i + 1);
  cr_assert_eq(ig_attention_forward(&a.context, &a.attention), IG_OK, "%s", ig_last_error());
}

TestSuite(older_callers, .init = set_up);

/* `whole` starts with its size, and `output` is four-byte elements without gaps. */
static void expect_same_when_cut(call_with function, const void *whole, size_t size,
                                 ig_tensor output) {
  const size_t page = (size_t)getpagesize();
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cr_assert(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  char *cut = memcpy(pages + page - size, whole, size);
  memcpy(cut, &size, sizeof size);

  const size_t bytes = (size_t)(output.shape[0] * output.strides[0]) * 4;
  char before[MOST_BYTES];
  char expected[MOST_BYTES];
  fill(output, 9);
  memcpy(before, output.data, bytes);
  cr_assert_eq(function(whole), IG_OK, "%s", ig_last_error());
  memcpy(expected, output.data, bytes);
  cr_assert_arr_neq(expected, before, bytes);
  fill(output, 9);
  cr_expect_eq(function(cut), IG_OK, "size %zu: %s", size, ig_last_error());
  cr_expect_arr_eq(output.data, expected, bytes, "size %zu", size);
  munmap(pages, 2 * page);
}

static ig_status gather_in(const void *context) { return ig_gather(context, &a.rows); }

Test(older_callers, a_shorter_context_gives_the_same_bits) {
  const ig_context context = {.size = sizeof context, .backend = IG_CPU};
  for (size_t size = offsetof(ig_context, stream); size < sizeof context; size += 8) {
    expect_same_when_cut(gather_in, &context, size, a.rows.values);
  }
}

static ig_status forward_of(const void *given) { return ig_attention_forward(&a.context, given); }
static ig_status backward_of(const void *given) {
  return ig_attention_backward(&a.context, given, &a.grads);
}

Test(older_callers, a_shorter_attention_gives_the_same_bits) {
  const size_t sizes[] = {offsetof(ig_attention, scale),       offsetof(ig_attention, block_mask),
                          offsetof(ig_attention, sink),        offsetof(ig_attention, dropout),
                          offsetof(ig_attention, batch_start), offsetof(ig_attention, max_logit),
                          offsetof(ig_attention, lse_low),     offsetof(ig_attention, page_table),
                          offsetof(ig_attention, left_pad_q),  offsetof(ig_attention, left_pad_k),
                          offsetof(ig_attention, key_ranges),  offsetof(ig_attention, key_ids),
                          offsetof(ig_attention, key_weights)};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    expect_same_when_cut(forward_of, &a.attention, sizes[i], a.attention.o);
    expect_same_when_cut(backward_of, &a.attention, sizes[i], a.grads.dk);
  }
}

static ig_status backward_into(const void *grads) {
  return ig_attention_backward(&a.context, &a.attention, grads);
}

Test(older_callers, shorter_grads_give_the_same_bits) {
  expect_same_when_cut(backward_into, &a.grads, offsetof(ig_attention_grads, d_sink), a.grads.dq);
  expect_same_when_cut(backward_into, &a.grads, offsetof(ig_attention_grads, d_bias), a.grads.dv);
}

static ig_status gather_of(const void *rows) { return ig_gather(&a.context, rows); }
static ig_status scatter_add_of(const void *rows) { return ig_scatter_add(&a.context, rows); }

Test(older_callers, shorter_rows_give_the_same_bits) {
  const size_t sizes[] = {offsetof(ig_rows, weights),
                          offsetof(ig_rows, has_padding_id),
                          offsetof(ig_rows, stochastic_rounding),
                          offsetof(ig_rows, rng),
                          offsetof(ig_rows, bag_mean),
                          offsetof(ig_rows, offsets)};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    expect_same_when_cut(gather_of, &a.rows, sizes[i], a.rows.values);
    expect_same_when_cut(scatter_add_of, &a.rows, sizes[i], a.rows.table);
  }
}

static ig_status order_of(const void *canvas) {
  return ig_sliding_tile_order(canvas, &a.rows.ids, NULL);
}

Test(older_callers, a_shorter_canvas_gives_the_same_order) {
  const ig_canvas canvas = {.size = sizeof canvas, .extent = {4, 4}, .tile = {2, 2}};
  a.rows.ids = allocated(ig_tensor1(NULL, IG_I32, 16));
  expect_same_when_cut(order_of, &canvas, offsetof(ig_canvas, text_tokens), a.rows.ids);
}
