#include "tests/attention/values.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

double igt_zeros(int64_t row, int64_t column) {
  (void)row, (void)column;
  return 0;
}

double igt_identity(int64_t row, int64_t column) { return row == column; }

void igt_set(igh_attention *run, igh_operand operand, igt_pattern *pattern) {
  igh_tensor *tensor = &run->tensors[operand];
  bool of_keys = igh_operand_axis(operand, 1) == IGH_AXIS_ROW_K;
  const igh_rows_in_use *use = of_keys ? &run->keys : &run->queries;
  int64_t width = tensor->view.shape[3];
  for (int64_t first = 0; first < tensor->count; first += width) {
    int64_t row = first / width / tensor->view.shape[2];
    if (use->owners[row] < 0) continue;
    row -= use->spans[use->owners[row]].first;
    for (int64_t x = 0; x < width; x++) igh_tensor_set(tensor, first + x, pattern(row, x));
  }
  igh_tensor_upload(tensor);
}

int64_t igt_owner(const igh_attention *run, igh_operand operand, int64_t index) {
  int64_t at[4];
  igh_tensor_position(&run->tensors[operand].view, index, at);
  if (operand == IGH_BIAS) {
    bool used = at[2] < run->queries.spans[at[0]].count && at[3] < run->keys.spans[at[0]].count;
    return used ? at[0] : -1;
  }
  igh_axis second = igh_operand_axis(operand, 1);
  if (second == IGH_AXIS_ROW_K) return run->keys.owners[at[0] * run->c.seq_k + at[1]];
  return run->queries.owners[at[0] * run->c.seq_q + at[second == IGH_AXIS_ROW_Q ? 1 : 2]];
}

void igt_set_owned(igh_attention *run, igh_operand operand, int64_t sequence, double value) {
  igh_tensor *tensor = &run->tensors[operand];
  for (int64_t i = 0; i < tensor->count; i++) {
    if (igt_owner(run, operand, i) == sequence) igh_tensor_set(tensor, i, value);
  }
  igh_tensor_upload(tensor);
}

void igt_expect_values(const igh_attention *run, igh_operand operand, int64_t first, int64_t count,
                       double want, double allowed) {
  cr_assert_leq(first + count, run->tensors[operand].count);
  for (int64_t i = first; i < first + count; i++) {
    double got = igh_tensor_get(&run->tensors[operand], i);
    if (got == want || fabs(got - want) <= allowed) continue;
    igh_text report = {0};
    igh_say(&report, "%s[%" PRId64 "] is %.9g, not %.9g\n", igh_operand_name(operand), i, got,
            want);
    igt_expect(false, run, "wrong value", &report);
    return;
  }
}

static void expect_zero_rows(const igh_attention *run, igh_operand operand, int64_t first,
                             int64_t count) {
  const int64_t *shape = run->tensors[operand].view.shape;
  igt_expect_values(run, operand, first * shape[2] * shape[3], count * shape[2] * shape[3], 0, 0);
}

void igt_expect_masked_rows(const igh_attention *run, int64_t first, int64_t count) {
  const igh_attention_case *c = &run->c;
  const igh_tensor *sinks = &run->tensors[IGH_SINK];
  expect_zero_rows(run, IGH_O, first, count);
  expect_zero_rows(run, IGH_DQ, first, count);
  for (int64_t row = first; row < first + count; row++) {
    for (int64_t head = 0; head < c->heads_q; head++) {
      bool has_sink = sinks->count && run->queries.owners[row] >= 0;
      double lse = has_sink ? igh_tensor_get(sinks, head) : -INFINITY;
      int64_t index = (row / c->seq_q * c->heads_q + head) * c->seq_q + row % c->seq_q;
      igt_expect_values(run, IGH_LSE, index, 1, lse, isinf(lse) ? 0 : 4 * FLT_EPSILON * fabs(lse));
    }
  }
}

void igt_expect_unseen_keys(const igh_attention *run, int64_t first, int64_t count) {
  expect_zero_rows(run, IGH_DK, first, count);
  expect_zero_rows(run, IGH_DV, first, count);
}
