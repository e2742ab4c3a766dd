/* Checks of ig_attention and ig_attention_grads. */
#include <inttypes.h>
#include <math.h>

#include "core/api/check.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

typedef enum { FORWARD, BACKWARD, MASK_EXPORT } pass;

static ig_axis_rule any(const char *name) { return (ig_axis_rule){name, IG_ANY_EXTENT, false}; }

static ig_axis_rule exactly(const char *name, int64_t extent) {
  return (ig_axis_rule){name, extent, false};
}

static ig_axis_rule or_one(const char *name, int64_t extent) {
  return (ig_axis_rule){name, extent, true};
}

static unsigned q_type(const ig_attention_problem *problem) {
  return IG_TYPE(problem->args.q.dtype);
}

static unsigned q_type_or_f32(const ig_attention_problem *problem) {
  return q_type(problem) | IG_TYPE(IG_F32);
}

static ig_status refuse_without(const char *field, int64_t value, const char *needed) {
  if (value == 0) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT, "%s is %" PRId64 "; expected 0 without %s", field, value,
                 needed);
}

static ig_status check_dim(const char *name, int64_t dim, int most) {
  if (dim >= 1 && dim <= most) return IG_OK;
  return ig_fail(IG_UNSUPPORTED, "%s is %" PRId64 "; the limits are 1 to %d", name, dim, most);
}

static ig_status check_heads(const ig_attention_problem *problem) {
  IG_TRY(ig_check_limit("attention.q.shape[2] (heads_q)", problem->heads_q, INT32_MAX));
  IG_TRY(ig_check_limit("attention.k.shape[2] (heads_k)", problem->heads_k, INT32_MAX));
  if (problem->heads_q == 0 || (problem->heads_k > 0 && problem->heads_q % problem->heads_k == 0)) {
    return IG_OK;
  }
  return ig_fail(IG_INVALID_ARGUMENT,
                 "attention.k.shape[2] (heads_k) is %" PRId64
                 "; expected a divisor of heads_q, %" PRId64,
                 problem->heads_k, problem->heads_q);
}

static ig_status check_qkv(ig_call *call, ig_attention_problem *problem) {
  ig_attention *args = &problem->args;
  const ig_tensor_rule q = {"attention.q", IG_FLOAT_TYPES, IG_READ,
                            .axes = {any("batch"), any("seq_q"), any("heads_q"), any("dim")}};
  IG_TRY(ig_check_tensor(call, &args->q, &q));
  problem->heads_q = args->q.shape[IG_AXIS_HEAD];
  problem->dim = args->q.shape[IG_AXIS_DIM];

  problem->paged = ig_present(&args->page_table);
  ig_axis_rule batch =
      problem->paged ? any("pages") : exactly("batch", args->q.shape[IG_AXIS_BATCH]);
  const char *rows = problem->paged ? "page rows" : "seq_k";
  const ig_tensor_rule k = {
      "attention.k", q_type(problem), IG_READ,
      .axes = {batch, any(rows), any("heads_k"), exactly("dim", problem->dim)}};
  IG_TRY(ig_check_tensor(call, &args->k, &k));
  problem->heads_k = args->k.shape[IG_AXIS_HEAD];
  IG_TRY(check_heads(problem));

  batch.extent = args->k.shape[IG_AXIS_BATCH];
  const ig_tensor_rule v = {"attention.v", q_type(problem), IG_READ,
                            .axes = {batch, exactly(rows, args->k.shape[IG_AXIS_ROW]),
                                     exactly("heads_k", problem->heads_k), any("dim_v")}};
  IG_TRY(ig_check_tensor(call, &args->v, &v));
  problem->dim_v = args->v.shape[IG_AXIS_DIM];
  IG_TRY(check_dim("attention.q.shape[3] (dim)", problem->dim, IG_MAX_DIM));
  return check_dim("attention.v.shape[3] (dim_v)", problem->dim_v, IG_MAX_DIM_V);
}

static ig_status check_offsets(ig_call *call, ig_attention_problem *problem) {
  ig_attention *args = &problem->args;
  ig_tensor_rule offsets = {"attention.cu_seqlens_q", IG_INDEX_TYPES, IG_READ,
                            .axes = {any("sequences + 1")}};
  IG_TRY(ig_check_tensor(call, &args->cu_seqlens_q, &offsets));
  if (args->cu_seqlens_q.shape[0] == 0) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.cu_seqlens_q.shape[0] (sequences + 1) is 0; expected 1 or more");
  }
  offsets.name = "attention.cu_seqlens_k";
  offsets.axes[0].extent = args->cu_seqlens_q.shape[0];
  offsets.optional = problem->paged;
  IG_TRY(ig_check_tensor(call, &args->cu_seqlens_k, &offsets));
  if (args->q.shape[IG_AXIS_BATCH] != 1) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.q.shape[0] (batch) is %" PRId64 "; expected 1 with cu_seqlens_q",
                   args->q.shape[IG_AXIS_BATCH]);
  }
  problem->sequences = args->cu_seqlens_q.shape[0] - 1;
  return ig_check_limit("attention.cu_seqlens_q.shape[0] - 1 (sequences)", problem->sequences,
                        INT32_MAX);
}

static ig_status check_longest(const char *bound_name, int64_t bound, const char *rows_name,
                               int64_t rows, bool packed, int64_t *longest) {
  IG_TRY(ig_check_not_negative(bound_name, bound));
  if (!packed && bound != 0 && bound != rows) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "%s is %" PRId64 "; without cu_seqlens, expected 0 or %s, %" PRId64, bound_name,
                   bound, rows_name, rows);
  }
  *longest = bound == 0 ? rows : bound;
  if (packed && bound == 0 && rows > IG_MAX_SEQLEN) {
    return ig_fail(IG_UNSUPPORTED, "%s is 0, which means all %" PRId64 " rows; the limit is %d",
                   bound_name, rows, IG_MAX_SEQLEN);
  }
  return ig_check_limit(bound == 0 ? rows_name : bound_name, *longest, IG_MAX_SEQLEN);
}

static ig_status check_pages(ig_call *call, ig_attention_problem *problem) {
  ig_attention *args = &problem->args;
  const ig_tensor_rule table = {
      "attention.page_table", IG_INDEX_TYPES, IG_READ,
      .axes = {exactly("sequences", problem->sequences), any("most pages")}};
  IG_TRY(ig_check_tensor(call, &args->page_table, &table));
  if (!ig_present(&args->seqlens_k)) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.seqlens_k.ndim is 0 (absent); expected 1 with attention.page_table");
  }
  const int64_t page_rows = args->k.shape[IG_AXIS_ROW];
  const int64_t most_pages = args->page_table.shape[1];
  if (page_rows == 0) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.k.shape[1] (page rows) is 0; expected 1 or more");
  }
  IG_TRY(ig_check_limit("attention.k.shape[0] (pages)", args->k.shape[IG_AXIS_BATCH], INT32_MAX));
  IG_TRY(ig_check_limit("attention.k.shape[1] (page rows)", page_rows, IG_MAX_SEQLEN));
  IG_TRY(ig_check_limit("attention.page_table.shape[1] (most pages)", most_pages,
                        IG_MAX_PACKED_ROWS / page_rows));
  return check_longest("attention.max_seqlen_k", args->max_seqlen_k,
                       "the rows of attention.page_table", most_pages * page_rows, true,
                       &problem->max_k);
}

static ig_status check_counts(ig_call *call, ig_attention_problem *problem) {
  ig_attention *args = &problem->args;
  ig_tensor_rule counts = {"attention.seqlens_q", IG_INDEX_TYPES, IG_READ, .optional = true,
                           .axes = {exactly("sequences", problem->sequences)}};
  IG_TRY(ig_check_tensor(call, &args->seqlens_q, &counts));
  counts.name = "attention.seqlens_k";
  IG_TRY(ig_check_tensor(call, &args->seqlens_k, &counts));
  counts.name = "attention.left_pad_q";
  IG_TRY(ig_check_tensor(call, &args->left_pad_q, &counts));
  counts.name = "attention.left_pad_k";
  return ig_check_tensor(call, &args->left_pad_k, &counts);
}

static ig_status check_sequences(ig_call *call, ig_attention_problem *problem) {
  ig_attention *args = &problem->args;
  if (problem->paged && ig_present(&args->cu_seqlens_k)) {
    return ig_fail(
        IG_INVALID_ARGUMENT,
        "attention.cu_seqlens_k.ndim is %d; expected 0 (absent) with attention.page_table",
        args->cu_seqlens_k.ndim);
  }
  problem->packed = ig_present(&args->cu_seqlens_q) || ig_present(&args->cu_seqlens_k);
  if (problem->packed) {
    IG_TRY(check_offsets(call, problem));
  } else {
    args->cu_seqlens_q = args->cu_seqlens_k = (ig_tensor){0};
    problem->sequences = args->q.shape[IG_AXIS_BATCH];
    IG_TRY(ig_check_limit("attention.q.shape[0] (batch)", problem->sequences, INT32_MAX));
  }
  IG_TRY(check_longest("attention.max_seqlen_q", args->max_seqlen_q, "attention.q.shape[1] (seq_q)",
                       args->q.shape[IG_AXIS_ROW], problem->packed, &problem->max_q));
  IG_TRY(check_counts(call, problem));
  if (problem->paged) return check_pages(call, problem);
  args->page_table = (ig_tensor){0};
  return check_longest("attention.max_seqlen_k", args->max_seqlen_k, "attention.k.shape[1] (seq_k)",
                       args->k.shape[IG_AXIS_ROW], problem->packed, &problem->max_k);
}

/* Positions are below 2^31, so a wider window hides nothing. */
static int64_t tidy_window(int64_t keys) { return keys < 0 || keys >= INT32_MAX ? -1 : keys; }

static ig_status check_mask(ig_attention *args) {
  if ((unsigned)args->mask > IG_MASK_WINDOW) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.mask is %d; expected IG_MASK_NONE, IG_MASK_CAUSAL or IG_MASK_WINDOW",
                   (int)args->mask);
  }
  if ((unsigned)args->align > IG_ALIGN_TOP_LEFT) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.align is %d; expected IG_ALIGN_BOTTOM_RIGHT or IG_ALIGN_TOP_LEFT",
                   (int)args->align);
  }
  if (args->mask != IG_MASK_WINDOW) {
    IG_TRY(refuse_without("attention.window_left", args->window_left, "IG_MASK_WINDOW"));
    IG_TRY(refuse_without("attention.window_right", args->window_right, "IG_MASK_WINDOW"));
    return refuse_without("attention.sink_tokens", args->sink_tokens, "IG_MASK_WINDOW");
  }
  args->window_left = tidy_window(args->window_left);
  args->window_right = tidy_window(args->window_right);
  if (args->sink_tokens > INT32_MAX) args->sink_tokens = INT32_MAX;
  return ig_check_not_negative("attention.sink_tokens", args->sink_tokens);
}

static ig_status check_block_size(const char *name, int32_t size, const ig_tensor *block_mask) {
  if (!ig_present(block_mask)) return refuse_without(name, size, "block_mask");
  if (size > 0) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT, "%s is %d; expected 1 or more with block_mask", name, size);
}

static int64_t count_blocks(int64_t rows, int32_t size) {
  return size == 0 ? 0 : (rows + size - 1) / size;
}

static ig_status check_score_tensors(ig_call *call, ig_attention_problem *problem) {
  ig_attention *args = &problem->args;
  IG_TRY(check_block_size("attention.block_q", args->block_q, &args->block_mask));
  IG_TRY(check_block_size("attention.block_k", args->block_k, &args->block_mask));
  const ig_axis_rule batch = or_one("batch", problem->sequences);
  const ig_axis_rule heads = exactly("heads_q", problem->heads_q);
  const ig_axis_rule heads_or_one = or_one("heads_q", problem->heads_q);

  const ig_tensor_rule block_mask = {
      "attention.block_mask", IG_TYPE(IG_U8), IG_READ, .optional = true,
      .axes = {batch, heads_or_one,
               exactly("q blocks", count_blocks(problem->max_q, args->block_q)),
               exactly("k blocks", count_blocks(problem->max_k, args->block_k))}};
  IG_TRY(ig_check_tensor(call, &args->block_mask, &block_mask));
  const ig_tensor_rule sink = {"attention.sink", IG_TYPE(IG_F32), IG_READ, .optional = true,
                               .axes = {heads}};
  IG_TRY(ig_check_tensor(call, &args->sink, &sink));
  const ig_tensor_rule bias = {"attention.bias", q_type_or_f32(problem), IG_READ, .optional = true,
                               .axes = {batch, heads_or_one, or_one("seq_q", problem->max_q),
                                        exactly("seq_k", problem->max_k)}};
  IG_TRY(ig_check_tensor(call, &args->bias, &bias));
  const ig_tensor_rule alibi = {"attention.alibi", IG_TYPE(IG_F32), IG_READ, .optional = true,
                                .axes = {batch, heads}};
  IG_TRY(ig_check_tensor(call, &args->alibi, &alibi));
  static const ig_tensor_rule rng = {"attention.rng", IG_TYPE(IG_I64), IG_READ, .optional = true,
                                     .axes = {{"seed and offset", 2}}};
  return ig_check_tensor(call, &args->rng, &rng);
}

static ig_status check_key_ranges(ig_call *call, ig_attention_problem *problem) {
  ig_tensor *ranges = &problem->args.key_ranges;
  const int64_t *k = problem->args.k.shape;
  ig_tensor_rule rule = {
      "attention.key_ranges", IG_TYPE(IG_I32), IG_READ, .optional = true,
      .axes = {or_one("batch", k[IG_AXIS_BATCH]), or_one("heads_q", problem->heads_q),
               exactly("seq_k", k[IG_AXIS_ROW]), any("bounds")}};
  if (problem->paged) {
    /* One buffer may serve calls with any max_seqlen_k. */
    const int64_t in_table = k[IG_AXIS_ROW] * problem->args.page_table.shape[1];
    const int64_t least = problem->max_k < in_table ? problem->max_k : in_table;
    rule.axes[0] = or_one("sequences", problem->sequences);
    rule.axes[2] =
        exactly("the most keys or more", ranges->shape[2] > least ? IG_ANY_EXTENT : least);
  }
  IG_TRY(ig_check_tensor(call, ranges, &rule));
  if (!ig_present(ranges) || ranges->shape[3] == 2 || ranges->shape[3] == 4) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT,
                 "attention.key_ranges.shape[3] (bounds) is %" PRId64 "; expected 2 or 4",
                 ranges->shape[3]);
}

static ig_status refuse_beside_ids(const char *name, const ig_tensor *tensor) {
  if (!ig_present(tensor)) return IG_OK;
  return ig_fail(IG_UNSUPPORTED, "%s.ndim is %d; expected 0 (absent) with attention.key_ids", name,
                 tensor->ndim);
}

static ig_status check_key_ids(ig_call *call, ig_attention_problem *problem, pass which) {
  ig_attention *args = &problem->args;
  const int64_t *q = args->q.shape;
  ig_tensor_rule rule = {
      "attention.key_ids", IG_INDEX_TYPES, IG_READ, .optional = true,
      .axes = {exactly("batch", q[IG_AXIS_BATCH]), exactly("seq_q", q[IG_AXIS_ROW]),
               exactly("heads_k", problem->heads_k), any("slots")}};
  IG_TRY(ig_check_tensor(call, &args->key_ids, &rule));
  if (ig_present(&args->key_weights) && !ig_has_key_ids(problem)) {
    return ig_fail(
        IG_INVALID_ARGUMENT,
        "attention.key_weights.ndim is %d; expected 0 (absent) without attention.key_ids",
        args->key_weights.ndim);
  }
  rule.name = "attention.key_weights";
  rule.types = IG_TYPE(IG_F32);
  rule.access = which == FORWARD ? IG_WRITTEN : IG_READ;
  rule.axes[3].extent = args->key_ids.shape[3];
  IG_TRY(ig_check_tensor(call, &args->key_weights, &rule));
  if (!ig_has_key_ids(problem)) return IG_OK;
  IG_TRY(
      ig_check_limit("attention.key_ids.shape[3] (slots)", args->key_ids.shape[3], IG_MAX_SLOTS));
  IG_TRY(refuse_beside_ids("attention.bias", &args->bias));
  IG_TRY(refuse_beside_ids("attention.alibi", &args->alibi));
  IG_TRY(refuse_beside_ids("attention.block_mask", &args->block_mask));
  IG_TRY(refuse_beside_ids("attention.key_ranges", &args->key_ranges));
  if (args->dropout == 0) return IG_OK;
  return ig_fail(IG_UNSUPPORTED, "attention.dropout is %g; expected 0 with attention.key_ids",
                 args->dropout);
}

static ig_status check_numbers(ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  if (!isfinite(args->scale)) {
    return ig_fail(IG_INVALID_ARGUMENT, "attention.scale is %g; expected a finite number",
                   args->scale);
  }
  if (!isfinite(args->softcap) || args->softcap < 0) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.softcap is %g; expected a finite number, 0 or more", args->softcap);
  }
  if (!(args->dropout >= 0 && args->dropout < 1)) {
    return ig_fail(IG_INVALID_ARGUMENT, "attention.dropout is %g; expected a chance in [0, 1)",
                   args->dropout);
  }
  problem->scale = args->scale == 0 ? 1 / sqrt((double)problem->dim) : args->scale;
  return ig_check_not_negative("attention.kv_splits", args->kv_splits);
}

/* The larger problem's indices stay below 2^31 too. */
static ig_status check_start(const char *name, int64_t start, int64_t extent) {
  IG_TRY(ig_check_not_negative(name, start));
  return ig_check_limit(name, start, INT32_MAX - extent);
}

static ig_status check_starts(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  if (args->align != IG_ALIGN_TOP_LEFT) {
    IG_TRY(refuse_without("attention.q_start", args->q_start, "IG_ALIGN_TOP_LEFT"));
    IG_TRY(refuse_without("attention.k_start", args->k_start, "IG_ALIGN_TOP_LEFT"));
  }
  IG_TRY(check_start("attention.batch_start", args->batch_start, problem->sequences));
  IG_TRY(check_start("attention.head_start", args->head_start, problem->heads_q));
  IG_TRY(check_start("attention.q_start", args->q_start, problem->max_q));
  return check_start("attention.k_start", args->k_start, problem->max_k);
}

static ig_tensor_rule like_o(const ig_attention_problem *problem, const char *name, unsigned types,
                             ig_access access) {
  const int64_t *q = problem->args.q.shape;
  return (ig_tensor_rule){
      name, types, access,
      .axes = {exactly("batch", q[IG_AXIS_BATCH]), exactly("seq_q", q[IG_AXIS_ROW]),
               exactly("heads_q", problem->heads_q), exactly("dim_v", problem->dim_v)}};
}

static ig_tensor_rule like_lse(const ig_attention_problem *problem, const char *name,
                               ig_access access) {
  const int64_t *q = problem->args.q.shape;
  return (ig_tensor_rule){
      name, IG_TYPE(IG_F32), access, .optional = true,
      .axes = {exactly("batch", q[IG_AXIS_BATCH]), exactly("heads_q", problem->heads_q),
               exactly("seq_q", q[IG_AXIS_ROW])}};
}

static ig_status check_results(ig_call *call, ig_attention_problem *problem, pass which) {
  const ig_access access = which == FORWARD ? IG_WRITTEN : IG_READ;
  ig_tensor_rule o = like_o(problem, "attention.o", q_type_or_f32(problem), access);
  o.optional = which == MASK_EXPORT;
  IG_TRY(ig_check_tensor(call, &problem->args.o, &o));
  ig_tensor_rule lse = like_lse(problem, "attention.lse", access);
  lse.optional = which != BACKWARD;
  IG_TRY(ig_check_tensor(call, &problem->args.lse, &lse));
  const ig_tensor_rule max_logit = like_lse(problem, "attention.max_logit", access);
  IG_TRY(ig_check_tensor(call, &problem->args.max_logit, &max_logit));
  if (ig_present(&problem->args.lse_low) && !ig_present(&problem->args.lse)) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "attention.lse_low.ndim is %d; expected 0 (absent) without attention.lse",
                   problem->args.lse_low.ndim);
  }
  const ig_tensor_rule lse_low = like_lse(problem, "attention.lse_low", access);
  return ig_check_tensor(call, &problem->args.lse_low, &lse_low);
}

static ig_status check_attention(ig_call *call, const ig_attention *attention, pass which,
                                 ig_attention_problem *problem) {
#define AT(field) offsetof(ig_attention, field)
  static const size_t tensors[] = {AT(q),
                                   AT(k),
                                   AT(v),
                                   AT(o),
                                   AT(lse),
                                   AT(block_mask),
                                   AT(sink),
                                   AT(bias),
                                   AT(alibi),
                                   AT(cu_seqlens_q),
                                   AT(cu_seqlens_k),
                                   AT(seqlens_q),
                                   AT(seqlens_k),
                                   AT(rng),
                                   AT(max_logit),
                                   AT(lse_low),
                                   AT(page_table),
                                   AT(left_pad_q),
                                   AT(left_pad_k),
                                   AT(key_ranges),
                                   AT(key_ids),
                                   AT(key_weights),
                                   0};
#undef AT
  static const ig_struct_layout layout = {"attention", sizeof(ig_attention), tensors};
  IG_TRY(ig_copy_struct(&layout, attention, &problem->args));
  problem->grads = (ig_attention_grads){0};
  problem->sums_dv = false;
  IG_TRY(check_qkv(call, problem));
  IG_TRY(check_sequences(call, problem));
  IG_TRY(check_results(call, problem, which));
  IG_TRY(check_numbers(problem));
  IG_TRY(check_mask(&problem->args));
  IG_TRY(check_score_tensors(call, problem));
  IG_TRY(check_key_ranges(call, problem));
  IG_TRY(check_key_ids(call, problem, which));
  return check_starts(problem);
}

/* A gradient has the shape of what it is the gradient of, and is optional if that is. */
static ig_status check_gradient(ig_call *call, ig_tensor *gradient, ig_tensor_rule rule,
                                const ig_tensor *of, const char *of_name) {
  if (ig_present(gradient) && !ig_present(of)) {
    return ig_fail(IG_INVALID_ARGUMENT, "%s.ndim is %d; expected 0 (absent) without %s", rule.name,
                   gradient->ndim, of_name);
  }
  rule.access = IG_WRITTEN;
  for (int axis = 0; axis < of->ndim; axis++) rule.axes[axis].extent = of->shape[axis];
  return ig_check_tensor(call, gradient, &rule);
}

/* In a query, NULL pointers do not tell. Tensors of one shape usually have the same strides in any
 * case, so without key_ids those count as apart. */
static bool sums_dv(const ig_attention_problem *problem) {
  const ig_attention_grads *grads = &problem->grads;
  if (grads->dk.data == NULL && problem->dim_v == problem->dim && !ig_has_key_ids(problem)) {
    return false;
  }
  return ig_is_first_columns(&problem->args.v, &problem->args.k) &&
         ig_is_first_columns(&grads->dv, &grads->dk);
}

static ig_status check_gradients(ig_call *call, ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  ig_attention_grads *grads = &problem->grads;
  const unsigned types = q_type_or_f32(problem);
  const ig_tensor_rule dq = {"grads.dq", types,
                             .axes = {any("batch"), any("seq_q"), any("heads_q"), any("dim")}};
  IG_TRY(check_gradient(call, &grads->dq, dq, &args->q, "attention.q"));
  const ig_tensor_rule dk = {"grads.dk", types,
                             .axes = {any("batch"), any("seq_k"), any("heads_k"), any("dim")}};
  IG_TRY(check_gradient(call, &grads->dk, dk, &args->k, "attention.k"));
  const ig_tensor_rule dv = {"grads.dv", types,
                             .axes = {any("batch"), any("seq_k"), any("heads_k"), any("dim_v")}};
  const int operands = call->operand_count;
  IG_TRY(check_gradient(call, &grads->dv, dv, &args->v, "attention.v"));
  problem->sums_dv = call->operand_count > operands && sums_dv(problem);
  if (problem->sums_dv) call->operand_count = operands; /* dk stands for both */
  const ig_tensor_rule d_sink = {"grads.d_sink", IG_TYPE(IG_F32), .optional = true,
                                 .axes = {any("heads_q")}};
  IG_TRY(check_gradient(call, &grads->d_sink, d_sink, &args->sink, "attention.sink"));
  const ig_tensor_rule d_bias = {
      "grads.d_bias", types, .optional = true,
      .axes = {any("bias's batch"), any("bias's heads"), any("bias's seq_q"), any("seq_k")}};
  return check_gradient(call, &grads->d_bias, d_bias, &args->bias, "attention.bias");
}

ig_status ig_check_forward(ig_call *call, const ig_attention *attention,
                           ig_attention_problem *problem) {
  return check_attention(call, attention, FORWARD, problem);
}

ig_status ig_check_backward(ig_call *call, const ig_attention *attention,
                            const ig_attention_grads *grads, ig_attention_problem *problem) {
#define AT(field) offsetof(ig_attention_grads, field)
  static const size_t tensors[] = {AT(d_o), AT(d_lse),  AT(dq),     AT(dk),
                                   AT(dv),  AT(d_sink), AT(d_bias), 0};
#undef AT
  static const ig_struct_layout layout = {"grads", sizeof(ig_attention_grads), tensors};
  IG_TRY(check_attention(call, attention, BACKWARD, problem));
  IG_TRY(ig_copy_struct(&layout, grads, &problem->grads));
  IG_TRY(ig_check_bool("grads.accumulate", &problem->grads.accumulate));
  const ig_tensor_rule d_o = like_o(problem, "grads.d_o", q_type(problem), IG_READ);
  IG_TRY(ig_check_tensor(call, &problem->grads.d_o, &d_o));
  const ig_tensor_rule d_lse = like_lse(problem, "grads.d_lse", IG_READ);
  IG_TRY(ig_check_tensor(call, &problem->grads.d_lse, &d_lse));
  return check_gradients(call, problem);
}

ig_status ig_check_dropout_mask(ig_call *call, const ig_attention *attention, const ig_tensor *keep,
                                ig_attention_problem *problem, ig_tensor *checked_keep) {
  IG_TRY(check_attention(call, attention, MASK_EXPORT, problem));
  if (keep == NULL) return ig_fail(IG_INVALID_ARGUMENT, "keep is NULL; expected a tensor");
  *checked_keep = *keep;
  const ig_tensor_rule rule = {
      "keep", IG_TYPE(IG_U8), IG_WRITTEN,
      .axes = {exactly("sequences", problem->sequences), exactly("heads_q", problem->heads_q),
               exactly("seq_q", problem->max_q), exactly("seq_k", problem->max_k)}};
  return ig_check_tensor(call, checked_keep, &rule);
}
