/* Where a case's sequences lie, and the values in its tensors. */
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention.h"
#include "support/element.h"

enum { PARALLEL_FROM = 1 << 16 };

static int64_t integer_at(const igh_tensor *tensor, int64_t index) {
  if (tensor->view.dtype == IG_I64) return ((const int64_t *)tensor->host)[index];
  return ((const int32_t *)tensor->host)[index];
}

typedef struct {
  const igh_tensor *boundaries, *lengths;
  int64_t rows, longest;
} side;

static bool find_span(side s, int64_t sequence, igh_span *span) {
  *span = (igh_span){sequence * s.rows, s.rows};
  if (s.boundaries->storage) {
    int64_t first = integer_at(s.boundaries, sequence);
    int64_t end = integer_at(s.boundaries, sequence + 1);
    if (first < 0 || end < first || end > s.rows) return false;
    *span = (igh_span){first, end - first};
  }
  if (s.lengths->storage) {
    int64_t used = integer_at(s.lengths, sequence);
    if (used < 0 || used > span->count) return false;
    span->count = used;
  }
  return !s.longest || span->count <= s.longest;
}

static void clear(igh_rows_in_use *use, int64_t sequences, int64_t rows) {
  free(use->spans);
  free(use->owners);
  use->spans = igh_calloc(sequences, sizeof *use->spans);
  use->owners = igh_calloc(rows, sizeof *use->owners);
  for (int64_t row = 0; row < rows; row++) use->owners[row] = -1;
}

static void claim(igh_rows_in_use *use, int64_t sequence, igh_span span) {
  use->spans[sequence] = span;
  for (int64_t i = 0; i < span.count; i++) use->owners[span.first + i] = sequence;
}

void igh_attention_find_sequences(igh_attention *run) {
  const igh_attention_case *c = &run->c;
  const igh_tensor *t = run->tensors;
  side queries = {&t[IGH_CU_SEQLENS_Q], &t[IGH_SEQLENS_Q], c->seq_q, c->options.max_seqlen_q};
  side keys = {&t[IGH_CU_SEQLENS_K], &t[IGH_SEQLENS_K], c->seq_k, c->options.max_seqlen_k};
  int64_t batch = igh_axis_extent(c, IGH_AXIS_BATCH);
  clear(&run->queries, c->sequences, batch * c->seq_q);
  clear(&run->keys, c->sequences, batch * c->seq_k);
  run->has_bad_length = false;
  for (int64_t sequence = 0; sequence < c->sequences; sequence++) {
    igh_span q;
    igh_span k;
    run->has_bad_length = !find_span(queries, sequence, &q) || !find_span(keys, sequence, &k);
    if (run->has_bad_length) return;
    claim(&run->queries, sequence, q);
    claim(&run->keys, sequence, k);
  }
}

/* Turns a position in a tensor into one that no other sequence or head shifts. False if it lies
 * outside every sequence. */
static bool make_absolute(const igh_attention *run, igh_operand operand, int64_t position[4]) {
  const igh_attention_case *c = &run->c;
  for (int axis = 0; axis < 4; axis++) {
    igh_axis kind = igh_operand_axis(operand, axis);
    if (c->operands[operand].unit_axes >> axis & 1) continue;
    if (kind == IGH_AXIS_SEQUENCE) position[axis] += c->first_sequence;
    if (kind == IGH_AXIS_HEAD_K) position[axis] += c->first_head_k;
    if (kind == IGH_AXIS_HEAD_Q && c->heads_k) {
      position[axis] += c->first_head_k * (c->heads_q / c->heads_k);
    }
    if (kind != IGH_AXIS_ROW_Q && kind != IGH_AXIS_ROW_K) continue;
    const igh_rows_in_use *use = kind == IGH_AXIS_ROW_Q ? &run->queries : &run->keys;
    int64_t row = position[0] * (kind == IGH_AXIS_ROW_Q ? c->seq_q : c->seq_k) + position[axis];
    int64_t sequence = use->owners[row];
    if (sequence < 0) return false;
    position[0] = c->first_sequence + sequence;
    position[axis] = row - use->spans[sequence].first;
  }
  return true;
}

static double draw(igh_operand operand, const igh_operand_case *chosen, igh_random *random) {
  bool hidden = chosen->hidden > 0 && igh_random_uniform(random) < chosen->hidden;
  if (operand == IGH_BLOCK_MASK) return hidden ? 0 : (double)igh_random_between(random, 1, 255);
  if (hidden) return -INFINITY;
  double spread = chosen->spread;
  if (chosen->mean == 0 && spread == 0) spread = operand == IGH_ALIBI ? 0.125 : 1;
  return chosen->mean + spread * igh_random_normal(random);
}

static void copy_integers(const int64_t *values, igh_tensor *tensor) {
  for (int64_t i = 0; i < tensor->count; i++) {
    if (tensor->view.dtype == IG_I64) ((int64_t *)tensor->host)[i] = values[i];
    if (tensor->view.dtype == IG_I32) ((int32_t *)tensor->host)[i] = (int32_t)values[i];
  }
}

void igh_attention_fill(const igh_attention *run, igh_operand operand, igh_tensor *tensor) {
  const igh_attention_case *c = &run->c;
  if (!tensor->count) return;
  if (operand < IGH_FIRST_DATA) {
    copy_integers(igh_operand_integers(c, operand), tensor);
    return;
  }
  if (operand == IGH_V && c->v_equals_k) operand = IGH_K;
  const igh_operand_case *chosen = &c->operands[operand];
  /* Under a zero stride, a row outside one sequence can be inside another. */
  bool pads = operand < IGH_FIRST_OUTPUT && !chosen->layout.broadcast;
  double padding = c->has_padding_value ? c->padding_value : NAN;
  double least = -igh_largest(tensor->view.dtype);
  double mask_value = chosen->mask_value != 0 ? fmax(chosen->mask_value, least) : -INFINITY;
  bool has_ones = c->has_ones && (operand == IGH_V || operand == IGH_D_O);
  igh_random root = igh_random_fork((igh_random){c->data_seed}, operand);
  int named_axes = tensor->view.ndim == 4 ? 3 : tensor->view.ndim;
  int64_t width = tensor->view.ndim == 4 ? tensor->view.shape[3] : 1;
#pragma omp parallel for if (tensor->count >= PARALLEL_FROM)
  for (int64_t first = 0; first < tensor->count; first += width) {
    int64_t position[4];
    igh_tensor_position(&tensor->view, first, position);
    bool padded = !make_absolute(run, operand, position) && pads;
    igh_random random = root;
    for (int axis = 0; axis < named_axes; axis++) {
      random = igh_random_fork(random, (uint64_t)position[axis]);
    }
    bool hidden = chosen->hidden_rows > 0 && igh_random_uniform(&random) < chosen->hidden_rows;
    for (int64_t i = 0; i < width; i++) {
      double value = hidden ? -INFINITY : draw(operand, chosen, &random);
      if (value == -INFINITY) value = mask_value;
      if (i == 0 && has_ones) value = 1;
      igh_tensor_set(tensor, first + i, padded ? padding : value);
    }
  }
}
