#include "fuzz/targets/attention_top_k.h"

enum { TILE_SLOTS = 64, PART_HEADS = 64, BLOCK_QUERIES = 1056, SLAB = 64 };
enum { MOST_DIM = 576, MOST_DIM_V = 512, MOST_EXTRA_QUERIES = 3 };

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t tiles(int64_t count, int64_t size) { return (count + size - 1) / size; }

static int64_t widest_dim(const igh_attention_case *c) {
  return c->dim > c->dim_v ? c->dim : c->dim_v;
}

/* The shape that has kernels of its own on Hopper. */
static void draw_fitted_head(igf_input *input, igh_attention_case *c) {
  c->dtype = igf_one_in(input, 3) ? IG_F16 : IG_BF16;
  c->dim = igf_one_in(input, 2) ? MOST_DIM : MOST_DIM_V;
  c->dim_v = MOST_DIM_V;
  c->v_equals_k = true;
}

/* The shares of dK and dV may have another type from dim 128 on. */
static void draw_any_head(igf_input *input, igf_attention *call) {
  static const ig_dtype dtypes[] = {IG_BF16, IG_BF16, IG_F16, IG_F32};
  static const int64_t widest[] = {16, 16, 64, 64, 136, 136, 200, MOST_DIM};
  igh_attention_case *c = &call->c;
  c->dtype = IGF_PICK(input, dtypes);
  const int64_t most = IGF_PICK(input, widest);
  c->dim = igf_extent(input, 1, most);
  c->dim_v = igf_one_in(input, 2) ? igf_extent(input, 1, most) : c->dim;
  c->dim_v = least(c->dim_v, MOST_DIM_V);
  c->v_equals_k = c->dim_v <= c->dim && igf_one_in(input, 2);
  if (igf_one_in(input, 4)) call->backend = IG_CUDA_PORTABLE;
  if (igf_one_in(input, 16)) call->arch = 80;
}

/* The budget counts the tiles of slots of each query and part of a group. */
static void draw_usual_sizes(igf_input *input, igh_attention_case *c) {
  const int64_t slabs = tiles(widest_dim(c), SLAB);
  int64_t budget = slabs > 4 ? igf_between(input, 2, 8) : igf_between(input, 4, 48 / slabs);
  c->top_k.slots = igf_extent(input, 1, TILE_SLOTS * least(budget, 5) + 1);
  budget = tiles(budget, tiles(c->top_k.slots, TILE_SLOTS));
  const int64_t group = igf_extent(input, 1, igf_one_in(input, 3) ? 2 * PART_HEADS + 2 : 20);
  budget = tiles(budget, tiles(group, PART_HEADS));
  c->sequences = igf_one_in(input, 2) ? igf_between(input, 1, least(budget, 3)) : 1;
  budget /= c->sequences;
  c->heads_k = igf_one_in(input, 3) ? igf_between(input, 1, least(budget, 2)) : 1;
  c->heads_q = c->heads_k * group;
  c->seq_q = igf_between(input, 1, budget / c->heads_k + 1);
  c->seq_k = igf_extent(input, 1, slabs > 4 ? 70 : 300);
}

static bool is_small(const igh_attention_case *c) {
  return widest_dim(c) <= 16 && c->heads_q <= 4 && c->top_k.slots <= TILE_SLOTS;
}

static void draw_sizes(igf_input *input, igh_attention_case *c) {
  draw_usual_sizes(input, c);
  if (igf_one_in(input, widest_dim(c) > 2 * (int64_t)SLAB ? 48 : 12)) {
    /* The slots fill more than one segment. */
    c->sequences = c->heads_k = c->seq_q = 1;
    c->heads_q = igf_between(input, 1, 3);
    c->top_k.slots = IGF_SEGMENT + igf_extent(input, 1, 2 * (int64_t)TILE_SLOTS);
  } else if (widest_dim(c) <= 16 && igf_one_in(input, 24)) {
    /* The backward sums the shares of more than one block of queries. */
    c->sequences = c->heads_k = c->heads_q = 1;
    c->seq_q = BLOCK_QUERIES + igf_extent(input, 1, SLAB);
    c->top_k.slots = igf_between(input, 1, 4);
  }
  int64_t *emptiable[] = {&c->top_k.slots, &c->top_k.slots, &c->seq_q,
                          &c->seq_k,       &c->sequences,   &c->heads_q};
  if (igf_one_in(input, 20)) *IGF_PICK(input, emptiable) = 0;
  if (!c->heads_q && igf_one_in(input, 2)) c->heads_k = 0;
}

static void draw_ids(igf_input *input, igh_top_k *top_k) {
  static const igh_ids kinds[] = {IGH_DISTINCT_IDS, IGH_DISTINCT_IDS, IGH_ANY_IDS, IGH_ANY_IDS,
                                  IGH_ANY_IDS,      IGH_LATEST_IDS,   IGH_ONE_ID};
  static const double shares[] = {0.1, 0.01, 0.5, 0.98};
  top_k->ids = IGF_PICK(input, kinds);
  top_k->follows_mask = igf_one_in(input, 2);
  top_k->has_tails = igf_one_in(input, 4);
  top_k->has_hot_key = igf_one_in(input, 4);
  if (igf_one_in(input, 3)) top_k->empty = IGF_PICK(input, shares);
  if (igf_one_in(input, 5)) top_k->bad = IGF_PICK(input, shares);
  if (igf_one_in(input, 5)) top_k->empty_rows = 0.4;
}

void igf_draw_top_k(igf_input *input, igf_attention *call) {
  igh_attention_case *c = &call->c;
  call->backend = IG_CUDA;
  call->arch = 0;
  c->forward_only = false;
  if (igf_one_in(input, 3)) {
    draw_fitted_head(input, c);
  } else {
    draw_any_head(input, call);
  }
  draw_sizes(input, c);
  draw_ids(input, &c->top_k);
}

void igf_keep_top_k(igf_input *input, igh_attention_case *c) {
  static const igh_operand excluded[] = {IGH_BIAS, IGH_D_BIAS, IGH_ALIBI, IGH_BLOCK_MASK,
                                         IGH_KEY_RANGES};
  igh_operand_case *operands = c->operands;
  for (size_t i = 0; i < sizeof excluded / sizeof *excluded; i++) {
    operands[excluded[i]] = (igh_operand_case){0};
  }
  c->pattern = (igh_pattern){0};
  c->options.block_q = c->options.block_k = c->options.kv_splits = 0;
  c->options.dropout = 0;
  if (igf_one_in(input, 4) && !operands[IGH_SINK].present)
    operands[IGH_SINK].present = operands[IGH_D_SINK].present = true;
  if (igf_one_in(input, 12)) c->options.softcap = 5;
  operands[IGH_MAX_LOGIT].present |= igf_one_in(input, 6);
  operands[IGH_D_LSE].present |= igf_one_in(input, 8);
  operands[IGH_KEY_WEIGHTS].present = igf_one_in(input, 2);
  operands[IGH_DK].wide = igf_one_in(input, 3);
  c->sums_dv = c->v_equals_k && !c->forward_only && !igf_one_in(input, 3);
}

int64_t igf_most_extra_queries(const igh_attention_case *c, int64_t dense) {
  return c->top_k.ids ? least(dense, MOST_EXTRA_QUERIES) : dense;
}

void igf_lengthen_top_k(igf_input *input, igh_attention_case *c) {
  if (!is_small(c) || c->options.q_start >= INT32_MAX / 2 || !igf_one_in(input, 4)) return;
  if (c->options.max_seqlen_q <= BLOCK_QUERIES) c->options.max_seqlen_q = BLOCK_QUERIES + 1;
  if (c->seq_q <= BLOCK_QUERIES) c->seq_q = BLOCK_QUERIES + 1;
}
