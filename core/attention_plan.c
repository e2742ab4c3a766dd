#include "core/attention_plan.h"

#include <float.h>
#include <math.h>

#include "core/report.h"
#include "core/tensor.h"
#include "core/tile_map.h"
#include "core/variants.h"

#define VARIANT(family, dtype, dim, forward_rows, backward_rows) \
  {#family " " #dtype " d" #dim, IG_DTYPE_##dtype, dim, forward_rows, backward_rows},
static const ig_variant variants[] = {IG_ATTENTION_VARIANTS(VARIANT)};

static const char *unserved_field(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  const struct {
    bool used;
    const char *name;
  } fields[] = {
      {args->softcap != 0, "softcap"},
      {ig_present(&args->block_mask), "block_mask"},
      {ig_present(&args->sink), "sink"},
      {ig_present(&args->bias), "bias"},
      {ig_present(&args->alibi), "alibi"},
      {problem->packed, "cu_seqlens_q"},
      {ig_present(&args->seqlens_q), "seqlens_q"},
      {ig_present(&args->seqlens_k), "seqlens_k"},
      {args->dropout != 0, "dropout"},
      {args->q_start != 0, "q_start"},
      {args->k_start != 0, "k_start"},
      {args->kv_splits > 1, "kv_splits"},
      {ig_present(&args->max_logit), "max_logit"},
      {ig_present(&problem->grads.d_lse), "d_lse"},
      {problem->dim_v != problem->dim, "v with another dim than q"},
      {problem->max_q != args->q.shape[IG_AXIS_ROW], "max_seqlen_q"},
      {problem->max_k != args->k.shape[IG_AXIS_ROW], "max_seqlen_k"},
  };
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
    if (fields[i].used) return fields[i].name;
  }
  return NULL;
}

static ig_status choose_variant(const ig_attention_problem *problem, ig_attention_plan *plan) {
  for (int i = 0; i < (int)(sizeof variants / sizeof *variants); i++) {
    if (variants[i].dtype == problem->args.q.dtype && variants[i].dim == problem->dim) {
      plan->variant_index = i;
      plan->variant = &variants[i];
      return IG_OK;
    }
  }
  return ig_fail(IG_UNSUPPORTED, "q is %s with dim %lld; the GPU takes bf16 and f16, dim 64 or 128",
                 ig_dtype_name(problem->args.q.dtype), (long long)problem->dim);
}

static int32_t window_reach(int64_t keys) {
  return keys < 0 || keys > IG_NO_BOUND ? IG_NO_BOUND : (int32_t)keys;
}

static ig_geometry geometry_of(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  ig_geometry geometry = {.sequences = (int32_t)problem->sequences,
                          .heads_q = (int32_t)problem->heads_q,
                          .heads_k = (int32_t)problem->heads_k,
                          /* Without query heads there are no queries to load. */
                          .max_q = problem->heads_q > 0 ? (int32_t)problem->max_q : 0,
                          .max_k = (int32_t)problem->max_k,
                          .low = -IG_NO_BOUND,
                          .high = args->mask == IG_MASK_CAUSAL ? 0 : IG_NO_BOUND,
                          .bottom_right = args->align == IG_ALIGN_BOTTOM_RIGHT};
  if (args->mask == IG_MASK_WINDOW) {
    geometry.low = -window_reach(args->window_left);
    geometry.high = window_reach(args->window_right);
    geometry.sink_keys = (int32_t)ig_clamp(args->sink_tokens, 0, IG_MAX_SEQLEN);
  }
  return geometry;
}

ig_status ig_plan_attention(const ig_context *context, const ig_attention_problem *problem,
                            ig_attention_plan *plan) {
  IG_TRY(ig_device_open(context, &plan->device));
  if (context->backend != IG_CUDA || plan->device.arch != 90) {
    return ig_fail(IG_UNSUPPORTED,
                   "context.backend: attention has only sm90 kernels, for IG_CUDA on Hopper");
  }
  const char *field = unserved_field(problem);
  if (field != NULL) return ig_fail(IG_UNSUPPORTED, "%s is not served on the GPU", field);
  IG_TRY(choose_variant(problem, plan));
  IG_TRY(ig_require_mappable(&problem->args.q, "q"));
  IG_TRY(ig_require_mappable(&problem->args.k, "k"));
  IG_TRY(ig_require_mappable(&problem->args.v, "v"));
  IG_TRY(ig_require_mappable(&problem->args.o, "o"));
  plan->geometry = geometry_of(problem);
  plan->banded = problem->args.mask != IG_MASK_NONE;
  return IG_OK;
}

ig_status ig_require_mappable(const ig_tensor *tensor, const char *name) {
  if (ig_mappable(tensor)) return IG_OK;
  return ig_fail(IG_UNSUPPORTED,
                 "%s: the GPU needs a 16-bit type, a last stride of 1, and a start and other "
                 "strides that are multiples of 16 bytes and not negative",
                 name);
}

ig_status ig_order_work(int64_t lanes, int64_t tiles, int64_t group, int64_t last_group,
                        ig_work_order *order) {
  if (tiles > 0 && lanes > INT32_MAX / tiles) {
    return ig_fail(IG_UNSUPPORTED, "q, k: sequences times heads times tiles must be under 2^31");
  }
  *order = (ig_work_order){.lanes = tiles > 0 ? (uint32_t)lanes : 0, .tiles = (uint32_t)tiles};
  order->group = (uint32_t)ig_clamp(group, 1, order->lanes);
  order->last_group = (uint32_t)ig_clamp(last_group, 1, order->lanes);
  return IG_OK;
}

float ig_scale_log2(double scale) {
  return (float)copysign(fmin(fmax(fabs(scale) * M_LOG2E, FLT_MIN), FLT_MAX), scale);
}
