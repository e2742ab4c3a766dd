#include "fuzz/targets/attention_draw.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "fuzz/targets/attention_aims.h"
#include "fuzz/targets/attention_sequences.h"
#include "fuzz/targets/attention_top_k.h"
#include "support/element.h"
#include "variant_list.h"

enum { TILE = 128, SLAB = 64, MOST_DIM = 576, MOST_DIM_V = 512 };

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t tiles(int64_t count, int64_t size) { return (count + size - 1) / size; }

typedef struct {
  const char *family;
  ig_dtype dtype;
  int64_t dim;
} variant;

static bool is_of(const variant *v, const char *family) { return strcmp(v->family, family) == 0; }

/* The sm90 kernels have the most ways to go wrong, and wide ones are the slowest to simulate. */
static int64_t weight_of(const variant *v) {
  if (is_of(v, "sm90")) return 8;
  if (is_of(v, "sm90_wide")) return 6;
  return v->dim <= TILE ? 2 : 1;
}

static const variant *draw_variant(igf_input *input) {
  static const variant variants[] = {IG_VARIANT_LIST};
  int64_t total = 0;
  for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) total += weight_of(&variants[i]);
  const variant *v = variants;
  for (int64_t left = igf_between(input, 0, total - 1); left >= weight_of(v); v++)
    left -= weight_of(v);
  return v;
}

static void draw_head(igf_input *input, igf_attention *call) {
  static const ig_dtype dtypes[] = {IG_BF16, IG_F16, IG_F32};
  static const int64_t widest[] = {128, 128, 128, MOST_DIM};
  igh_attention_case *c = &call->c;
  const variant *v = draw_variant(input);
  c->dtype = v->dtype;
  c->dim = least(v->dim, MOST_DIM_V);
  if (is_of(v, "sm90_wide")) {
    /* Each way to share out a head's slabs. */
    static const int64_t dims[][2] = {
        {256}, {192}, {192, 128}, {136}, {512}, {320}, {64, 448}, {512, 8}, {MOST_DIM, MOST_DIM_V}};
    const int64_t *pair = IGF_PICK(input, dims);
    c->dim = pair[0];
    c->dim_v = pair[1];
  }
  if (c->dim == MOST_DIM_V && igf_one_in(input, 3)) c->dim = MOST_DIM;
  if (is_of(v, "portable")) call->backend = IG_CUDA_PORTABLE;
  if (igf_one_in(input, 12)) c->dtype = IGF_PICK(input, dtypes);
  if (igf_one_in(input, 8)) c->dim = igf_extent(input, 1, IGF_PICK(input, widest));
  if (igf_one_in(input, 16)) c->dim_v = igf_extent(input, 1, IGF_PICK(input, widest));
  if ((c->dim_v ? c->dim_v : c->dim) > MOST_DIM_V) c->dim_v = MOST_DIM_V;
}

/* Dims from 72 to 96 have kernels of their own. */
static void fit_head(igh_attention_case *c) {
  if (c->dim != TILE || c->dim_v != 0 || c->data_seed % 4 != 3) return;
  c->dim = 72 + 8 * (int64_t)(c->data_seed / 4 % 4);
}

/* Takes a factor out of a budget. */
static int64_t spend(igf_input *input, int64_t *budget, int64_t most) {
  int64_t factor = igf_between(input, 1, least(*budget, most));
  *budget /= factor;
  return factor;
}

/* A few queries over many keys, with groups that fill part of a tile, or several. */
static void draw_decode_sizes(igf_input *input, igh_attention_case *c, int64_t dim) {
  c->seq_q = igf_one_in(input, 2) ? igf_between(input, 1, igf_one_in(input, 4) ? 70 : 16) : 1;
  c->seq_k = 255 + igf_extent(input, 0, dim <= TILE && igf_one_in(input, 2) ? 1100 : 300);
  c->sequences = igf_between(input, 1, 2);
  c->heads_k = igf_one_in(input, 4) ? 2 : 1;
  c->heads_q = c->heads_k * igf_between(input, 1, dim <= TILE ? 4 : 2);
  c->forward_only = !igf_one_in(input, 4) || dim > TILE;
  if (c->forward_only && igf_one_in(input, dim <= TILE ? 4 : 8)) {
    c->sequences = c->heads_k = 1;
    c->seq_q = igf_between(input, 4, 16);
    c->seq_k = least(c->seq_k, 300);
    c->heads_q = igf_between(input, 1, tiles(TILE + 1, c->seq_q));
  }
  c->v_equals_k = c->dim_v <= c->dim && igf_one_in(input, 3);
}

/* Keys in several segments, under so few queries and heads that the simulator stays cheap. Over 64
 * queries take the training kernels, and their chunks then take decode's. */
static void draw_long_sizes(igf_input *input, igh_attention_case *c, int64_t dim) {
  static const int64_t whole_segments[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3};
  const bool is_wide = dim > TILE;
  const bool trains = igf_one_in(input, is_wide ? 8 : 4);
  const int64_t segments = is_wide && !igf_one_in(input, 2) ? 1 : IGF_PICK(input, whole_segments);
  c->seq_k = IGF_SEGMENT * segments + igf_extent(input, 1, 360);
  c->seq_q = igf_one_in(input, 2) ? igf_extent(input, 1, 20) : 1;
  if (trains)
    c->seq_q = SLAB + igf_extent(input, 1, !is_wide && igf_one_in(input, 3) ? SLAB + 8 : 8);
  c->sequences = !trains && !is_wide && igf_one_in(input, 8) ? 2 : 1;
  c->heads_k = 1;
  c->heads_q = !trains && igf_one_in(input, is_wide ? 6 : 3) ? igf_between(input, 2, 3) : 1;
  c->forward_only = is_wide || !igf_one_in(input, 12);
  c->v_equals_k = c->dim_v <= c->dim && igf_one_in(input, 4);
}

static bool is_long(const igh_attention_case *c) {
  return igh_axis_extent(c, IGH_AXIS_KEY) > IGF_SEGMENT;
}

/* The order of dQ's sum shows only from its third split on, which few other sizes reach, or from
 * its fourth where the last split also rounds the sum. */
static void draw_chain_sizes(igf_input *input, igh_attention_case *c, int64_t dim) {
  c->seq_q = igf_extent(input, 17, igf_one_in(input, 3) ? SLAB : 24);
  const int64_t whole_tiles = igf_between(input, 2, dim <= SLAB ? 4 : 3);
  c->seq_k = whole_tiles * TILE + igf_extent(input, 1, TILE);
  c->sequences = c->heads_k = c->heads_q = 1;
}

/* One small GQA group, whose heads the backward could add up in several orders. */
static void draw_group_sizes(igf_input *input, igh_attention_case *c) {
  c->seq_q = igf_extent(input, 1, 24);
  c->seq_k = igf_extent(input, 1, TILE);
  c->sequences = c->heads_k = 1;
  c->heads_q = igf_between(input, 2, 4);
}

enum { CELL_KEYS = 10 * SLAB };

/* Two rows of blocks of 64, with more cells than the forward by cells has stages. */
static void draw_cell_sizes(igf_input *input, igh_attention_case *c) {
  c->seq_q = SLAB + igf_extent(input, 1, 24);
  c->seq_k = CELL_KEYS + igf_extent(input, 1, 2 * (int64_t)TILE);
  c->sequences = c->heads_k = c->heads_q = 1;
  c->forward_only = !igf_one_in(input, 4);
}

static bool has_many_cells(const igh_attention_case *c) {
  return c->seq_q > SLAB && c->seq_k > CELL_KEYS && !is_long(c);
}

bool igf_sums_a_group(const igh_attention_case *c) {
  return c->heads_q > c->heads_k && !c->forward_only;
}

static bool is_portable(const igf_attention *call) {
  return call->backend == IG_CUDA_PORTABLE || call->c.dtype == IG_F32;
}

/* A long input's cost follows its dim, and on the portable family wide ones cost the most. */
static bool may_be_long(igf_input *input, const igf_attention *call, int64_t dim) {
  if (call->c.dtype == IG_F32 && igf_one_in(input, 2)) return false;
  if (dim <= SLAB) return true;
  if (dim <= TILE) return !igf_one_in(input, 3);
  if (is_portable(call)) return igf_one_in(input, 4);
  return dim <= 2 * (int64_t)TILE || igf_one_in(input, 2);
}

static bool has_chain(const igh_attention_case *c) {
  return c->seq_k > 2 * (int64_t)TILE && !c->forward_only;
}

/* Makes a bottom-right mask end the first query's keys at a tile's edge, or next to it. */
static void aim_diagonal(igf_input *input, igh_attention_case *c) {
  const int64_t seen = c->seq_k - c->seq_q + 1;
  const int64_t edge = seen > SLAB ? (seen + SLAB) / TILE * TILE : seen / SLAB * SLAB;
  const int64_t keys = edge + igf_between(input, -1, 1) + c->seq_q - 1;
  if (keys >= 1) c->seq_k = keys;
}

/* The budget counts pairs of a query tile and a key tile, for each 64 of the head's dim. */
static void draw_sizes(igf_input *input, igf_attention *call) {
  static const int64_t budgets[] = {1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 4, 4, 6, 8, 12,
                                    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2};
  igh_attention_case *c = &call->c;
  int64_t budget = IGF_PICK(input, budgets);
  int64_t dim = c->dim > c->dim_v ? c->dim : c->dim_v;
  if (dim > SLAB) budget = tiles(budget, tiles(dim, SLAB));
  c->seq_k = igf_extent(input, 1, TILE * least(budget, 6));
  budget /= tiles(c->seq_k, TILE);
  c->seq_q = igf_extent(input, 1, TILE * least(budget, 4));
  if (igf_one_in(input, 4) && tiles(c->seq_k, TILE) <= budget) c->seq_q = c->seq_k;
  budget /= tiles(c->seq_q, TILE);
  c->sequences = spend(input, &budget, IGF_MOST_SEQUENCES);
  c->heads_k = spend(input, &budget, 3);
  c->heads_q = c->heads_k * spend(input, &budget, 8);
  if (dim > TILE && (is_portable(call) ? !igf_one_in(input, 4) : igf_one_in(input, 3))) {
    /* Even one pair of tiles is over a wide head's budget. */
    c->seq_q = 1 + (c->seq_q - 1) % 20;
    c->seq_k = 1 + (c->seq_k - 1) % (SLAB + 8);
  }
  if (igf_one_in(input, 256) && (!is_portable(call) || igf_one_in(input, 4))) {
    /* A GQA group so large that the backward splits it. */
    c->sequences = c->heads_k = 1;
    c->heads_q = igf_between(input, 33, 70);
    c->seq_q = igf_between(input, 1, 3);
    c->seq_k = least(c->seq_k, TILE);
  }
  const int64_t shape = igf_between(input, 1, 8);
  if (shape == 8 && may_be_long(input, call, dim)) draw_long_sizes(input, c, dim);
  if (shape == 7) draw_decode_sizes(input, c, dim);
  if (shape == 6 && dim <= TILE) draw_chain_sizes(input, c, dim);
  if (shape == 5 && dim <= TILE) draw_group_sizes(input, c);
  if (shape == 4 && dim <= TILE && !is_portable(call) && igf_one_in(input, 2))
    draw_cell_sizes(input, c);
  if (!is_long(c) && igf_one_in(input, 3)) aim_diagonal(input, c);
  int64_t *emptiable[] = {&c->seq_q, &c->seq_k, &c->seq_k, &c->sequences, &c->heads_q};
  if (igf_one_in(input, 32)) *IGF_PICK(input, emptiable) = 0;
  if (!c->heads_q && igf_one_in(input, 2)) c->heads_k = 0;
}

static int64_t draw_reach(igf_input *input, int64_t rows) {
  static const int64_t unbounded[] = {-1, INT64_MIN, INT32_MAX - 1, INT32_MAX, INT64_MAX};
  return igf_one_in(input, 6) ? IGF_PICK(input, unbounded) : igf_extent(input, 0, rows);
}

/* Changes a reach so that `sum + reach` is within 1 of a multiple of the tile. */
static int64_t aim_at_edge(igf_input *input, int64_t reach, int64_t sum) {
  if (reach < 0 || reach >= INT32_MAX - TILE || !igf_one_in(input, 2)) return reach;
  return reach / TILE * TILE + ((igf_between(input, -1, 1) - sum) % TILE + TILE) % TILE;
}

int32_t igf_draw_block(igf_input *input) {
  static const int32_t usual[] = {64, 128, 128, 256, 520, INT32_MAX, 1, 1};
  return igf_one_in(input, 2) ? IGF_PICK(input, usual) : (int32_t)igf_extent(input, 1, 256);
}

/* Puts the diagonal and a window's edges near segment borders, for the first query or the last. */
static void aim_at_borders(igf_input *input, igh_attention_case *c) {
  ig_attention *options = &c->options;
  const int64_t queries = igh_axis_extent(c, IGH_AXIS_QUERY);
  const int64_t keys =
      c->seqlens_k && c->sequences ? least(c->seqlens_k[0] & INT32_MAX, c->seq_k) : c->seq_k;
  int64_t edges[3];
  for (int i = 0; i < 3; i++) {
    edges[i] = IGF_SEGMENT * igf_between(input, 1, keys / IGF_SEGMENT) + igf_between(input, -2, 2);
    if (igf_one_in(input, 2))
      edges[i] -= igf_extent(input, 0, least(queries + TILE, IGF_SEGMENT / 2));
  }
  int64_t diagonal = keys - queries;
  if (options->align == IG_ALIGN_TOP_LEFT) diagonal = options->q_start = edges[0];
  options->k_start = 0;
  if (options->mask != IG_MASK_WINDOW) return;
  if (!igf_one_in(input, 4) && edges[1] <= diagonal) options->window_left = diagonal - edges[1];
  if (igf_one_in(input, 2) && edges[2] >= diagonal) options->window_right = edges[2] - diagonal;
  if (options->sink_tokens && !igf_one_in(input, 4))
    options->sink_tokens = igf_extent(input, 1, TILE + 2);
}

static void draw_device_masks(igf_input *input, igh_attention_case *c) {
  static const double hidden[] = {0.5, 0.5, 0.3, 0.1, 0.9, 1};
  static const int64_t runs[] = {128, 64, 1, 7, 100, 129, 256, 2048};
  enum { BLOCKS = 1, RANGES = 2 };
  static const int kinds[] = {BLOCKS, BLOCKS, BLOCKS, BLOCKS,
                              RANGES, RANGES, RANGES, BLOCKS | RANGES};
  const int kind = IGF_PICK(input, kinds);
  const double share = IGF_PICK(input, hidden);
  if (kind & BLOCKS) {
    c->options.block_q = igf_draw_block(input);
    c->options.block_k = igf_one_in(input, 3) ? c->options.block_q : igf_draw_block(input);
    /* Both passes have other kernels for blocks of 64. */
    if (has_many_cells(c) || igf_one_in(input, is_long(c) ? 2 : 6))
      c->options.block_q = c->options.block_k = SLAB;
    c->operands[IGH_BLOCK_MASK] = (igh_operand_case){
        .present = true, .unit_axes = (unsigned)igf_between(input, 0, 3), .hidden = share};
    c->pattern.in_blocks = igf_one_in(input, 3);
  }
  if (kind & RANGES) {
    c->operands[IGH_KEY_RANGES] =
        (igh_operand_case){.present = true, .unit_axes = (unsigned)igf_between(input, 0, 3)};
  }
  if (!(kind & RANGES) && !c->pattern.in_blocks) return;
  c->pattern.run = IGF_PICK(input, runs);
  c->pattern.queries = least(c->seq_q, igh_axis_extent(c, IGH_AXIS_QUERY));
  c->pattern.hidden = share;
  c->pattern.has_two = igf_one_in(input, 3);
}

static void draw_mask(igf_input *input, igf_attention *call) {
  igh_attention_case *c = &call->c;
  ig_attention *options = &c->options;
  options->mask = (ig_mask)igf_between(input, IG_MASK_NONE, IG_MASK_WINDOW);
  if (igf_one_in(input, 3)) options->align = IG_ALIGN_TOP_LEFT;
  if (options->mask == IG_MASK_WINDOW) {
    int64_t diagonal = options->align == IG_ALIGN_TOP_LEFT ? 0 : c->seq_k - c->seq_q;
    options->window_left = aim_at_edge(input, draw_reach(input, c->seq_k / 2), -diagonal);
    if (igf_one_in(input, 2)) {
      options->window_right = aim_at_edge(input, draw_reach(input, c->seq_k), diagonal + 1);
    }
    if (igf_one_in(input, 3)) options->sink_tokens = draw_reach(input, c->seq_k) & INT64_MAX;
  }
  if (has_many_cells(c) ? !igf_one_in(input, 4) : igf_one_in(input, has_chain(c) ? 2 : 4))
    draw_device_masks(input, c);
  if (igf_one_in(input, 12)) options->kv_splits = (int32_t)igf_extent(input, 2, 65);
}

/* dS stays within f16. */
static void draw_scores(igf_input *input, igf_attention *call) {
  static const double scales[] = {1, 0.3, -0.2, 1e-3, -1e-30};
  static const double spreads[] = {1, 1, 0.125, 6};
  static const double softcaps[] = {30, 5, 0.5};
  static const double sinks[] = {0, 6, -30, 60};
  static const double hidden[] = {0, 0, 0.3, 0.98};
  igh_attention_case *c = &call->c;
  igh_operand_case *operands = c->operands;
  if (igf_one_in(input, 4)) c->options.scale = IGF_PICK(input, scales);
  operands[IGH_Q].spread = IGF_PICK(input, spreads);
  if (igf_one_in(input, 8)) operands[IGH_V].mean = 2, operands[IGH_V].spread = 1;
  if (igf_one_in(input, 16)) c->options.softcap = IGF_PICK(input, softcaps);
  if (igf_one_in(input, 12)) {
    operands[IGH_SINK] =
        (igh_operand_case){.present = true, .mean = IGF_PICK(input, sinks), .spread = 1};
    operands[IGH_D_SINK].present = !igf_one_in(input, 4);
  }
  if (igf_one_in(input, 12)) {
    operands[IGH_BIAS].present = true;
    operands[IGH_BIAS].wide = igf_one_in(input, 2);
    operands[IGH_BIAS].unit_axes = (unsigned)igf_between(input, 0, 7);
    operands[IGH_BIAS].hidden = IGF_PICK(input, hidden);
    operands[IGH_D_BIAS].present = !igf_one_in(input, 4);
    operands[IGH_D_BIAS].wide = igf_one_in(input, 2);
  }
  if (igf_one_in(input, 16)) {
    operands[IGH_ALIBI].present = true;
    operands[IGH_ALIBI].unit_axes = igf_one_in(input, 2);
  }
}

/* The shapes of trained models' logits, which move a softmax's shift: sharp, with a sink on key 0,
 * and rising or falling along the keys. */
static void draw_trends(igf_input *input, igh_attention_case *c) {
  static const double leads[] = {12, 6, 30, 90, -30};
  static const double rises_in_all[] = {40, 8, 300, -40};
  const int rarity = is_long(c) ? 3 : 10;
  if (igf_one_in(input, rarity)) c->operands[IGH_Q].spread = 8;
  if (igf_one_in(input, rarity)) c->first_key_lead = IGF_PICK(input, leads);
  if (igf_one_in(input, rarity))
    c->rise_per_key = IGF_PICK(input, rises_in_all) / (double)(c->seq_k + 1);
}

static int64_t draw_start(igf_input *input, int64_t extent) {
  int64_t start = igf_extent(input, 0, 400);
  return igf_one_in(input, 4) ? INT32_MAX - extent - start : start;
}

static void draw_dropout_and_place(igf_input *input, igf_attention *call) {
  static const double chances[] = {0.1, 0.5, 0.9, 0x1p-16};
  igh_attention_case *c = &call->c;
  ig_attention *options = &c->options;
  if (igf_one_in(input, 10)) {
    options->dropout = IGF_PICK(input, chances);
    options->seed = igf_bits(input, 8);
    options->offset = igf_bits(input, 8);
    c->operands[IGH_RNG].present = igf_one_in(input, 2);
    for (int i = 0; i < 2; i++) c->rng[i] = (int64_t)igf_bits(input, 8);
  }
  if (igf_one_in(input, options->dropout > 0 ? 2 : 16)) {
    options->batch_start = draw_start(input, c->sequences + 1);
    options->head_start = draw_start(input, c->heads_q);
  }
  if (options->align == IG_ALIGN_TOP_LEFT && igf_one_in(input, 5)) {
    options->q_start = draw_start(input, igh_axis_extent(c, IGH_AXIS_QUERY));
    options->k_start = draw_start(input, igh_axis_extent(c, IGH_AXIS_KEY));
  }
}

static void draw_outputs(igf_input *input, igf_attention *call) {
  igh_attention_case *c = &call->c;
  c->forward_only |= igf_one_in(input, 8);
  c->no_lse = c->forward_only && igf_one_in(input, 2);
  c->accumulate = igf_one_in(input, 6);
  for (int operand = IGH_DQ; operand <= IGH_DV; operand++) {
    /* An f32 gradient shows the order of its sum, which rounding mostly hides. */
    const bool has_order = operand == IGH_DQ ? has_chain(c) : igf_sums_a_group(c);
    c->operands[operand].wide = igf_one_in(input, has_order ? 2 : 6);
  }
  c->operands[IGH_O].wide = igf_one_in(input, 16);
  c->operands[IGH_MAX_LOGIT].present = igf_one_in(input, 16);
  c->operands[IGH_D_LSE].present = igf_one_in(input, 16);
}

static void draw_finite_mask(igf_input *input, igh_operand_case *operands) {
  static const double values[] = {-FLT_MAX, -1e9, -1e4, -1030, -3e7, 1e20};
  static const double shares[] = {0.2, 0.02, 1, 0};
  igh_operand_case *bias = &operands[IGH_BIAS];
  if (!bias->present) {
    bias->present = true;
    bias->unit_axes = (unsigned)igf_between(input, 0, 7);
    operands[IGH_D_BIAS].present = igf_one_in(input, 2);
  }
  bias->mask_value = IGF_PICK(input, values);
  bias->wide |= bias->mask_value > 0; /* f16 would make it infinite */
  bias->hidden_rows = IGF_PICK(input, shares);
  bias->hidden = IGF_PICK(input, shares);
  if (igf_one_in(input, 2)) operands[IGH_SINK].mean = bias->mask_value;
}

/* The inputs, their dot products and the logits all stay finite. */
static void draw_huge_logits(igf_input *input, igh_attention_case *c) {
  static const double sizes[] = {1e4, 20, 300, 1e5, 1e9, 1e16};
  static const double scales[] = {1e3, -1e5, 0.7};
  const double size = fmin(IGF_PICK(input, sizes), igh_largest(c->dtype) / 8);
  c->operands[IGH_Q].spread = size;
  if (igf_one_in(input, 4)) c->options.scale = IGF_PICK(input, scales) / fmax(1, size / 1e9);
  c->first_key_lead = c->rise_per_key = 0;
  if (c->v_equals_k) return;
  /* Equal keys tie, and nearly equal ones leave several weights that count. */
  const double spreads[] = {size, 0, size * igh_epsilon(c->dtype), 1};
  c->operands[IGH_K].spread = IGF_PICK(input, spreads);
  if (c->operands[IGH_K].spread != size) c->operands[IGH_K].mean = size;
}

/* Rows whose LSE is too large for one f32. */
static void draw_large_rows(igf_input *input, igh_attention_case *c) {
  c->has_ones = igf_one_in(input, 2);
  c->operands[IGH_LSE_LOW].present = igf_one_in(input, 6) && !c->no_lse;
  if (igf_one_in(input, 8)) draw_huge_logits(input, c);
  if (igf_one_in(input, 12)) draw_finite_mask(input, c->operands);
}

/* `first` is IGH_Q or IGH_DQ. */
static igh_interleave draw_interleave(igf_input *input, igf_attention *call, igh_operand first) {
  const igh_attention_case *c = &call->c;
  const igh_operand_case *three = &c->operands[first];
  if (c->sums_dv) return first == IGH_Q ? IGH_V_IN_K : IGH_SEPARATE;
  if (first == IGH_Q && c->v_equals_k) return igf_one_in(input, 3) ? IGH_SEPARATE : IGH_V_IN_K;
  if (!igf_one_in(input, c->pages.rows ? 3 : 5)) return IGH_SEPARATE;
  if (three[1].wide != three[2].wide || igf_has_zero_strides(c)) return IGH_SEPARATE;
  if (igf_one_in(input, 4) || (c->dim_v && c->dim_v != c->dim)) return IGH_V_AFTER_K;
  const bool has_q_too = c->seq_q == c->seq_k && !c->pages.rows && three[0].wide == three[1].wide;
  return has_q_too ? IGH_PACKED_QKV : IGH_PACKED_KV;
}

/* The ways in which servers store a cache. */
static void draw_cache_layout(igf_input *input, igh_attention_case *c) {
  igh_layout *k = &c->operands[IGH_K].layout;
  igh_layout *v = &c->operands[IGH_V].layout;
  if (c->pages.rows && igf_one_in(input, 4)) {
    /* Each head's rows lie together in a page. */
    *k = (igh_layout){.order = {0, 2, 1, 3}, .broadcast = k->broadcast};
    *v = (igh_layout){.order = {0, 2, 1, 3}, .broadcast = v->broadcast, .flush_start = true};
  } else if (c->seq_q <= 16 && !c->inputs && igf_one_in(input, 3)) {
    /* The values are transposed. */
    *v = (igh_layout){.order = {0, 2, 3, 1},
                      .pad = {[3] = -igh_axis_extent(c, IGH_AXIS_ROW_K) & 7},
                      .broadcast = v->broadcast,
                      .flush_start = v->flush_start};
  }
}

/* Zero strides decide values, so only a first call draws them. */
static void draw_layouts(igf_input *input, igf_attention *call, bool is_first) {
  igh_attention_case *c = &call->c;
  bool any_layout = igf_one_in(input, 6);
  c->inputs = draw_interleave(input, call, IGH_Q);
  c->gradients = draw_interleave(input, call, IGH_DQ);
  for (igh_operand operand = 0; operand < IGH_OPERANDS; operand++) {
    ig_tensor shape = igh_operand_shape(c, operand);
    if (!shape.ndim) continue;
    bool is_qkv = operand >= IGH_Q && operand <= IGH_V;
    bool is_loaded = is_qkv || operand == IGH_O || operand == IGH_D_O;
    bool is_gradient = operand >= IGH_DQ && operand <= IGH_DV;
    unsigned rules = 0;
    if (is_loaded && !any_layout) rules |= IGF_ALIGNED_ROWS;
    if (is_gradient && !igf_one_in(input, 3)) rules |= IGF_ALIGNED_ROWS;
    if (!is_first || operand >= IGH_FIRST_OUTPUT || (is_qkv && (c->inputs || c->v_equals_k)))
      rules |= IGF_DISTINCT;
    if ((is_qkv && c->inputs) || (is_gradient && c->gradients)) {
      shape.shape[2] = c->heads_q + 2 * c->heads_k;
    }
    igh_layout *layout = &c->operands[operand].layout;
    unsigned broadcast = layout->broadcast;
    *layout = igf_layout(input, &shape, rules);
    layout->broadcast |= broadcast;
  }
  draw_cache_layout(input, c);
}

static void draw_circumstances(igf_input *input, igf_attention *call, bool is_first) {
  call->schedule = igf_bits(input, 4) + !is_first;
  call->sms = (int)igf_between(input, 0, 4);
  call->c.max_sms = igf_one_in(input, 2) ? (int32_t)igf_between(input, 1, 3) : 0;
  call->c.dirt = (igh_dirt)igf_between(input, 0, IGH_DIRT_KINDS - 1);
  call->c.workspace_misalign = igf_one_in(input, 2) ? (size_t)igf_between(input, 1, 255) : 0;
  if (call->c.options.kv_splits <= 1) call->c.options.kv_splits = igf_one_in(input, 5);
  call->c.has_no_room_for_splits = call->c.options.kv_splits == 0 && call->schedule % 8 == 7;
  if (call->c.top_k.ids) {
    call->c.operands[IGH_KEY_IDS].wide = igf_one_in(input, 3);
    if (!is_first && igf_one_in(input, 8)) call->c.options.kv_splits = 3; /* which it ignores */
  }
  draw_layouts(input, call, is_first);
}

void igf_draw_circumstances(igf_input *input, igf_attention *call) {
  draw_circumstances(input, call, false);
}

/* For a dense call. With V in K's memory, dv may be in that of dk. */
static void draw_summed_dv(igf_input *input, igh_attention_case *c) {
  if (c->forward_only || c->dim_v > c->dim || !igf_one_in(input, 12)) return;
  c->sums_dv = c->v_equals_k = true;
}

/* Options are drawn sparsely, so that each is often tried alone. */
void igf_draw_call(igf_input *input, igf_attention *call) {
  igf_input spare = igf_spare_bytes(input);
  const bool is_top_k = igf_one_in(&spare, 8);
  draw_head(input, call);
  draw_sizes(input, call);
  call->c.data_seed = igf_bits(input, 2);
  call->cut_seed = igf_bits(input, 4);
  fit_head(&call->c);
  call->c.first_sequence = 1; /* leaves room for a sequence ahead of these */
  const bool is_wide = call->c.dim > TILE || call->c.dim_v > TILE;
  if (igf_one_in(input, is_wide ? 12 : 6)) call->backend = IG_CUDA_PORTABLE;
  if (igf_one_in(input, 32)) call->arch = 80;
  if (is_top_k) igf_draw_top_k(&spare, call);
  const igf_aim aim = is_top_k ? IGF_NO_AIM : igf_draw_aim(input, call);
  if (aim == IGF_NO_AIM) igf_draw_sequences(input, call);
  draw_mask(input, call);
  draw_scores(input, call);
  draw_trends(input, &call->c);
  draw_dropout_and_place(input, call);
  if (is_long(&call->c) && !igf_one_in(input, 8)) aim_at_borders(input, &call->c);
  draw_outputs(input, call);
  if (!is_top_k && aim == IGF_NO_AIM) draw_summed_dv(&spare, &call->c);
  draw_large_rows(input, &call->c);
  if (is_top_k) igf_keep_top_k(&spare, &call->c);
  igf_keep_aim(call, aim);
  draw_circumstances(input, call, true);
  if (aim == IGF_NO_AIM) return;
  /* Most aims need the whole GPU, and several blocks at once. */
  call->c.max_sms = 0;
  call->sms = 3;
}

void igf_draw_rerun(igf_input *input, igf_attention *call, const igf_attention *first,
                    const igh_attention *first_run) {
  call->c = first->c;
  call->backend = first->backend;
  call->arch = first->arch;
  if (first_run) igf_draw_other_batch(input, call, first_run);
  igf_draw_circumstances(input, call);
  if (igf_sums_a_group(&call->c) && igf_one_in(input, 2)) {
    /* One of the two calls gets one multiprocessor, and the other several. */
    call->c.max_sms = first->c.max_sms == 1 || first->sms == 1 ? 0 : 1;
    call->sms = 4;
  }
}

bool igf_has_zero_strides(const igh_attention_case *c) {
  for (int operand = 0; operand < IGH_OPERANDS; operand++) {
    if (c->operands[operand].layout.broadcast) return true;
  }
  return false;
}
