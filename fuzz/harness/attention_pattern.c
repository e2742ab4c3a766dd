#include "fuzz/harness/attention_pattern.h"

enum { EDGE = 64, MOST_BOUNDS = 4 };

static int64_t bounds_of(const igh_attention_case *c) { return igh_axis_extent(c, IGH_AXIS_BOUND); }

/* No other sequence or head shifts it. */
static igh_random stream_of(const igh_attention_case *c, igh_operand operand, int64_t sequence,
                            int64_t head) {
  const unsigned unit_axes = c->operands[operand].unit_axes;
  const bool is_second = operand == IGH_BLOCK_MASK && c->operands[IGH_KEY_RANGES].present;
  const int64_t first_head = c->heads_k ? c->first_head_k * (c->heads_q / c->heads_k) : 0;
  igh_random random = igh_random_fork((igh_random){c->data_seed}, is_second);
  random = igh_random_fork(random, unit_axes & 1 ? 0 : (uint64_t)(c->first_sequence + sequence));
  return igh_random_fork(random, unit_axes & 2 ? 0 : (uint64_t)(first_head + head));
}

static int32_t draw_bound(igh_random *random, int64_t queries) {
  const int64_t bound = igh_random_between(random, -2, queries + 2);
  if (igh_random_uniform(random) < 0.5) return (int32_t)bound;
  return (int32_t)((bound + EDGE / 2) / EDGE * EDGE + igh_random_between(random, -2, 2) / 2);
}

static void draw_range(const igh_pattern *pattern, igh_random random, int64_t place_in_run,
                       int32_t range[2]) {
  const int32_t one = draw_bound(&random, pattern->queries);
  const int32_t other = draw_bound(&random, pattern->queries);
  const bool is_reversed = igh_random_uniform(&random) < pattern->hidden;
  range[is_reversed] = one < other ? one : other;
  range[!is_reversed] = one < other ? other : one;
  const int64_t shape = igh_random_between(&random, 0, 7);
  if (shape & 1) range[is_reversed] = shape & 4 ? INT32_MIN : 0;
  if (shape & 2) range[!is_reversed] = INT32_MAX;
  if (shape == 4 || shape == 6) range[is_reversed] += is_reversed ? 0 : (int32_t)place_in_run;
}

static void draw_bounds(const igh_attention_case *c, igh_random stream, int64_t j,
                        int32_t *bounds) {
  const int64_t run = c->pattern.run > 0 ? c->pattern.run : 1;
  for (int64_t first = 0; first < bounds_of(c); first += 2) {
    const igh_random random = igh_random_fork(stream, (uint64_t)(j / run * MOST_BOUNDS + first));
    draw_range(&c->pattern, random, j % run, &bounds[first]);
  }
}

bool igh_bounds_hold(const int32_t *bounds, int64_t count, int64_t i) {
  return (i >= bounds[0] && i < bounds[1]) || (count > 2 && i >= bounds[2] && i < bounds[3]);
}

int32_t *igh_key_bounds(const igh_attention *run, int64_t sequence, int64_t head, int64_t j) {
  const igh_tensor *ranges = &run->tensors[IGH_KEY_RANGES];
  const int64_t *shape = ranges->view.shape;
  int64_t row = j;
  if (!run->c.pages.rows) {
    row += run->keys.spans[sequence].first - (run->c.cu_seqlens_k ? 0 : sequence * run->c.seq_k);
  }
  const int64_t plane = (shape[0] > 1 ? sequence : 0) * shape[1] + (shape[1] > 1 ? head : 0);
  return (int32_t *)ranges->host + (plane * shape[2] + row) * shape[3];
}

void igh_fill_key_ranges(const igh_attention *run, igh_tensor *ranges) {
  const igh_attention_case *c = &run->c;
  igh_random garbage = {c->data_seed};
  for (int64_t i = 0; i < ranges->count; i++) {
    ((int32_t *)ranges->host)[i] = (int32_t)igh_random_bits(&garbage);
  }
  for (int64_t sequence = 0; sequence < c->sequences; sequence++) {
    for (int64_t head = 0; head < ranges->view.shape[1]; head++) {
      const igh_random stream = stream_of(c, IGH_KEY_RANGES, sequence, head);
      for (int64_t j = 0; j < run->keys.spans[sequence].count; j++) {
        draw_bounds(c, stream, j, igh_key_bounds(run, sequence, head, j));
      }
    }
  }
}

/* A block follows its first query and key. */
void igh_fill_patterned_blocks(const igh_attention *run, igh_tensor *mask) {
  const igh_attention_case *c = &run->c;
  const int64_t *shape = mask->view.shape;
  for (int64_t plane = 0; plane < shape[0] * shape[1]; plane++) {
    const igh_random stream = stream_of(c, IGH_BLOCK_MASK, plane / shape[1], plane % shape[1]);
    uint8_t *blocks = (uint8_t *)mask->host + plane * shape[2] * shape[3];
    for (int64_t column = 0; column < shape[3]; column++) {
      int32_t bounds[MOST_BOUNDS] = {0};
      draw_bounds(c, stream, column * c->options.block_k, bounds);
      for (int64_t row = 0; row < shape[2]; row++) {
        const bool shows = igh_bounds_hold(bounds, bounds_of(c), row * c->options.block_q);
        blocks[row * shape[3] + column] = shows ? (uint8_t)(1U << (row + column) % 8) : 0;
      }
    }
  }
}
