#include "core/plan/key_splits.h"

#include "core/plan/sequences.h"

enum {
  /* Those of an H100. The device's own count would make the workspace follow max_sms. */
  SMS = 132,
  LEAST_SEGMENT_BITS = 7, /* every forward's step divides such a segment */
  STEP_KEYS = 1 << LEAST_SEGMENT_BITS,
  /* The parts take at most this many bytes, or this share of the keys that they stand for. */
  PARTS_BYTES = 64 << 20,
  KEYS_FOR_A_PART = 16,
  NEEDED_PARTS_FOR_A_KEY = 2, /* where multiprocessors would otherwise idle */
  /* So a block's threads cannot make their count wrap round, and a sequence's items have a class.
   */
  MOST_PARTS = 1 << 21,
  /* Inline, every block checks all the sequences, and blocks take their items in turn. */
  MOST_INLINE_SEQUENCES = 64,
  MOST_INLINE_QUERIES = 1024,
  MOST_INLINE_PAGES = 1 << 14,
  MOST_INLINE_ITEMS = 4 * SMS
};

static int64_t most_queries(const ig_attention_problem *problem) {
  return ig_clamp(problem->max_q, 0, problem->args.q.shape[IG_AXIS_ROW]);
}

int ig_packable_heads(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  if (problem->heads_q == 0 || args->dropout != 0 || ig_present(&args->bias) ||
      ig_present(&args->alibi) || args->block_mask.shape[1] > 1 || args->key_ranges.shape[1] > 1) {
    return 1;
  }
  const int64_t group = problem->heads_q / problem->heads_k;
  return group * most_queries(problem) <= IG_MAX_SEQLEN ? (int)group : 1;
}

int ig_heads_to_pack(const ig_attention_problem *problem) {
  enum { MOST_QUERIES = 256, FEW_QUERIES = 32 };
  const int64_t queries = most_queries(problem);
  /* With lengths, short sequences may lie beside long ones. */
  const bool pays = ig_continues_cache(problem) ? queries <= MOST_QUERIES || ig_has_lengths(problem)
                                                : queries <= FEW_QUERIES;
  const bool is_one_long = problem->sequences == 1 && queries > MOST_QUERIES;
  return pays && !is_one_long ? ig_packable_heads(problem) : 1;
}

bool ig_may_stream_keys(const ig_attention_problem *problem, int packed_heads) {
  /* Beside a cache many times the size of L2 there is nothing to spare, and the hint costs 2%. */
  const double most_bytes = 320e6;
  const double bytes = 2.0 * (double)problem->sequences * (double)problem->max_k *
                       (double)problem->heads_k * (double)(problem->dim + problem->dim_v);
  return ig_continues_cache(problem) && packed_heads * problem->heads_k == problem->heads_q &&
         bytes <= most_bytes;
}

/* The most keys that a sequence's queries see, apart from sink tokens. */
static int64_t most_in_band(const ig_geometry *geometry) {
  return ig_clamp((int64_t)geometry->high - geometry->low + geometry->max_q, 0, geometry->max_k);
}

static int64_t most_segments(const ig_geometry *geometry, int bits) {
  const int64_t keys = (int64_t)1 << bits;
  return ig_clamp(
      ig_tiles_for(most_in_band(geometry), keys) + 1 + ig_tiles_for(geometry->sink_keys, keys), 0,
      ig_tiles_for(geometry->max_k, keys));
}

/* Asking for more splits than there are segments gives shorter segments, and other bits. */
static int segment_bits(const ig_attention_plan *plan) {
  const int64_t asked = plan->problem.args.kv_splits;
  int bits = IG_SEGMENT_BITS;
  while (asked > 1 && bits > LEAST_SEGMENT_BITS &&
         ig_tiles_for(most_in_band(&plan->geometry), (int64_t)1 << bits) < asked) {
    bits--;
  }
  return bits;
}

/* Compares the steps that the slowest multiprocessor takes. A split costs it some more, and so do
 * the parts of a tile that is full of rows. */
static bool splitting_pays(const ig_geometry *geometry, int64_t items, int64_t segments) {
  enum { SEGMENT_STEPS = (1 << IG_SEGMENT_BITS) / STEP_KEYS, ITEM_STEPS = 2, MERGE_STEPS = 4 };
  const int64_t steps = ig_tiles_for(most_in_band(geometry), STEP_KEYS);
  const int64_t part_steps = geometry->max_q > STEP_KEYS ? 4 : 0;
  return ig_tiles_for(items * segments, SMS) * (SEGMENT_STEPS + ITEM_STEPS + part_steps) +
             MERGE_STEPS <
         ig_tiles_for(items, SMS) * (steps + ITEM_STEPS);
}

static bool fits_inline(const ig_attention_plan *plan, int64_t items) {
  const ig_attention_problem *problem = &plan->problem;
  const int64_t *q = problem->args.q.shape;
  const int64_t pages =
      problem->paged ? ig_tiles_for(plan->geometry.max_k, problem->args.k.shape[IG_AXIS_ROW]) : 0;
  /* The pre-pass of key ranges needs the lengths checked. */
  if (ig_present(&problem->args.key_ranges)) return false;
  return ig_has_lengths(problem) && ig_continues_cache(problem) && items > 0 &&
         items <= MOST_INLINE_ITEMS && problem->sequences <= MOST_INLINE_SEQUENCES &&
         q[IG_AXIS_BATCH] * q[IG_AXIS_ROW] <= MOST_INLINE_QUERIES &&
         problem->sequences * pages <= MOST_INLINE_PAGES;
}

static int64_t product(int64_t a, int64_t b) {
  int64_t result = 0;
  return __builtin_mul_overflow(a, b, &result) ? INT64_MAX : result;
}

/* `items` are those of the call without splits. */
static int64_t parts_allowed(const ig_attention_problem *problem, const ig_work_rule *rule,
                             int64_t items) {
  const int64_t *k = problem->args.k.shape;
  const int64_t key_rows = product(product(k[IG_AXIS_BATCH], k[IG_AXIS_ROW]), problem->heads_k);
  const int64_t least = PARTS_BYTES / ((problem->dim_v + 4) * (int64_t)sizeof(float));
  const bool is_needed = items < SMS || problem->args.kv_splits > 1;
  const int64_t rows =
      is_needed ? product(key_rows, NEEDED_PARTS_FOR_A_KEY) : key_rows / KEYS_FOR_A_PART;
  return ig_clamp(ig_clamp(rows, least, INT32_MAX / 4) / problem->heads_q, 0,
                  MOST_PARTS / ig_tiles_of(rule, 1));
}

static void take_parts(ig_attention_plan *plan, int64_t segments, int64_t queries, int64_t parts) {
  ig_key_splits *splits = &plan->splits;
  const int64_t rows = parts * plan->problem.heads_q;
  splits->most = (int32_t)segments;
  splits->most_queries = (int32_t)queries;
  splits->most_parts = (int32_t)parts;
  splits->width = (int32_t)ig_tiles_for(plan->problem.dim_v, 4) * 4;
  splits->values = ig_plan_take(plan, rows, splits->width * sizeof *splits->values);
  splits->sums = ig_plan_take(plan, rows, sizeof *splits->sums);
}

/* Only the device knows which sequences are short. One is split if its own items would leave half
 * of the GPU idle, or it has one tile. */
static void take_shared_parts(ig_attention_plan *plan, const ig_work_rule *rule, int64_t segments,
                              int64_t allowed) {
  const ig_geometry *geometry = &plan->geometry;
  const int64_t tiles = ig_clamp(SMS / 2 / rule->sequence_head_sets, 1, SMS);
  const int64_t short_queries =
      ig_clamp(tiles * rule->tile_rows / ig_clamp(rule->pack, 1, INT32_MAX), 1, geometry->max_q);
  const int64_t queries = plan->problem.args.kv_splits > 1 ? geometry->max_q : short_queries;
  const int64_t rows = ig_clamp(geometry->sequences * queries, 0,
                                geometry->packed ? geometry->rows[IG_QUERIES] : INT64_MAX);
  const int64_t parts = ig_clamp(product(rows, segments), 0, allowed);
  ig_key_splits *splits = &plan->splits;
  take_parts(plan, segments, queries, parts);
  splits->first_parts = ig_plan_take(plan, geometry->sequences, sizeof *splits->first_parts);
  splits->rows = ig_plan_take(plan, ig_clamp(rows, 0, parts / 2), sizeof *splits->rows);
  splits->row_count = ig_plan_take(plan, 1, sizeof *splits->row_count);
}

void ig_plan_key_splits(ig_attention_plan *plan, const ig_work_rule *rule) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_geometry *geometry = &plan->geometry;
  const int asked = problem->args.kv_splits;
  plan->splits = (ig_key_splits){.segment_bits = segment_bits(plan), .most = 1};
  const int64_t items = product((int64_t)geometry->sequences * rule->sequence_head_sets,
                                ig_tiles_of(rule, geometry->max_q));
  if (items == 0) return;
  int64_t segments = most_segments(geometry, plan->splits.segment_bits);
  const bool is_ragged_training = ig_has_lengths(problem) && !ig_continues_cache(problem);
  if (segments == 0 || asked == 1 || (asked == 0 && is_ragged_training)) segments = 1;
  const int64_t parts = product((int64_t)geometry->sequences * geometry->max_q, segments);
  const int64_t allowed = parts_allowed(problem, rule, items);
  plan->checks_inline = fits_inline(plan, product(items, segments)) && parts <= allowed;
  if (segments == 1) return;
  if (ig_has_lengths(problem) && !plan->checks_inline) {
    take_shared_parts(plan, rule, segments, allowed);
  } else if (parts <= allowed &&
             (asked > 1 || ig_has_lengths(problem) || splitting_pays(geometry, items, segments))) {
    take_parts(plan, segments, geometry->max_q, parts);
  }
}
