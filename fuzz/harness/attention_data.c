/* The values in a case's tensors. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/harness/attention_ids.h"
#include "fuzz/harness/attention_pattern.h"
#include "support/element.h"

enum { PARALLEL_FROM = 1 << 16, AT_ONCE = 256 };

/* The data operands' random streams count from here, so a new integer operand moves no value. */
enum { FIRST_STREAM = 5 };

/* Turns a position in a tensor into one that no other sequence or head shifts. False if it lies
 * outside every sequence. */
static bool make_absolute(const igh_attention *run, igh_operand operand, const igh_axis kinds[4],
                          int64_t position[4]) {
  const igh_attention_case *c = &run->c;
  for (int axis = 0; axis < 4; axis++) {
    igh_axis kind = kinds[axis];
    if (c->operands[operand].unit_axes >> axis & 1) continue;
    if (kind == IGH_AXIS_SEQUENCE) position[axis] += c->first_sequence;
    if (kind == IGH_AXIS_HEAD_K) position[axis] += c->first_head_k;
    if (kind == IGH_AXIS_HEAD_Q && c->heads_k) {
      position[axis] += c->first_head_k * (c->heads_q / c->heads_k);
    }
    if (kind == IGH_AXIS_ROW_Q) {
      int64_t row = position[0] * c->seq_q + position[axis];
      int64_t sequence = run->queries.owners[row];
      if (sequence < 0) return false;
      position[0] = c->first_sequence + sequence;
      position[axis] = row - run->queries.spans[sequence].first;
    }
    if (kind == IGH_AXIS_ROW_K) {
      int64_t rows = c->pages.rows ? c->pages.rows : c->seq_k;
      igh_key_user user = igh_first_user(run, position[0] * rows + position[axis]);
      if (user.sequence < 0) return false;
      position[0] = c->first_sequence + user.sequence;
      position[axis] = user.j;
    }
  }
  return true;
}

/* What a row is drawn from. */
typedef struct {
  igh_operand operand;
  double mean, spread;
  double hidden, mask_value; /* the share of elements that are hidden, and what those hold */
} distribution;

static void draw(const distribution *from, igh_random *random, int64_t count, double *values) {
  if (from->hidden <= 0 && from->operand != IGH_BLOCK_MASK) {
    igh_random_normals(random, from->mean, from->spread, count, values);
    if (isfinite(from->mean)) return;
    for (int64_t i = 0; i < count; i++) {
      if (values[i] == -INFINITY) values[i] = from->mask_value;
    }
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    const bool hidden = from->hidden > 0 && igh_random_uniform(random) < from->hidden;
    if (from->operand == IGH_BLOCK_MASK) {
      values[i] = hidden ? 0 : (double)igh_random_between(random, 1, 255);
    } else {
      values[i] = hidden ? -INFINITY : from->mean + from->spread * igh_random_normal(random);
      if (values[i] == -INFINITY) values[i] = from->mask_value;
    }
  }
}

/* The last column of Q, or of K's row j. Their product, once scaled, is the logit's trend. */
static double trend_factor(const igh_attention_case *c, igh_operand operand, int64_t j) {
  const double in_q = 4;
  if (operand == IGH_Q) return in_q;
  double logit = (j == 0 ? c->first_key_lead : 0) + c->rise_per_key * (double)j;
  return logit * sqrt((double)c->dim) / in_q;
}

static bool is_blank(const igh_attention_case *c, igh_operand operand, int64_t sequence) {
  return (operand == IGH_K || operand == IGH_V) && sequence < 32 && (c->blank_keys >> sequence & 1);
}

static void copy_integers(const int64_t *values, igh_tensor *tensor) {
  for (int64_t i = 0; i < tensor->count; i++) {
    if (tensor->view.dtype == IG_I64) ((int64_t *)tensor->host)[i] = values[i];
    if (tensor->view.dtype == IG_I32) ((int32_t *)tensor->host)[i] = (int32_t)values[i];
  }
}

static void fill_values(const igh_attention *run, igh_operand operand, igh_tensor *tensor) {
  const igh_attention_case *c = &run->c;
  if (operand == IGH_V && c->v_equals_k) operand = IGH_K;
  const igh_operand_case *chosen = &c->operands[operand];
  /* Under a zero stride, a row outside one sequence can be inside another. */
  bool pads = operand < IGH_FIRST_OUTPUT && !chosen->layout.broadcast;
  double padding = c->has_padding_value ? c->padding_value : NAN;
  double least = -igh_largest(tensor->view.dtype);
  double mask_value = chosen->mask_value != 0 ? fmax(chosen->mask_value, least) : -INFINITY;
  distribution from = {operand, chosen->mean, chosen->spread, chosen->hidden, mask_value};
  if (from.mean == 0 && from.spread == 0) from.spread = operand == IGH_ALIBI ? 0.125 : 1;
  bool has_ones = c->has_ones && (operand == IGH_V || operand == IGH_D_O);
  bool has_trend = (c->first_key_lead != 0 || c->rise_per_key != 0) && operand <= IGH_K;
  igh_random root =
      igh_random_fork((igh_random){c->data_seed}, FIRST_STREAM + operand - IGH_FIRST_DATA);
  int named_axes = tensor->view.ndim == 4 ? 3 : tensor->view.ndim;
  int64_t width = tensor->view.ndim == 4 ? tensor->view.shape[3] : 1;
  int64_t size = (int64_t)igh_dtype_bytes(tensor->view.dtype);
  igh_axis kinds[4];
  for (int axis = 0; axis < 4; axis++) kinds[axis] = igh_operand_axis(operand, axis);
#pragma omp parallel for if (tensor->count >= PARALLEL_FROM)
  for (int64_t first = 0; first < tensor->count; first += width) {
    int64_t position[4];
    igh_tensor_position(&tensor->view, first, position);
    bool inside = make_absolute(run, operand, kinds, position);
    bool padded = !inside && pads;
    if (inside && is_blank(c, operand, position[0] - c->first_sequence)) {
      memset((char *)tensor->host + first * size, 0, (size_t)(width * size));
      continue;
    }
    igh_random random = root;
    for (int axis = 0; axis < named_axes; axis++) {
      random = igh_random_fork(random, (uint64_t)position[axis]);
    }
    bool hidden = chosen->hidden_rows > 0 && igh_random_uniform(&random) < chosen->hidden_rows;
    for (int64_t done = 0; done < width; done += AT_ONCE) {
      double values[AT_ONCE];
      const int64_t count = width - done < AT_ONCE ? width - done : AT_ONCE;
      if (padded || hidden) {
        for (int64_t i = 0; i < count; i++) values[i] = padded ? padding : mask_value;
      } else {
        draw(&from, &random, count, values);
      }
      if (!padded && has_ones && done == 0) values[0] = 1;
      if (!padded && has_trend && done + count == c->dim) {
        values[count - 1] = trend_factor(c, operand, position[1]);
      }
      igh_store_many(tensor->view.dtype, tensor->host, first + done, count, values);
    }
  }
}

void igh_attention_fill(const igh_attention *run, igh_operand operand, igh_tensor *tensor) {
  if (!tensor->count) return;
  if (operand == IGH_PAGE_TABLE) {
    int64_t *table = igh_attention_page_table(run);
    copy_integers(table, tensor);
    free(table);
  } else if (operand < IGH_FIRST_DATA) {
    copy_integers(igh_operand_integers(&run->c, operand), tensor);
  } else if (operand == IGH_KEY_RANGES) {
    igh_fill_key_ranges(run, tensor);
  } else if (operand == IGH_KEY_IDS) {
    igh_fill_key_ids(run, tensor);
  } else if (operand == IGH_BLOCK_MASK && run->c.pattern.in_blocks) {
    igh_fill_patterned_blocks(run, tensor);
  } else {
    fill_values(run, operand, tensor);
  }
}
