#include "fuzz/targets/attention_aims.h"

#include "fuzz/targets/attention_sequences.h"
#include "support/memory.h"

enum { TILE = 128, SLAB = 64, ITEM_STEPS = 32, RARITY = 32 };

static int64_t widest_dim(const igh_attention_case *c) {
  return c->dim > c->dim_v ? c->dim : c->dim_v;
}

static int64_t step_rows(const igh_attention_case *c) { return widest_dim(c) > SLAB ? SLAB : TILE; }

static igf_aim pick_sharing(igf_input *input, int64_t dim) {
  static const igf_aim narrow[] = {IGF_DEFERRED_STATISTICS, IGF_DEFERRED_STATISTICS,
                                   IGF_HEADS_IN_PAIRS, IGF_STRETCHES, IGF_STRETCHES_IN_TURN};
  static const igf_aim fitted[] = {IGF_WIDE_GROUP_PARTS, IGF_WIDE_GROUP_PARTS, IGF_STRETCHES,
                                   IGF_STRETCHES_IN_TURN};
  if (dim <= TILE) return IGF_PICK(input, narrow);
  return dim <= 2 * (int64_t)TILE ? IGF_PICK(input, fitted) : IGF_WIDE_GROUP_PARTS;
}

/* Statistics are deferred only if each multiprocessor has many heads. A GPU has so many more of
 * them that only some of its inputs get enough, and those are as narrow as their kernels allow. */
static void draw_many_heads(igf_input *input, igh_attention_case *c) {
  const bool fills_a_gpu = igf_one_in(input, 4) && igh_gpu_facts().arch != 0;
  if (fills_a_gpu) {
    c->dim = widest_dim(c) > SLAB ? SLAB + 8 : 8;
    c->dim_v = 8;
  }
  c->sequences = 3;
  c->heads_q = c->heads_k = fills_a_gpu ? 264 : 8;
  c->seq_q = step_rows(c) + igf_extent(input, 1, SLAB);
}

static void draw_stretches(igf_input *input, igf_attention *call, bool in_turn) {
  igh_attention_case *c = &call->c;
  const bool of_keys = widest_dim(c) > TILE && igf_one_in(input, 2);
  const int64_t few = c->seq_k;
  *(of_keys ? &c->seq_k : &c->seq_q) = 2 * (int64_t)IGF_SEGMENT + igf_extent(input, 0, TILE);
  *(of_keys ? &c->seq_q : &c->seq_k) = in_turn ? 4 * TILE + 1 : few;
  if (!in_turn) return;
  /* Only the lengths show that one side is short. */
  int64_t *lengths = call->lengths[of_keys ? IGH_SEQLENS_Q : IGH_SEQLENS_K];
  lengths[0] = few;
  *(of_keys ? &c->seqlens_q : &c->seqlens_k) = lengths;
}

static igf_aim pick_aim(igf_input *input, const igf_attention *call) {
  const int64_t dim = widest_dim(&call->c);
  const bool is_hoppers = call->backend == IG_CUDA && call->arch == 0;
  const uint64_t lot = call->cut_seed % RARITY;
  if (call->c.dtype == IG_F32 || dim > 4 * (int64_t)TILE) return IGF_NO_AIM;
  if (lot == RARITY - 1 && is_hoppers) return pick_sharing(input, dim);
  if (lot != RARITY - 2) return IGF_NO_AIM;
  if (dim > TILE) return is_hoppers ? IGF_O_THROUGH_QUERIES : IGF_NO_AIM;
  return is_hoppers && dim <= SLAB && igf_one_in(input, 2) ? IGF_FEW_KEYS : IGF_SHARED_BIAS;
}

igf_aim igf_draw_aim(igf_input *input, igf_attention *call) {
  igh_attention_case *c = &call->c;
  const int64_t dim = widest_dim(c);
  const igf_aim aim = pick_aim(input, call);
  if (aim == IGF_NO_AIM) return aim;
  c->sequences = c->heads_k = c->heads_q = 1;
  c->seq_k = igf_extent(input, 1, 8);
  c->v_equals_k = false;
  if (aim == IGF_DEFERRED_STATISTICS) {
    draw_many_heads(input, c);
  } else if (aim == IGF_HEADS_IN_PAIRS) {
    c->heads_q = igf_between(input, 2, 3);
    c->seq_q = ITEM_STEPS / 2 * step_rows(c) + igf_extent(input, 1, TILE);
    c->seq_k += TILE; /* the first key tile meets too many queries for a pair */
  } else if (aim == IGF_WIDE_GROUP_PARTS) {
    c->heads_q = ITEM_STEPS + igf_between(input, 1, 3);
    c->seq_q = igf_between(input, 1, 3);
    c->seq_k += dim <= 2 * (int64_t)TILE ? SLAB : 0; /* or the short backward would serve it */
  } else if (aim == IGF_SHARED_BIAS) {
    c->sequences = igf_between(input, 2, IGF_MOST_SEQUENCES);
    c->heads_q = c->heads_k = igf_between(input, 1, 2);
    c->seq_q = igf_extent(input, 1, SLAB);
    c->seq_k = igf_extent(input, 1, SLAB + 8);
  } else if (aim == IGF_FEW_KEYS) {
    c->seq_q = igf_extent(input, 1, 40);
    c->seq_k = SLAB + igf_extent(input, 1, 3 * (int64_t)SLAB);
  } else if (aim == IGF_O_THROUGH_QUERIES) {
    c->dim = c->dim_v = 2 * (int64_t)TILE;
    c->heads_q = c->heads_k = 9;
    c->seq_q = igf_extent(input, 1, TILE + 8);
    c->seq_k = 3 * (int64_t)SLAB + igf_extent(input, 1, SLAB);
  } else {
    draw_stretches(input, call, aim == IGF_STRETCHES_IN_TURN);
  }
  if (aim != IGF_DEFERRED_STATISTICS && aim != IGF_STRETCHES_IN_TURN && aim != IGF_FEW_KEYS)
    igf_draw_sequences(input, call);
  return aim;
}

static void set_mask(ig_attention *options, ig_mask mask) {
  options->mask = mask;
  options->window_left = options->window_right = options->sink_tokens = 0;
}

void igf_keep_aim(igf_attention *call, igf_aim aim) {
  if (aim == IGF_NO_AIM) return;
  igh_attention_case *c = &call->c;
  igh_operand_case *operands = c->operands;
  c->forward_only = aim == IGF_O_THROUGH_QUERIES;
  c->no_lse = false;
  if (aim == IGF_WIDE_GROUP_PARTS) return;
  c->options.block_q = c->options.block_k = 0;
  c->pattern = (igh_pattern){0};
  operands[IGH_BLOCK_MASK] = operands[IGH_KEY_RANGES] = (igh_operand_case){0};
  if (aim == IGF_DEFERRED_STATISTICS) {
    operands[IGH_D_LSE] = operands[IGH_D_SINK] = (igh_operand_case){0};
  } else if (aim == IGF_O_THROUGH_QUERIES) {
    c->options.kv_splits = 1;
    set_mask(&c->options, IG_MASK_NONE);
  } else if (aim == IGF_SHARED_BIAS) {
    operands[IGH_BIAS].present = operands[IGH_D_BIAS].present = true;
    operands[IGH_BIAS].unit_axes = 1;
    operands[IGH_DQ].wide = operands[IGH_DK].wide = operands[IGH_DV].wide = c->accumulate = false;
  } else {
    set_mask(&c->options, aim == IGF_HEADS_IN_PAIRS ? IG_MASK_CAUSAL : IG_MASK_NONE);
  }
}
