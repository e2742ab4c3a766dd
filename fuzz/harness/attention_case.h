/* One attention call, forward and backward, as plain data. Zero is the default of every field but
 * the dtype and the sizes. */
#ifndef IGH_ATTENTION_CASE_H
#define IGH_ATTENTION_CASE_H

#include "fuzz/harness/tensor.h"
#include "fuzz/harness/text.h"
#include "fuzz/harness/workspace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The tensors of ig_attention and ig_attention_grads, in groups. */
// clang-format off
typedef enum {
  IGH_CU_SEQLENS_Q, IGH_CU_SEQLENS_K, IGH_SEQLENS_Q, IGH_SEQLENS_K, IGH_LEFT_PAD_Q, IGH_LEFT_PAD_K,
  IGH_RNG, IGH_PAGE_TABLE,
  IGH_Q, IGH_K, IGH_V, IGH_BLOCK_MASK, IGH_SINK, IGH_BIAS, IGH_ALIBI,
  IGH_D_O, IGH_D_LSE, IGH_KEY_RANGES, IGH_KEY_IDS,
  IGH_O, IGH_LSE, IGH_MAX_LOGIT, IGH_LSE_LOW, IGH_KEY_WEIGHTS,
  IGH_DQ, IGH_DK, IGH_DV, IGH_D_SINK, IGH_D_BIAS,
  IGH_OPERANDS,
  IGH_FIRST_DATA = IGH_Q, IGH_FIRST_OUTPUT = IGH_O, IGH_FIRST_GRADIENT = IGH_DQ
} igh_operand;
// clang-format on

typedef struct {
  bool present;        /* for the optional ones; the lengths are present if they are given */
  bool wide;           /* f32 instead of the case's dtype, or i64 instead of i32 */
  unsigned unit_axes;  /* bit a: axis a has extent 1, where the header says "or 1" */
  double mean, spread; /* of its values; both 0: mean 0 and spread 1, or 1/8 for alibi */
  double hidden;       /* the share of a bias that is -inf, or of a block mask that is 0 */
  double hidden_rows;  /* the share of a bias's rows that are hidden whole */
  double mask_value;   /* if not 0, stands for -inf in a bias; at least the dtype's least value */
  igh_layout layout;
} igh_operand_case;

/* Which tensors are slices of one, along the heads. It takes the first one's layout and dtype.
 * IGH_V_IN_K passes K's own memory as V, and needs v_equals_k. IGH_V_AFTER_K slices the columns. */
typedef enum {
  IGH_SEPARATE = 0,
  IGH_PACKED_KV,
  IGH_PACKED_QKV,
  IGH_V_IN_K,
  IGH_V_AFTER_K
} igh_interleave;

/* A paged cache, which needs seqlens_k. Each sequence has slots for seq_k rows. The entries that
 * are not in use hold garbage, and the rows that no entry in use leads to are padding. */
typedef struct {
  int64_t rows;         /* of a page; 0: the keys are not paged */
  int64_t spare;        /* pages beyond one for each entry */
  int64_t shared_slots; /* in the first so many, all sequences have the same pages */
  uint64_t seed;        /* of the pages' order */
  int64_t bad_page;     /* if not 0, it replaces the entry below, whether that is in use or not */
  int64_t bad_entry;    /* row-major */
} igh_paging;

/* What key_ranges hold. Each run of keys draws its ranges: empty, reversed, past the ends, on a
 * tile's edge, or with a start that moves with the key. */
typedef struct {
  int64_t run;     /* in keys; 0: 1 */
  int64_t queries; /* bounds are drawn up to this */
  double hidden;   /* the share of empty ranges */
  bool has_two;    /* ranges for each key */
  /* The block mask follows it too. Without key_ranges, blocks of 1 by 1 show what those would. */
  bool in_blocks;
} igh_pattern;

/* The keys that a query's slots name. If the distinct or latest ones run out, the rest are -1. */
typedef enum {
  IGH_NO_IDS = 0, /* the call has no key_ids */
  IGH_DISTINCT_IDS,
  IGH_ANY_IDS,    /* each slot draws its own, so they repeat */
  IGH_LATEST_IDS, /* ascending, so that neighbouring queries share most of them */
  IGH_ONE_ID      /* in all the slots */
} igh_ids;

/* What key_ids hold. The rows outside every sequence hold garbage. */
typedef struct {
  igh_ids ids;
  int64_t slots;
  double empty, bad; /* the shares of the slots that are negative, and past the keys */
  double empty_rows; /* the share of the rows that are all -1 */
  bool follows_mask; /* a query chooses among the keys that the causal or window mask shows it */
  bool has_tails;    /* each row is -1 from some slot on */
  bool has_hot_key;  /* each row that is not all -1 names key 0 too */
} igh_top_k;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the fields are grouped to be read */
typedef struct {
  ig_dtype dtype;
  int64_t sequences;
  int64_t seq_q, seq_k; /* the tensors' rows: of one sequence, or of all if they are packed */
  int64_t heads_q, heads_k;
  int64_t dim, dim_v; /* dim_v 0: dim */
  /* Any values, bad ones too. The arrays must outlive the case. */
  const int64_t *cu_seqlens_q, *cu_seqlens_k, *seqlens_q, *seqlens_k, *left_pad_q, *left_pad_k;
  int64_t rng[2];
  igh_paging pages;
  igh_pattern pattern;
  igh_top_k top_k;

  ig_attention options; /* every field but `size` and the tensors */
  bool forward_only;
  bool no_lse; /* needs forward_only */
  bool accumulate;
  igh_operand_case operands[IGH_OPERANDS];
  igh_interleave inputs, gradients;
  bool v_equals_k; /* V's values are K's first columns. Neither has a zero stride */
  bool sums_dv;    /* dv is a view of dk, and no operand. It needs IGH_V_IN_K and IGH_SEPARATE */
  bool has_ones;   /* column 0 of dO is 1, and that of V unless v_equals_k: identities then hold */
  /* Logits that trained models have, made by the last column of Q and K, at the default scale. */
  double first_key_lead, rise_per_key;

  /* Values depend on the seed and on their place in a sequence and head, counted from these, so
   * cases of other shapes can hold the same sequence. */
  uint64_t data_seed;
  int64_t first_sequence, first_head_k;
  uint32_t blank_keys;    /* bit s: K and V of sequence s are 0, for you to set and upload */
  bool has_padding_value; /* otherwise the rows outside every sequence are NaN */
  double padding_value;

  int32_t max_sms;
  igh_dirt dirt;
  size_t workspace_misalign;
  bool has_no_room_for_splits; /* the forward's workspace is sized for a kv_splits of 1 */
} igh_attention_case;

// clang-format off
typedef enum {
  IGH_AXIS_NONE = 0, IGH_AXIS_BATCH, IGH_AXIS_ROW_Q, IGH_AXIS_ROW_K, IGH_AXIS_HEAD_Q,
  IGH_AXIS_HEAD_K, IGH_AXIS_DIM, IGH_AXIS_DIM_V, IGH_AXIS_SEQUENCE, IGH_AXIS_QUERY, IGH_AXIS_KEY,
  IGH_AXIS_BLOCK_Q, IGH_AXIS_BLOCK_K, IGH_AXIS_BOUNDARY, IGH_AXIS_RNG_WORD,
  IGH_AXIS_BATCH_K, IGH_AXIS_SLOT, IGH_AXIS_RANGES_BATCH, IGH_AXIS_RANGES_KEY, IGH_AXIS_BOUND,
  IGH_AXIS_ID
} igh_axis;
// clang-format on

const char *igh_operand_name(igh_operand operand);
igh_axis igh_operand_axis(igh_operand operand, int axis);
const char *igh_axis_name(igh_axis axis);
int64_t igh_axis_extent(const igh_attention_case *c, igh_axis axis);
/* The rows of k, or with pages, those along one row of the table. */
int64_t igh_key_room(const igh_attention_case *c);
/* The operand's dtype and shape, without data; all zeros if the case lacks it. */
ig_tensor igh_operand_shape(const igh_attention_case *c, igh_operand operand);
/* The first dim_v columns of k or dk. */
ig_tensor igh_value_columns(const igh_attention_case *c, ig_tensor whole);
/* The given values of an operand before IGH_PAGE_TABLE, or NULL. */
const int64_t *igh_operand_integers(const igh_attention_case *c, igh_operand operand);
/* The field that takes the operand. */
ig_tensor *igh_operand_field(ig_attention *attention, ig_attention_grads *grads,
                             igh_operand operand);

/* Every field that is not at its default, each after a space. */
void igh_layout_describe(const igh_layout *layout, igh_text *text);
/* One line, with every field that is not at its default. */
void igh_attention_describe(const igh_attention_case *c, igh_text *text);

#ifdef __cplusplus
}
#endif
#endif
