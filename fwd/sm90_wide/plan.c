/* Plans and launches the forward for wide heads and for short queries. */
#include <string.h>

#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"
#include "core/sm90/tile_map.h"
#include "core/sm90_wide/plan.h"
#include "fwd/common/family.h"
#include "fwd/common/tickets.h"
#include "fwd/sm90_wide/params.h"

/* Packed rows are counted in an int. */
enum { MOST_PACKED_HEADS = 1 << 20 };

/* A group's heads share a tile unless an option tells them apart. */
static int packed_heads(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  if (!ig_has_short_queries(problem) || problem->heads_q == 0 || args->dropout != 0 ||
      ig_present(&args->bias) || ig_present(&args->alibi) || args->block_mask.shape[1] > 1) {
    return 1;
  }
  const int64_t group = problem->heads_q / problem->heads_k;
  return group <= MOST_PACKED_HEADS ? (int)group : 1;
}

/* V is K, or its first columns. */
static bool values_are_keys(const ig_attention_problem *problem) {
  const ig_tensor *k = &problem->args.k;
  const ig_tensor *v = &problem->args.v;
  return k->data == v->data && problem->dim_v <= problem->dim &&
         memcmp(k->strides, v->strides, sizeof k->strides) == 0;
}

ig_status ig_forward_sm90_wide(ig_attention_plan *plan, const ig_forward_statistics *statistics) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_forward, INT32_MAX);
  ig_wide_forward_params params = {.wide = {.pack = packed_heads(problem),
                                            .values_transposed = ig_takes_transposed_values(plan)},
                                   .statistics = *statistics};
  ig_wide_params *wide = &params.wide;
  wide->values_are_keys = !wide->values_transposed && values_are_keys(problem);
  uint32_t *tickets = ig_plan_tickets(plan);
  const ig_wide_request request = {IG_JOB_output, &problem->args.o, plan->terms.dropout.keep_scale,
                                   ig_has_short_queries(problem)};
  IG_TRY(ig_wide_plan(plan, 1, &request, tickets, wide));
  const uint32_t items = wide->jobs[0].schedule.most_items;
  if (plan->dry || items == 0) return IG_OK;

  if (wide->pack == 1) IG_TRY(ig_wide_map(IG_QUERIES, IG_SCORE_OPERAND, wide));
  IG_TRY(ig_wide_map(IG_KEYS, IG_SCORE_OPERAND, wide));
  if (wide->values_transposed) {
    const ig_tensor by_key = ig_transposed(problem->args.v);
    IG_TRY(ig_map_whole(&by_key, IG_WIDE_ROWS, &wide->maps[IG_KEYS][IG_VALUE_OPERAND]));
  } else if (!wide->values_are_keys) {
    IG_TRY(ig_wide_map(IG_KEYS, IG_VALUE_OPERAND, wide));
  }
  ig_note_variant(plan, chosen.tier);
  if (wide->pack > 1) ig_note_kernels("pack %d heads", wide->pack);
  if (wide->values_are_keys) ig_note_kernels("v is k");
  IG_TRY(ig_start_tickets(plan, tickets, items, &wide->tickets));
  return ig_plan_launch(plan, chosen.kernel, ig_clamp(items, 1, plan->device.sms), &params);
}
