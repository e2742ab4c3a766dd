#include "bwd/topk/waves.h"

#include "core/base/report.h"

/* A block is a whole number of turns of an H100's multiprocessors. */
enum { TURN_QUERIES = 132, MOST_TURNS = 8 };
enum { USUAL_SLOTS = 2048 };
static const int64_t block_bytes = 1670000000, wave_bytes = 320000000;

/* It decides the order of dK and dV. Callers pad their slots to suit the batch, so it is the same
 * for all counts up to the usual one. */
static int64_t block_rows(int64_t slots, int64_t slot_bytes) {
  const int64_t padded = ig_clamp(ig_tiles_for(slots, USUAL_SLOTS), 1, INT32_MAX) * USUAL_SLOTS;
  const int64_t rows = block_bytes / padded / slot_bytes;
  if (rows < TURN_QUERIES) return ig_clamp(rows, 1, TURN_QUERIES);
  return ig_clamp(rows / TURN_QUERIES, 1, MOST_TURNS) * TURN_QUERIES;
}

ig_status ig_plan_waves(const ig_attention_plan *plan, const ig_topk_backward_params *params,
                        ig_waves *waves) {
  const ig_topk_inputs *inputs = &params->inputs;
  const ig_shares *shares = &params->shares;
  const ig_geometry *geometry = &inputs->geometry;
  if (ig_tiles_for(inputs->group, IG_PART_HEADS) * inputs->slots > INT32_MAX) {
    return ig_fail(
        IG_UNSUPPORTED,
        "attention.key_ids: slots times a GQA group's heads, counted in runs of %d, must "
        "be under 2^31",
        IG_PART_HEADS);
  }
  const int64_t slot_entries = ig_tiles_for(inputs->group, shares->heads);
  const size_t share_bytes = (size_t)shares->width * (shares->is_f32 ? 4 : 2);
  const size_t weight_bytes =
      (size_t)IG_OPERANDS * params->stored_heads * ig_dtype_bytes(plan->problem.args.q.dtype);
  const int64_t slot_bytes =
      ig_clamp(slot_entries, 1, INT32_MAX) * (int64_t)(share_bytes + weight_bytes);
  const int64_t block = block_rows(inputs->slots, slot_bytes);
  const int64_t rows = ig_clamp(geometry->rows[IG_QUERIES], 0, block);
  const int64_t plane_bytes =
      rows * inputs->slots * slot_bytes + (int64_t)geometry->rows[IG_KEYS] * shares->width * 4;
  const int64_t planes = ig_clamp(wave_bytes / (plane_bytes + 1), 1, inputs->wave.planes);
  const bool has_offsets = geometry->packed || ig_present(&plan->problem.args.left_pad_q);
  *waves = (ig_waves){
      .first = {.planes = (uint32_t)planes, .rows = (int32_t)rows, .block_rows = (int32_t)block},
      .planes = inputs->wave.planes,
      .has_overhangs = has_offsets,
      .entries = planes * rows * slot_entries * inputs->slots,
      .share_bytes = share_bytes,
      .weight_bytes = weight_bytes};
  return IG_OK;
}

bool ig_next_rows(const ig_waves *waves, const ig_geometry *geometry, ig_wave *wave) {
  if (geometry->rows[IG_QUERIES] - wave->first_row <= wave->block_rows) return false;
  wave->overhangs = waves->has_overhangs && !wave->overhangs;
  if (!wave->overhangs) wave->first_row += wave->block_rows;
  return true;
}
