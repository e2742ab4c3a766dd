/* Plans and launches the forward for wide heads. */
#include "core/sm90_wide/plan.h"
#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/key_splits.h"
#include "core/plan/staging.h"
#include "core/sm90/tile_map.h"
#include "fwd/common/family.h"
#include "fwd/common/tickets.h"
#include "fwd/sm90_wide/params.h"

ig_status ig_forward_sm90_wide(ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_forward, INT32_MAX);
  ig_wide_forward_params params = {.wide = {.key_box_rows = ig_key_box_rows(problem, IG_WIDE_ROWS),
                                            .pack = ig_heads_to_pack(problem),
                                            .values_transposed = ig_takes_transposed_values(plan)},
                                   .outputs = ig_forward_outputs_of(plan)};
  ig_wide_params *wide = &params.wide;
  wide->values_are_keys = !wide->values_transposed && ig_values_are_keys(problem);
  uint32_t *tickets = ig_plan_tickets(plan);
  const bool has_one_tile = (int64_t)plan->geometry.max_q * wide->pack <= IG_WIDE_ROWS;
  /* Two tall tiles of such heads would save no product, and their short pipeline starves a decode.
   */
  const bool is_latent = wide->pack > 1 && problem->dim_v > (int64_t)IG_WIDE_RUN * IG_SLAB;
  const bool has_few_rows = has_one_tile || is_latent || wide->values_transposed;
  const ig_wide_request request = {IG_JOB_output, &problem->args.o, 1, has_few_rows};
  IG_TRY(ig_wide_plan(plan, 1, &request, tickets, wide));
  const uint32_t items = wide->jobs[0].schedule.most_items;
  if (plan->dry || items == 0) return IG_OK;

  wide->streams_keys = has_one_tile && ig_may_stream_keys(problem, wide->pack);
  params.check = ig_inline_check_of(plan);
  wide->inputs.terms = ig_terms_in_tier(plan, chosen.tier);
  ig_tile_map *maps = wide->maps[IG_KEYS];
  if (wide->pack == 1) IG_TRY(ig_wide_map(IG_QUERIES, IG_SCORE_OPERAND, wide));
  IG_TRY(ig_map_keys(plan, &problem->args.k, IG_WIDE_ROWS, &maps[IG_SCORE_OPERAND]));
  if (wide->values_transposed) {
    const ig_tensor by_key = ig_transposed(problem->args.v);
    IG_TRY(ig_map_whole(&by_key, IG_WIDE_ROWS, &maps[IG_VALUE_OPERAND]));
  } else if (!wide->values_are_keys) {
    IG_TRY(ig_map_keys(plan, &problem->args.v, IG_WIDE_ROWS, &maps[IG_VALUE_OPERAND]));
  }
  ig_note_variant(plan, &chosen);
  if (wide->pack > 1) ig_note_kernels("pack %d heads", wide->pack);
  if (wide->values_are_keys) ig_note_kernels("v is k");
  IG_TRY(ig_start_tickets(plan, tickets, items, &wide->tickets));
  return ig_plan_launch(plan, chosen.kernel, ig_clamp(items, 1, plan->device.sms), &params);
}
