/* Plans and launches the forward for short sequences. */
#include "core/base/report.h"
#include "core/plan/operands.h"
#include "core/plan/staging.h"
#include "fwd/common/family.h"
#include "fwd/short/short.h"

#define DECLARE_SHORT(...) IG_DECLARE_SHORT_KERNEL(ig_short_forward, __VA_ARGS__)
#define DECLARE_FEW(...) IG_DECLARE_SHORT_KERNEL(ig_few_keys_forward, __VA_ARGS__)
#define SHORT(...) IG_SHORT_KERNEL(ig_short_forward, __VA_ARGS__)
#define FEW(...) IG_SHORT_KERNEL(ig_few_keys_forward, __VA_ARGS__)
IG_SHORT_KERNELS(DECLARE_SHORT)
IG_NARROW_SHORT_KERNELS(DECLARE_FEW)
static const ig_short_kernel for_short[] = {IG_SHORT_KERNELS(SHORT){0}};
static const ig_short_kernel for_few_keys[] = {IG_NARROW_SHORT_KERNELS(FEW){0}};

/* A block reads K and V once for so many fragments. */
enum { MOST_RUN = 32 };

static int64_t fragments_of(const ig_geometry *geometry) {
  return ig_tiles_for(geometry->max_q, IG_WARP_ROWS) * (geometry->heads_q / geometry->heads_k);
}

static ig_block_size lay_out(const ig_attention_plan *plan, const ig_short_kernel *kernel,
                             ig_short_forward_params *params) {
  const ig_geometry *geometry = &plan->geometry;
  params->warps = (int32_t)ig_clamp(fragments_of(geometry), 1, IG_SHORT_FORWARD_WARPS);
  ig_block_size size = {32 * params->warps, 0};
  params->q = ig_add_short_tile(&size, (int64_t)params->warps * IG_WARP_ROWS,
                                ig_short_columns(plan, kernel, IG_SCORE_OPERAND));
  for (ig_operand operand = 0; operand < IG_OPERANDS; operand++) {
    params->keys[operand] =
        ig_add_short_tile(&size, geometry->max_k, ig_short_columns(plan, kernel, operand));
  }
  return size;
}

/* Under a mask, its tiles would have to be hidden from the same rows as the family's, or a NaN
 * could spread further. */
static bool has_few_keys(const ig_attention_plan *plan) {
  const ig_geometry *geometry = &plan->geometry;
  const double fragments =
      (double)ig_tiles_for(geometry->max_q, IG_WARP_ROWS) * geometry->heads_q * geometry->sequences;
  return plan->variant->family == IG_FAMILY_sm90 && !plan->banded &&
         geometry->max_k <= IG_FEW_KEYS && plan->problem.args.kv_splits <= 1 &&
         fragments <= INT32_MAX / 2 && !ig_takes_transposed_values(plan);
}

/* Without wgmma a score takes longer, so it pays only where the family's tiles are mostly padding.
 */
static bool saves_padding(const ig_geometry *geometry, const ig_short_kernel *kernel) {
  const double time = kernel->width == 32 ? 1.3 : 1.7;
  const int64_t own = ig_tiles_for(geometry->max_q, IG_WARP_ROWS) * IG_WARP_ROWS *
                      ig_tiles_for(geometry->max_k, 32) * 32;
  const int64_t tiles =
      ig_tiles_for(geometry->max_q, IG_KEY_TILE) * ig_tiles_for(geometry->max_k, IG_KEY_TILE);
  return time * (double)own < (double)tiles * IG_KEY_TILE * IG_KEY_TILE;
}

const ig_short_kernel *ig_choose_short_forward(ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_short_kernel *kernel = NULL;
  if (ig_is_short(&plan->geometry)) {
    kernel = ig_choose_short(plan, for_short);
  } else if (has_few_keys(plan)) {
    kernel = ig_choose_short(plan, for_few_keys);
    if (kernel != NULL && !saves_padding(&plan->geometry, kernel)) kernel = NULL;
  }
  /* The family serves a small call on a cache in one launch, and alone has the softcap's cubic. */
  ig_short_forward_params params;
  const bool serves = kernel != NULL && problem->args.o.dtype != IG_F32 &&
                      !(ig_has_lengths(problem) && ig_continues_cache(problem)) &&
                      ig_terms_in_tier(plan, IG_TIER_full).cubic.gain == 0 &&
                      lay_out(plan, kernel, &params).shared_bytes <= IG_SHORT_SHARED_BYTES;
  return serves && ig_has_whole_gpu(plan) ? kernel : NULL;
}

ig_status ig_forward_short(ig_attention_plan *plan, const ig_short_kernel *kernel) {
  const ig_geometry *geometry = &plan->geometry;
  IG_TRY(ig_plan_short_sequences(plan));
  const int64_t groups = (int64_t)geometry->sequences * geometry->heads_k;
  const int64_t fragments = fragments_of(geometry);
  const int64_t fair =
      ig_tiles_for(groups * fragments, 3LL * IG_SHORT_FORWARD_WARPS * plan->device.sms);
  const int64_t run = ig_clamp(fair * IG_SHORT_FORWARD_WARPS, 1, MOST_RUN);
  ig_short_forward_params params = {.inputs = ig_inputs_of(plan),
                                    .outputs = ig_forward_outputs_of(plan),
                                    .group_heads = geometry->heads_q / geometry->heads_k,
                                    .run = (int32_t)run,
                                    .runs = (int32_t)ig_tiles_for(fragments, run)};
  params.inputs.terms =
      ig_terms_in_tier(plan, kernel->tier == IG_TIER_plain ? IG_TIER_plain : IG_TIER_full);
  const ig_block_size size = lay_out(plan, kernel, &params);
  ig_note_short(plan);
  return ig_plan_launch_sized(plan, kernel->kernel, groups * params.runs, size, &params);
}
