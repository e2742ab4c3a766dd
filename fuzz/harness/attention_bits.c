/* Comparing two runs bit for bit. */
#include <string.h>

#include "fuzz/harness/attention_exact.h"
#include "support/element.h"

static bool are_comparable(const igh_tensor *a, const igh_tensor *b) {
  return a->count && b->count && a->view.dtype == b->view.dtype;
}

void igh_compare_bits(const igh_tensor *got, int64_t got_first, const igh_tensor *want,
                      int64_t want_first, int64_t count, igh_mismatch *mismatch) {
  int64_t size = (int64_t)igh_dtype_bytes(got->view.dtype);
  const char *a = (const char *)got->host + got_first * size;
  const char *b = (const char *)want->host + want_first * size;
  if (!memcmp(a, b, (size_t)(count * size))) return;
  for (int64_t i = 0; i < count; i++) {
    if (!memcmp(a + i * size, b + i * size, (size_t)size)) continue;
    igh_mismatch_add(mismatch, (igh_sample){.index = got_first + i,
                                            .got = igh_tensor_get(got, got_first + i),
                                            .want = igh_tensor_get(want, want_first + i)});
  }
}

bool igh_attention_same_bits(const igh_attention *got, const igh_attention *want,
                             igh_text *report) {
  bool same = true;
  for (igh_operand operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    const igh_tensor *a = &got->tensors[operand];
    const igh_tensor *b = &want->tensors[operand];
    if (!are_comparable(a, b)) continue;
    if (a->count != b->count) igh_die("same_bits", "the runs differ in shape");
    igh_mismatch mismatch = igh_mismatch_of(got, operand);
    igh_compare_bits(a, 0, b, 0, a->count, &mismatch);
    same &= igh_mismatch_finish(&mismatch, report);
  }
  return same;
}

static bool has_key_rows(igh_operand operand) {
  return igh_operand_axis(operand, 1) == IGH_AXIS_ROW_K;
}

static igh_span span_of(const igh_attention *run, igh_operand operand, int64_t sequence) {
  return (has_key_rows(operand) ? run->keys : run->queries).spans[sequence];
}

/* -1 for a key whose page is not in use. */
static int64_t first_index(const igh_attention *run, igh_operand operand, int64_t sequence,
                           int64_t head, int64_t i) {
  const ig_tensor *view = &run->tensors[operand].view;
  if (view->ndim == 3) return igh_query_at(run, sequence, head, i).statistic;
  int64_t row = has_key_rows(operand) ? igh_stored_key(run, sequence, i)
                                      : run->queries.spans[sequence].first + i;
  return row < 0 ? -1 : (row * view->shape[2] + head) * view->shape[3];
}

static bool same_rows(const igh_attention *part, const igh_attention *whole, igh_operand operand,
                      igh_text *report) {
  const igh_tensor *a = &part->tensors[operand];
  const igh_tensor *b = &whole->tensors[operand];
  if (!are_comparable(a, b)) return true;
  const bool has_kv_heads = igh_operand_axis(operand, 2) == IGH_AXIS_HEAD_K;
  int64_t heads = has_kv_heads ? part->c.heads_k : part->c.heads_q;
  int64_t head_shift = (part->c.first_head_k - whole->c.first_head_k) * (heads / part->c.heads_k);
  int64_t width = a->view.ndim == 4 ? a->view.shape[3] : 1;
  igh_mismatch mismatch = igh_mismatch_of(part, operand);
  for (int64_t sequence = 0; sequence < part->c.sequences; sequence++) {
    int64_t twin = sequence + part->c.first_sequence - whole->c.first_sequence;
    int64_t rows = span_of(part, operand, sequence).count;
    if (twin < 0 || twin >= whole->c.sequences || span_of(whole, operand, twin).count != rows) {
      igh_die("same_sequences", "the whole lacks a sequence of the part");
    }
    for (int64_t i = 0; i < rows; i++) {
      for (int64_t head = 0; head < heads; head++) {
        int64_t in_part = first_index(part, operand, sequence, head, i);
        int64_t in_whole = first_index(whole, operand, twin, head + head_shift, i);
        if (in_part >= 0 && in_whole >= 0)
          igh_compare_bits(a, in_part, b, in_whole, width, &mismatch);
      }
    }
  }
  return igh_mismatch_finish(&mismatch, report);
}

bool igh_attention_same_sequences(const igh_attention *part, const igh_attention *whole,
                                  igh_text *report) {
  int64_t head_shift = part->c.first_head_k - whole->c.first_head_k;
  if (head_shift < 0 || head_shift + part->c.heads_k > whole->c.heads_k) {
    igh_die("same_sequences", "the whole lacks a head of the part");
  }
  bool same = true;
  for (igh_operand operand = IGH_FIRST_OUTPUT; operand < IGH_D_SINK; operand++) {
    same &= same_rows(part, whole, operand, report);
  }
  return same;
}
