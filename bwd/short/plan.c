/* Plans and launches the backward for short sequences. */
#include "bwd/ograd_dot_o/plan.h"
#include "bwd/short/short.h"
#include "core/base/report.h"
#include "core/plan/group_parts.h"
#include "core/plan/operands.h"
#include "core/plan/staging.h"
#include "core/portable/params.h"

#define DECLARE(...) IG_DECLARE_SHORT_KERNEL(ig_short_backward, __VA_ARGS__)
#define KERNEL(...) IG_SHORT_KERNEL(ig_short_backward, __VA_ARGS__)
IG_SHORT_KERNELS(DECLARE)
static const ig_short_kernel kernels[] = {IG_SHORT_KERNELS(KERNEL){0}};

static ig_block_size lay_out(const ig_attention_plan *plan, const ig_short_kernel *kernel,
                             ig_short_backward_params *params) {
  const int64_t rows[IG_SIDES] = {plan->geometry.max_q, plan->geometry.max_k};
  const int64_t dims[IG_OPERANDS] = {ig_short_columns(plan, kernel, IG_SCORE_OPERAND),
                                     ig_short_columns(plan, kernel, IG_VALUE_OPERAND)};
  params->fragments = (int32_t)ig_tiles_for(rows[rows[1] > rows[0]], IG_WARP_ROWS);
  params->slabs = (int32_t)ig_tiles_for(dims[dims[1] > dims[0]], IG_SLAB);
  ig_block_size size = {32 * params->fragments * params->slabs, 0};
  for (int side = 0; side < IG_SIDES; side++) {
    for (int operand = 0; operand < IG_OPERANDS; operand++) {
      params->operands[side][operand] = ig_add_short_tile(&size, rows[side], dims[operand]);
    }
  }
  params->weights = ig_add_short_tile(&size, rows[IG_QUERIES], rows[IG_KEYS]);
  params->d_scores = ig_add_short_tile(&size, rows[IG_QUERIES], rows[IG_KEYS]);
  return size;
}

static bool takes_rounded_vectors(const ig_tensor *gradient) {
  return gradient->dtype != IG_F32 && ig_rows_in_vectors(gradient);
}

const ig_short_kernel *ig_choose_short_backward(ig_attention_plan *plan) {
  const ig_attention_grads *grads = &plan->problem.grads;
  const ig_short_kernel *kernel =
      ig_is_short(&plan->geometry) ? ig_choose_short(plan, kernels) : NULL;
  if (kernel == NULL || grads->accumulate || !takes_rounded_vectors(&grads->dq) ||
      !takes_rounded_vectors(&grads->dk) || !takes_rounded_vectors(&grads->dv)) {
    return NULL;
  }
  ig_short_backward_params params;
  const ig_block_size size = lay_out(plan, kernel, &params);
  /* A family's other tiers have arithmetic of their own, and a group in parts has another order. */
  const bool has_bits =
      (kernel->tier == IG_TIER_plain ||
       ig_choose_kernel(plan, IG_PASS_backward, INT32_MAX).tier == IG_TIER_full) &&
      ig_group_parts_of(plan, IG_SHORT_ROWS, false).most_parts == 1;
  const bool fits =
      size.threads <= kernel->kernel->threads && size.shared_bytes <= IG_SHORT_SHARED_BYTES;
  return has_bits && fits && ig_has_whole_gpu(plan) ? kernel : NULL;
}

/* A block must hold all of one part, and no other. A softcap's slope is in dS, and not in d_bias.
 */
static bool makes_bias_parts(const ig_attention_plan *plan, const ig_bias_parts *bias) {
  return ig_only_sequences_share(plan, bias) && plan->geometry.heads_q == plan->geometry.heads_k &&
         plan->terms.softcap == 0;
}

ig_status ig_backward_short(ig_attention_plan *plan, const ig_short_kernel *kernel,
                            ig_stats_table *stats, ig_bias_parts *bias) {
  const ig_attention_grads *grads = &plan->problem.grads;
  const ig_variant *variant = plan->variant;
  const ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_backward, INT32_MAX);
  IG_TRY(ig_plan_short_sequences(plan));
  ig_ograd_dot_o_params first = {0};
  IG_TRY(ig_ograd_dot_o(plan, chosen.tier, &(ig_tile_table){0}, &first));
  *stats = first.stats;
  const float scale = (float)plan->problem.scale;
  ig_short_backward_params params = {
      .inputs = ig_inputs_of(plan),
      .outputs = {[IG_DQ] = ig_output_of(&grads->dq, scale, false),
                  [IG_DK] = ig_output_of(&grads->dk, scale, false),
                  [IG_DV] = ig_output_of(&grads->dv, plan->terms.dropout.keep_scale, false)},
      .stats = first.stats,
      .group_heads = plan->geometry.heads_q / plan->geometry.heads_k,
      .step_rows =
          variant->family == IG_FAMILY_portable
              ? ig_portable_step(IG_JOB_dk_dv, false, variant->dim, chosen.tier, chosen.rows)
              : IG_SHORT_ROWS,
      .hides_weights =
          variant->family == IG_FAMILY_sm90 || ig_choose_fitted(plan, IG_FAMILY_sm90_wide, NULL)};
  params.inputs.terms = ig_terms_in_tier(plan, chosen.tier);
  ig_block_size size = lay_out(plan, kernel, &params);
  ig_block_size with_bias = size;
  params.bias_sums = ig_add_short_tile(&with_bias, plan->geometry.max_q,
                                       32 * ig_tiles_for(plan->geometry.max_k, 16));
  bias->are_made = makes_bias_parts(plan, bias) && with_bias.shared_bytes <= IG_SHORT_SHARED_BYTES;
  if (bias->are_made) size = with_bias;
  params.bias = *bias;
  params.run = bias->are_made ? bias->runs[IG_AXIS_BATCH] : 1;
  ig_note_short(plan);
  return ig_plan_launch_sized(
      plan, kernel->kernel,
      ig_tiles_for(plan->geometry.sequences, params.run) * plan->geometry.heads_k, size, &params);
}
