/* Plans and launches the backward on Hopper. */
#include "bwd/ograd_dot_o/plan.h"
#include "bwd/common/family.h"
#include "bwd/sm90/deferral.h"
#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/group_parts.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"
#include "core/plan/tile_table.h"
#include "core/sm90/tile_map.h"

extern const ig_kernel ig_convert_dq;

enum {
  MOST_RUN = 8,
  LONGEST_GUESS = 128,
  PHASES = 4,
  DOCUMENT_STEPS = 12,
  FEW_WAVES = 6,
  LONG_CHAIN = 16,
  L2_BYTES_PER_SM = 384 << 10
};

typedef struct {
  ig_attention_plan *plan;
  ig_chosen_kernel chosen;
  const ig_tensor *outputs[IG_GRADIENTS];
  ig_sm90_backward_params main;
  int64_t counter_count; /* the ticket counter, those of deferred statistics, and the semaphores */
} backward_call;

static ig_side side_of(int gradient) { return gradient == IG_DQ ? IG_QUERIES : IG_KEYS; }

/* The rows of a side in the workspace, those of all sequences together. */
static int64_t accumulator_rows(const ig_geometry *geometry, ig_side side) {
  return (geometry->packed ? 1 : (int64_t)geometry->sequences) * geometry->rows[side];
}

/* Only the device knows how many of them a mask shows. Too large a guess makes items wait for each
 * other, and too small a one loses their queries from L2. Large blocks tend to be scattered, so
 * that L2 matters more. Other masks tend to be documents or trees, where waiting does. */
static int64_t likely_query_tiles(const backward_call *call, int64_t most) {
  const ig_attention_plan *plan = call->plan;
  if (!ig_has_tile_table(&plan->problem)) return most;
  if (!ig_present(&plan->problem.args.key_ranges)) {
    const int32_t *block = plan->terms.masks.blocks.size;
    /* A padding mask shows a key to all queries, or to none. */
    if (block[IG_QUERIES] >= plan->geometry.max_q) return ig_clamp(most, 1, LONGEST_GUESS);
    if (block[IG_KEYS] >= IG_KEY_TILE) return ig_clamp(most / 2, 1, LONGEST_GUESS);
  }
  return ig_clamp(most / 16, 1, DOCUMENT_STEPS);
}

/* Head sets are interleaved, so that a key tile starts some steps after the one whose splits of dQ
 * it must follow, and seldom waits for it. */
static ig_status order_work(backward_call *call) {
  ig_attention_plan *plan = call->plan;
  ig_sm90_backward_params *main = &call->main;
  const ig_geometry *geometry = &plan->geometry;
  const int64_t query_tiles = ig_tiles_for(
      geometry->max_q, (int64_t)call->chosen.rows * ig_stretch_tickets(main->parts.stretches));
  const int item_heads = (int)ig_tiles_for(main->parts.group_heads, main->parts.most_parts);
  const bool sparse = ig_has_tile_table(&plan->problem);
  const int64_t tiles =
      likely_query_tiles(call, ig_most_query_tiles(geometry, call->chosen.rows, query_tiles));
  const uint32_t sms = plan->device.sms;
  const int64_t most_steps = tiles * item_heads;
  const int64_t key_tiles = ig_clamp(ig_tiles_for(geometry->max_k, IG_KEY_TILE), 1, INT32_MAX);
  /* As under a causal mask, where each key tile meets fewer queries than the one before. */
  const bool shortens = plan->banded && !sparse && tiles * call->chosen.rows >= geometry->max_q;
  /* The key tiles of one block meet the same queries, which then stay in L2. */
  const uint32_t run = ig_clamp(plan->problem.args.block_k / IG_KEY_TILE, 1, MOST_RUN);
  const uint32_t band_steps = (sparse ? 3 * run : 4) * sms;
  /* In a few waves of long items, the first one's waiting and the last one's balance outweigh L2.
   */
  const double items =
      (double)geometry->sequences * geometry->heads_k * main->parts.most_parts * (double)key_tiles;
  const bool is_small = !sparse && items <= FEW_WAVES * sms && key_tiles >= LONG_CHAIN;
  const ig_work_rule rule = {
      .side = IG_KEYS,
      .tile_rows = IG_KEY_TILE,
      .sequence_head_sets =
          ig_clamp((int64_t)geometry->heads_k * main->parts.most_parts, 0, UINT32_MAX),
      .tile_steps = ig_clamp(ig_tiles_for(most_steps, key_tiles), item_heads, INT32_MAX),
      .most_steps = most_steps,
      .section_steps = plan->banded ? band_steps : 2 * sms,
      .last_items = is_small ? (uint32_t)items : (plan->banded ? sms : 0),
      .run = run,
      .parts = main->parts.most_parts,
      .part_items = sms,
      .phases = shortens ? PHASES : 1};
  return ig_plan_sequences(plan, 1, &rule, &main->schedule, NULL);
}

static int accumulator_columns(const backward_call *call, int gradient) {
  const int64_t dim = call->outputs[gradient]->shape[IG_AXIS_DIM];
  const int fitted =
      call->chosen.fitted_dims[gradient == IG_DV ? IG_VALUE_OPERAND : IG_SCORE_OPERAND];
  if (dim > IG_SLAB) return fitted != 0 ? fitted : 2 * IG_SLAB;
  if (dim <= 16) return dim <= 8 ? 8 : 16;
  return dim < 32 ? 32 : IG_SLAB;
}

static ig_status describe_accumulators(backward_call *call) {
  ig_attention_plan *plan = call->plan;

  call->counter_count = 1 + ig_deferred_counters(plan);
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    const ig_tensor *output = call->outputs[gradient];
    const int64_t rows = accumulator_rows(&plan->geometry, side_of(gradient));
    const int64_t tiles = rows / IG_GRADIENT_TILE_ROWS + plan->geometry.sequences;
    ig_gradient_accumulator *accumulator = &call->main.accumulators[gradient];
    *accumulator = (ig_gradient_accumulator){
        .rows = rows,
        .first_semaphore = (uint32_t)call->counter_count,
        .tiles = (uint32_t)tiles,
        .slabs = (int32_t)ig_tiles_for(output->shape[IG_AXIS_DIM], IG_SLAB),
        .columns = accumulator_columns(call, gradient),
        .fused = !plan->problem.grads.accumulate && output->dtype != IG_F32 &&
                 ig_rows_in_vectors(output),
        .scale = gradient == IG_DV ? plan->terms.dropout.keep_scale : (float)plan->problem.scale};
    const int64_t planes = output->shape[IG_AXIS_HEAD] * accumulator->slabs;
    const bool split =
        gradient == IG_DQ ? plan->geometry.max_k > IG_KEY_TILE : ig_has_parts(&call->main.parts);
    if (split || !accumulator->fused) {
      accumulator->values = ig_plan_take(
          plan, rows, output->shape[IG_AXIS_HEAD] * accumulator->columns * sizeof(float));
    }
    if (!split || planes == 0) continue;
    if (tiles > (UINT32_MAX - call->counter_count) / planes) {
      return ig_fail(IG_UNSUPPORTED, "grads: 2^32 or more tiles of 64 rows by 64 columns");
    }
    call->counter_count += planes * tiles;
  }
  call->main.counters = ig_plan_take(plan, call->counter_count, sizeof *call->main.counters);
  return IG_OK;
}

static ig_status encode_maps(backward_call *call) {
  const ig_attention_problem *problem = &call->plan->problem;
  ig_sm90_backward_params *main = &call->main;
  const int longest[IG_SIDES] = {main->geometry.max_q, main->geometry.max_k};
  IG_TRY(ig_map_rows(&problem->args.q, longest[IG_QUERIES], call->chosen.rows, &main->q));
  IG_TRY(ig_map_rows(&problem->grads.d_o, longest[IG_QUERIES], call->chosen.rows, &main->d_o));
  IG_TRY(ig_map_rows(&problem->args.k, longest[IG_KEYS], IG_KEY_TILE, &main->k));
  IG_TRY(ig_map_rows(&problem->args.v, longest[IG_KEYS], IG_KEY_TILE, &main->v));
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    if (!main->accumulators[gradient].fused) continue;
    IG_TRY(ig_map_rows(call->outputs[gradient], longest[side_of(gradient)], IG_WARP_ROWS,
                       &main->outputs[gradient]));
  }
  return IG_OK;
}

/* Gradients that outgrow L2 will not be found there afterwards, and would only push out the sums of
 * dQ. So would K and V, where one item reads each tile. */
static void choose_streaming(backward_call *call) {
  double bytes = 0;
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    const int64_t *shape = call->outputs[gradient]->shape;
    bytes += 2.0 * (double)call->main.accumulators[gradient].rows * (double)shape[IG_AXIS_HEAD] *
             (double)shape[IG_AXIS_DIM];
  }
  call->main.streams_gradients = bytes > (double)L2_BYTES_PER_SM * call->plan->device.sms;
  call->main.streams_keys = call->main.streams_gradients && !ig_has_parts(&call->main.parts);
}

static ig_status convert(const backward_call *call, int gradient) {
  static const char *const names[] = {[IG_DQ] = "dq", [IG_DK] = "dk", [IG_DV] = "dv"};
  ig_note_kernels("convert %s", names[gradient]);
  ig_attention_plan *plan = call->plan;
  const ig_convert_dq_params params = {.output = *call->outputs[gradient],
                                       .accumulator = call->main.accumulators[gradient],
                                       .geometry = plan->geometry,
                                       .blocks = ig_row_blocks(&plan->geometry, side_of(gradient)),
                                       .table = call->main.tables[IG_QUERIES],
                                       .side = side_of(gradient),
                                       .tile_rows = call->chosen.rows,
                                       .accumulate = plan->problem.grads.accumulate};
  return ig_plan_launch_rows(plan, &ig_convert_dq,
                             params.blocks * params.output.shape[IG_AXIS_HEAD], &params);
}

ig_status ig_backward_sm90(ig_attention_plan *plan, ig_stats_table *stats) {
  const ig_attention_grads *grads = &plan->problem.grads;
  backward_call call = {.plan = plan,
                        .chosen = ig_choose_kernel(plan, IG_PASS_backward, INT32_MAX),
                        .outputs = {&grads->dq, &grads->dk, &grads->dv}};
  ig_sm90_backward_params *main = &call.main;
  ig_choose_fitted(plan, IG_FAMILY_sm90, &call.chosen);
  main->parts = ig_group_parts_of(plan, call.chosen.rows, true);
  main->ascends = !plan->banded;
  IG_TRY(order_work(&call));
  IG_TRY(describe_accumulators(&call));
  const int rows = call.chosen.rows;
  IG_TRY(ig_plan_tile_table(plan, IG_QUERIES, rows, IG_KEY_TILE, &main->tables[IG_QUERIES]));
  IG_TRY(ig_plan_tile_table(plan, IG_KEYS, IG_KEY_TILE, rows, &main->tables[IG_KEYS]));
  main->deferred = ig_defer_stats(plan, call.chosen.tier, main);
  /* Whether a block mask skips a sequence's last tile can depend on blocks past its end. So a
   * skipped row gets the signed zero that a visited one would. */
  ig_ograd_dot_o_params first = {.dq = main->accumulators[IG_DQ].fused ? grads->dq : (ig_tensor){0},
                                 .dq_zero = 0 * main->accumulators[IG_DQ].scale,
                                 .tile_rows = rows,
                                 .defers = main->deferred.blocks > 0,
                                 .counters = main->counters,
                                 .counter_count = call.counter_count};
  IG_TRY(ig_ograd_dot_o(plan, call.chosen.tier, &main->tables[IG_QUERIES], &first));
  *stats = first.stats;
  if (plan->dry) return IG_OK;

  main->stats = first.stats;
  main->geometry = plan->geometry;
  main->terms = ig_terms_in_tier(plan, call.chosen.tier);
  choose_streaming(&call);
  IG_TRY(encode_maps(&call));
  ig_note_variant(plan, &call.chosen);
  if (first.defers) {
    ig_note_kernels("deferred statistics");
    ig_plan_no_overlap(plan);
  }
  IG_TRY(ig_plan_launch(plan, call.chosen.kernel,
                        ig_clamp(main->schedule.most_items, 1, plan->device.sms), main));
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    if (!main->accumulators[gradient].fused) IG_TRY(convert(&call, gradient));
  }
  return IG_OK;
}
