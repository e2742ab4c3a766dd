#include "fuzz/harness/attention_case.h"

#include <inttypes.h>

#include "support/element.h"

#define AXES(a, b, c, d) \
  { IGH_AXIS_##a, IGH_AXIS_##b, IGH_AXIS_##c, IGH_AXIS_##d }
#define FORWARD(field) #field, offsetof(ig_attention, field), false
#define BACKWARD(field) #field, offsetof(ig_attention_grads, field), true

static const struct {
  const char *name;
  size_t offset;
  bool backward;
  bool required;
  ig_dtype dtype; /* 0: the case's */
  igh_axis axes[4];
} operands[IGH_OPERANDS] = {
    [IGH_CU_SEQLENS_Q] = {FORWARD(cu_seqlens_q), false, IG_I32, {IGH_AXIS_BOUNDARY}},
    [IGH_CU_SEQLENS_K] = {FORWARD(cu_seqlens_k), false, IG_I32, {IGH_AXIS_BOUNDARY}},
    [IGH_SEQLENS_Q] = {FORWARD(seqlens_q), false, IG_I32, {IGH_AXIS_SEQUENCE}},
    [IGH_SEQLENS_K] = {FORWARD(seqlens_k), false, IG_I32, {IGH_AXIS_SEQUENCE}},
    [IGH_LEFT_PAD_Q] = {FORWARD(left_pad_q), false, IG_I32, {IGH_AXIS_SEQUENCE}},
    [IGH_LEFT_PAD_K] = {FORWARD(left_pad_k), false, IG_I32, {IGH_AXIS_SEQUENCE}},
    [IGH_RNG] = {FORWARD(rng), false, IG_I64, {IGH_AXIS_RNG_WORD}},
    [IGH_PAGE_TABLE] = {FORWARD(page_table), false, IG_I32, AXES(SEQUENCE, SLOT, NONE, NONE)},
    [IGH_Q] = {FORWARD(q), true, 0, AXES(BATCH, ROW_Q, HEAD_Q, DIM)},
    [IGH_K] = {FORWARD(k), true, 0, AXES(BATCH_K, ROW_K, HEAD_K, DIM)},
    [IGH_V] = {FORWARD(v), true, 0, AXES(BATCH_K, ROW_K, HEAD_K, DIM_V)},
    [IGH_BLOCK_MASK] = {FORWARD(block_mask), false, IG_U8,
                        AXES(SEQUENCE, HEAD_Q, BLOCK_Q, BLOCK_K)},
    [IGH_SINK] = {FORWARD(sink), false, IG_F32, {IGH_AXIS_HEAD_Q}},
    [IGH_BIAS] = {FORWARD(bias), false, 0, AXES(SEQUENCE, HEAD_Q, QUERY, KEY)},
    [IGH_ALIBI] = {FORWARD(alibi), false, IG_F32, AXES(SEQUENCE, HEAD_Q, NONE, NONE)},
    [IGH_D_O] = {BACKWARD(d_o), true, 0, AXES(BATCH, ROW_Q, HEAD_Q, DIM_V)},
    [IGH_D_LSE] = {BACKWARD(d_lse), false, IG_F32, AXES(BATCH, HEAD_Q, ROW_Q, NONE)},
    [IGH_KEY_RANGES] = {FORWARD(key_ranges), false, IG_I32,
                        AXES(RANGES_BATCH, HEAD_Q, RANGES_KEY, BOUND)},
    [IGH_KEY_IDS] = {FORWARD(key_ids), false, IG_I32, AXES(BATCH, ROW_Q, HEAD_K, ID)},
    [IGH_O] = {FORWARD(o), true, 0, AXES(BATCH, ROW_Q, HEAD_Q, DIM_V)},
    [IGH_LSE] = {FORWARD(lse), true, IG_F32, AXES(BATCH, HEAD_Q, ROW_Q, NONE)},
    [IGH_MAX_LOGIT] = {FORWARD(max_logit), false, IG_F32, AXES(BATCH, HEAD_Q, ROW_Q, NONE)},
    [IGH_LSE_LOW] = {FORWARD(lse_low), false, IG_F32, AXES(BATCH, HEAD_Q, ROW_Q, NONE)},
    [IGH_KEY_WEIGHTS] = {FORWARD(key_weights), false, IG_F32, AXES(BATCH, ROW_Q, HEAD_K, ID)},
    [IGH_DQ] = {BACKWARD(dq), true, 0, AXES(BATCH, ROW_Q, HEAD_Q, DIM)},
    [IGH_DK] = {BACKWARD(dk), true, 0, AXES(BATCH_K, ROW_K, HEAD_K, DIM)},
    [IGH_DV] = {BACKWARD(dv), true, 0, AXES(BATCH_K, ROW_K, HEAD_K, DIM_V)},
    [IGH_D_SINK] = {BACKWARD(d_sink), false, IG_F32, {IGH_AXIS_HEAD_Q}},
    [IGH_D_BIAS] = {BACKWARD(d_bias), false, 0, AXES(SEQUENCE, HEAD_Q, QUERY, KEY)},
};

const char *igh_operand_name(igh_operand operand) { return operands[operand].name; }
igh_axis igh_operand_axis(igh_operand operand, int axis) { return operands[operand].axes[axis]; }

const char *igh_axis_name(igh_axis axis) {
  static const char *const names[] = {"",        "batch",    "row",      "row",   "head", "head",
                                      "column",  "column",   "sequence", "query", "key",  "q-block",
                                      "k-block", "boundary", "word",     "batch", "slot", "batch",
                                      "key",     "bound",    "slot"};
  return names[axis];
}

ig_tensor *igh_operand_field(ig_attention *attention, ig_attention_grads *grads,
                             igh_operand operand) {
  char *owner = operands[operand].backward ? (char *)grads : (char *)attention;
  return (ig_tensor *)(owner + operands[operand].offset);
}

static int64_t blocks(int64_t rows, int64_t block) {
  return block > 0 ? (rows + block - 1) / block : 0;
}

int64_t igh_key_room(const igh_attention_case *c) {
  return c->pages.rows ? blocks(c->seq_k, c->pages.rows) * c->pages.rows : c->seq_k;
}

int64_t igh_axis_extent(const igh_attention_case *c, igh_axis axis) {
  const ig_attention *options = &c->options;
  int64_t queries = c->cu_seqlens_q && options->max_seqlen_q ? options->max_seqlen_q : c->seq_q;
  bool bounds_keys = (c->cu_seqlens_k || c->pages.rows) && options->max_seqlen_k;
  int64_t keys = bounds_keys ? options->max_seqlen_k : igh_key_room(c);
  int64_t batch = c->cu_seqlens_q ? 1 : c->sequences;
  int64_t slots = blocks(c->seq_k, c->pages.rows);
  const int64_t extents[] = {
      [IGH_AXIS_BATCH] = batch,
      [IGH_AXIS_ROW_Q] = c->seq_q,
      [IGH_AXIS_ROW_K] = c->pages.rows ? c->pages.rows : c->seq_k,
      [IGH_AXIS_HEAD_Q] = c->heads_q,
      [IGH_AXIS_HEAD_K] = c->heads_k,
      [IGH_AXIS_DIM] = c->dim,
      [IGH_AXIS_DIM_V] = c->dim_v ? c->dim_v : c->dim,
      [IGH_AXIS_SEQUENCE] = c->sequences,
      [IGH_AXIS_QUERY] = queries,
      [IGH_AXIS_KEY] = keys,
      [IGH_AXIS_BLOCK_Q] = blocks(queries, options->block_q),
      [IGH_AXIS_BLOCK_K] = blocks(keys, options->block_k),
      [IGH_AXIS_BOUNDARY] = c->sequences + 1,
      [IGH_AXIS_RNG_WORD] = 2,
      [IGH_AXIS_BATCH_K] = c->pages.rows ? c->sequences * slots + c->pages.spare : batch,
      [IGH_AXIS_SLOT] = slots,
      [IGH_AXIS_RANGES_BATCH] = c->pages.rows ? c->sequences : batch,
      [IGH_AXIS_RANGES_KEY] = c->pages.rows ? keys : c->seq_k,
      [IGH_AXIS_BOUND] = c->pattern.has_two ? 4 : 2,
      [IGH_AXIS_ID] = c->top_k.slots};
  return extents[axis];
}

ig_tensor igh_value_columns(const igh_attention_case *c, ig_tensor whole) {
  whole.shape[3] = igh_axis_extent(c, IGH_AXIS_DIM_V);
  return whole;
}

const int64_t *igh_operand_integers(const igh_attention_case *c, igh_operand operand) {
  const int64_t *given[IGH_PAGE_TABLE] = {c->cu_seqlens_q,
                                          c->cu_seqlens_k,
                                          c->seqlens_q,
                                          c->seqlens_k,
                                          c->left_pad_q,
                                          c->left_pad_k,
                                          c->operands[IGH_RNG].present ? c->rng : NULL};
  return operand < IGH_PAGE_TABLE ? given[operand] : NULL;
}

static bool has(const igh_attention_case *c, igh_operand operand) {
  if (operand == IGH_PAGE_TABLE) return c->pages.rows != 0;
  if (operand < IGH_FIRST_DATA) return igh_operand_integers(c, operand) != NULL;
  if (operands[operand].backward && c->forward_only) return false;
  if (operand == IGH_LSE) return !c->no_lse;
  if (operand == IGH_DV) return !c->sums_dv;
  if (operand == IGH_KEY_IDS) return c->top_k.ids != IGH_NO_IDS;
  if (operand == IGH_KEY_WEIGHTS && c->top_k.ids == IGH_NO_IDS) return false;
  return operands[operand].required || c->operands[operand].present;
}

ig_tensor igh_operand_shape(const igh_attention_case *c, igh_operand operand) {
  ig_tensor shape = {0};
  if (!has(c, operand)) return shape;
  bool wide = c->operands[operand].wide;
  shape.dtype = operands[operand].dtype;
  if (shape.dtype == IG_I32 && wide) shape.dtype = IG_I64;
  if (!shape.dtype) shape.dtype = wide ? IG_F32 : c->dtype;
  unsigned unit_axes = c->operands[operand == IGH_D_BIAS ? IGH_BIAS : operand].unit_axes;
  /* Sequences with their own padding share a pattern, but not its rows. */
  if (operand == IGH_KEY_RANGES && c->left_pad_k && !c->pages.rows) unit_axes &= ~1U;
  for (int axis = 0; axis < 4 && operands[operand].axes[axis]; axis++) {
    int64_t extent = igh_axis_extent(c, operands[operand].axes[axis]);
    shape.shape[shape.ndim++] = unit_axes >> axis & 1 ? 1 : extent;
  }
  return shape;
}

static void say_integer(igh_text *text, const char *name, int64_t value) {
  if (value) igh_say(text, " %s=%" PRId64, name, value);
}

static void say_real(igh_text *text, const char *name, double value) {
  if (value != 0) igh_say(text, " %s=%.9g", name, value);
}

static void say_list(igh_text *text, const char *name, const int64_t *values, int64_t count) {
  enum { MOST = 16 };
  igh_say(text, " %s=", name);
  for (int64_t i = 0; i < count && i < MOST; i++) {
    igh_say(text, "%s%" PRId64, i ? "," : "", values[i]);
  }
  if (count > MOST) igh_say(text, "..");
}

#define SAY_INTEGER(owner, field) say_integer(text, #field, (int64_t)(owner)->field)
#define SAY_REAL(owner, field) say_real(text, #field, (owner)->field)

void igh_layout_describe(const igh_layout *layout, igh_text *text) {
  const int *order = layout->order;
  const int64_t *pad = layout->pad;
  if (order[0] != order[1])
    igh_say(text, " order=%d%d%d%d", order[0], order[1], order[2], order[3]);
  if (pad[0] || pad[1] || pad[2] || pad[3]) say_list(text, "pad", pad, 4);
  SAY_INTEGER(layout, flip);
  SAY_INTEGER(layout, broadcast);
  SAY_INTEGER(layout, misalign);
  SAY_INTEGER(layout, flush_start);
  SAY_INTEGER(layout, far_bytes);
  SAY_INTEGER(layout, far_axis);
}

static void say_operand(const igh_attention_case *c, igh_operand operand, igh_text *line) {
  const igh_operand_case *chosen = &c->operands[operand];
  const int64_t *integers = igh_operand_integers(c, operand);
  igh_text details = {0};
  igh_text *text = &details;
  if (integers) say_list(text, "values", integers, igh_operand_shape(c, operand).shape[0]);
  SAY_INTEGER(chosen, wide);
  SAY_INTEGER(chosen, unit_axes);
  SAY_REAL(chosen, mean);
  SAY_REAL(chosen, spread);
  SAY_REAL(chosen, hidden);
  SAY_REAL(chosen, hidden_rows);
  SAY_REAL(chosen, mask_value);
  igh_layout_describe(&chosen->layout, text);
  if (details.length || !operands[operand].required) igh_say(line, " %s", operands[operand].name);
  if (details.length) igh_say(line, "{%s}", details.data + 1);
}

static void say_options(const ig_attention *options, igh_text *text) {
  if (options->mask == IG_MASK_CAUSAL) igh_say(text, " causal");
  if (options->mask == IG_MASK_WINDOW) {
    igh_say(text, " window=%" PRId64 ",%" PRId64, options->window_left, options->window_right);
  }
  if (options->align == IG_ALIGN_TOP_LEFT) igh_say(text, " top-left");
  SAY_INTEGER(options, sink_tokens);
  SAY_REAL(options, scale);
  SAY_REAL(options, softcap);
  SAY_INTEGER(options, block_q);
  SAY_INTEGER(options, block_k);
  SAY_INTEGER(options, max_seqlen_q);
  SAY_INTEGER(options, max_seqlen_k);
  SAY_REAL(options, dropout);
  SAY_INTEGER(options, seed);
  SAY_INTEGER(options, offset);
  SAY_INTEGER(options, batch_start);
  SAY_INTEGER(options, head_start);
  SAY_INTEGER(options, q_start);
  SAY_INTEGER(options, k_start);
  SAY_INTEGER(options, kv_splits);
}

static void say_top_k(const igh_top_k *top_k, igh_text *text) {
  static const char *const kinds[] = {"", "distinct", "any", "latest", "one"};
  if (top_k->ids == IGH_NO_IDS) return;
  igh_say(text, " top_k{ids=%s slots=%" PRId64, kinds[top_k->ids], top_k->slots);
  SAY_REAL(top_k, empty);
  SAY_REAL(top_k, bad);
  SAY_REAL(top_k, empty_rows);
  SAY_INTEGER(top_k, follows_mask);
  SAY_INTEGER(top_k, has_tails);
  SAY_INTEGER(top_k, has_hot_key);
  igh_say(text, "}");
}

void igh_attention_describe(const igh_attention_case *c, igh_text *text) {
  static const char *const interleaves[] = {"", "kv", "qkv", "v-in-k", "v-after-k"};
  igh_say(text,
          "%s d%" PRId64 " B=%" PRId64 " Sq=%" PRId64 " Sk=%" PRId64 " H=%" PRId64 " Hkv=%" PRId64,
          igh_dtype_name(c->dtype), c->dim, c->sequences, c->seq_q, c->seq_k, c->heads_q,
          c->heads_k);
  SAY_INTEGER(c, dim_v);
  say_options(&c->options, text);
  SAY_INTEGER(c, pages.rows);
  SAY_INTEGER(c, pages.spare);
  SAY_INTEGER(c, pages.shared_slots);
  SAY_INTEGER(c, pages.seed);
  SAY_INTEGER(c, pages.bad_page);
  SAY_INTEGER(c, pages.bad_entry);
  SAY_INTEGER(c, pattern.run);
  SAY_INTEGER(c, pattern.queries);
  SAY_REAL(c, pattern.hidden);
  SAY_INTEGER(c, pattern.has_two);
  SAY_INTEGER(c, pattern.in_blocks);
  say_top_k(&c->top_k, text);
  SAY_INTEGER(c, forward_only);
  SAY_INTEGER(c, no_lse);
  SAY_INTEGER(c, accumulate);
  SAY_INTEGER(c, v_equals_k);
  SAY_INTEGER(c, sums_dv);
  SAY_INTEGER(c, has_ones);
  SAY_REAL(c, first_key_lead);
  SAY_REAL(c, rise_per_key);
  if (c->inputs) igh_say(text, " inputs=%s", interleaves[c->inputs]);
  if (c->gradients) igh_say(text, " gradients=%s", interleaves[c->gradients]);
  for (igh_operand operand = 0; operand < IGH_OPERANDS; operand++) {
    if (has(c, operand)) say_operand(c, operand, text);
  }
  SAY_INTEGER(c, data_seed);
  SAY_INTEGER(c, first_sequence);
  SAY_INTEGER(c, first_head_k);
  if (c->has_padding_value) igh_say(text, " padding_value=%g", c->padding_value);
  SAY_INTEGER(c, max_sms);
  SAY_INTEGER(c, dirt);
  SAY_INTEGER(c, workspace_misalign);
  SAY_INTEGER(c, has_no_room_for_splits);
  igh_say(text, "\n");
}
