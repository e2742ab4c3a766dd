#include "bwd/pages/pages.h"

#include "bwd/scatter/sort.h"
#include "core/base/report.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"

extern const ig_kernel ig_list_pages, ig_gather_pages_kernel, ig_clear_gradients,
    ig_sum_into_pages_kernel;

static int64_t staged_rows(const ig_geometry *geometry) {
  return (int64_t)geometry->sequences * geometry->max_k;
}

static int64_t listed_slots(const ig_page_lists *lists) {
  return (int64_t)lists->geometry.sequences * lists->slots;
}

static ig_status list_pages(ig_attention_plan *plan, ig_list_pages_params *params) {
  IG_TRY(ig_check_lengths(plan));
  const ig_geometry *geometry = &plan->geometry;
  ig_page_lists *lists = &params->lists;
  *lists = (ig_page_lists){.pages = ig_pages_of(&plan->problem), .geometry = *geometry};
  const int64_t slots = ig_tiles_for(geometry->max_k + lists->pages.rows - 1, lists->pages.rows);
  lists->slots = (int32_t)ig_clamp(slots, 0, plan->problem.args.page_table.shape[1]);
  if (staged_rows(geometry) > IG_MAX_PACKED_ROWS || listed_slots(lists) > IG_MAX_PACKED_ROWS) {
    return ig_fail(IG_UNSUPPORTED,
                   "attention.page_table: %d sequences of up to %d keys; the backward takes %d "
                   "keys in all, so give a lower max_seqlen_k",
                   geometry->sequences, geometry->max_k, IG_MAX_PACKED_ROWS);
  }
  lists->ids = ig_plan_take(plan, listed_slots(lists), sizeof *lists->ids);
  if (geometry->packed) {
    params->offsets = ig_plan_take(plan, (int64_t)geometry->sequences + 1, sizeof *params->offsets);
  }
  return ig_plan_launch_rows(plan, &ig_list_pages, ig_tiles_for(listed_slots(lists), 32), params);
}

static ig_staged_pages stage(ig_attention_plan *plan, const ig_tensor *paged, ig_dtype dtype) {
  ig_tensor like = *paged;
  like.dtype = dtype;
  like.shape[IG_AXIS_BATCH] = 1;
  like.shape[IG_AXIS_ROW] = staged_rows(&plan->geometry);
  /* ig_staged_like would broadcast any axis whose stride is 0. */
  for (int axis = 0; axis < IG_AXIS_DIM; axis++) like.strides[axis] = like.shape[axis] > 1;
  return (ig_staged_pages){*paged, ig_staged_like(plan, &like), ig_rows_in_vectors(paged)};
}

/* For a V or dV that is the first columns of `whole`. Without heads, the kernels pass over it. */
static ig_staged_pages first_columns(ig_staged_pages whole, int64_t columns) {
  whole.paged.shape[IG_AXIS_HEAD] = 0;
  whole.staged.shape[IG_AXIS_DIM] = columns;
  return whole;
}

/* The staged rows in the form that the queries have: packed, or a padded batch. */
static ig_tensor as_keys(const ig_geometry *geometry, ig_tensor staged) {
  if (geometry->packed) return staged;
  staged.shape[IG_AXIS_BATCH] = geometry->sequences;
  staged.shape[IG_AXIS_ROW] = geometry->max_k;
  if (geometry->sequences > 1) {
    staged.strides[IG_AXIS_BATCH] = geometry->max_k * staged.strides[IG_AXIS_ROW];
  }
  return staged;
}

/* A side's checked lengths. They leave a bad sequence empty, and all after it. */
static ig_tensor counts_of(const ig_geometry *geometry, ig_side side) {
  ig_tensor counts = ig_tensor1(&geometry->table->count[side], IG_I32, geometry->sequences);
  counts.strides[0] = sizeof(ig_sequence_rows) / sizeof(int32_t);
  return counts;
}

static void use_staged_keys(ig_attention_plan *plan, const ig_gather_pages_params *keys,
                            const ig_paged_backward *paged, const int32_t *offsets) {
  ig_attention *args = &plan->problem.args;
  ig_geometry *geometry = &plan->geometry;
  args->k = as_keys(geometry, keys->operands[IG_SCORE_OPERAND].staged);
  args->v = as_keys(geometry, keys->operands[IG_VALUE_OPERAND].staged);
  plan->problem.grads.dk = as_keys(geometry, paged->gradients[IG_SCORE_OPERAND].staged);
  plan->problem.grads.dv = as_keys(geometry, paged->gradients[IG_VALUE_OPERAND].staged);
  args->seqlens_q = counts_of(geometry, IG_QUERIES);
  args->seqlens_k = counts_of(geometry, IG_KEYS);
  if (geometry->packed) {
    args->cu_seqlens_k = ig_tensor1(offsets, IG_I32, (int64_t)geometry->sequences + 1);
  }
  args->page_table = args->left_pad_k = (ig_tensor){0};
  plan->problem.paged = false;
  geometry->rows[IG_KEYS] = (int32_t)args->k.shape[IG_AXIS_ROW];
  geometry->table = NULL;
}

ig_status ig_zero_gradients(ig_attention_plan *plan, const ig_tensor *dk, const ig_tensor *dv) {
  if (ig_rows_empty(dk)) return IG_OK;
  const ig_clear_gradients_params params = {{*dk, *dv},
                                            {ig_rows_in_vectors(dk), ig_rows_in_vectors(dv)}};
  return ig_plan_launch_rows(plan, &ig_clear_gradients,
                             dk->shape[IG_AXIS_BATCH] * dk->shape[IG_AXIS_ROW], &params);
}

ig_status ig_gather_pages(ig_attention_plan *plan, ig_paged_backward *paged) {
  const ig_attention *args = &plan->problem.args;
  const ig_attention_grads *grads = &plan->problem.grads;
  ig_list_pages_params listing = {0};
  IG_TRY(list_pages(plan, &listing));
  ig_gather_pages_params keys = {.lists = listing.lists};
  keys.operands[IG_SCORE_OPERAND] = stage(plan, &args->k, args->k.dtype);
  keys.operands[IG_VALUE_OPERAND] = stage(plan, &args->v, args->v.dtype);
  /* Its rows stay reserved, since a query's pointers need not show that V is K. */
  if (ig_has_key_ids(&plan->problem) && ig_values_are_keys(&plan->problem)) {
    keys.operands[IG_VALUE_OPERAND] =
        first_columns(keys.operands[IG_SCORE_OPERAND], plan->problem.dim_v);
  }
  paged->lists = listing.lists;
  ig_staged_pages *dk = &paged->gradients[IG_SCORE_OPERAND];
  ig_staged_pages *dv = &paged->gradients[IG_VALUE_OPERAND];
  *dk = stage(plan, &grads->dk, IG_F32);
  *dv = plan->problem.sums_dv ? first_columns(*dk, plan->problem.dim_v)
                              : stage(plan, &grads->dv, IG_F32);
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  if (!plan->dry) ig_note_kernels("gather pages");
  IG_TRY(ig_plan_launch_rows(plan, &ig_gather_pages_kernel, staged_rows(&plan->geometry), &keys));
  /* One flag serves all the gradients of a backward, so it will add to the staged ones too. */
  if (grads->accumulate) {
    ig_tensor own_dv = dv->staged;
    own_dv.shape[IG_AXIS_HEAD] = dv->paged.shape[IG_AXIS_HEAD];
    IG_TRY(ig_zero_gradients(plan, &dk->staged, &own_dv));
  }
  use_staged_keys(plan, &keys, paged, listing.offsets);
  return IG_OK;
}

/* Scatter-add's sort is stable, so a page's uses come out by ascending sequence and slot. */
static ig_status invert_lists(ig_attention_plan *plan, ig_sum_into_pages_params *params) {
  const int64_t count = listed_slots(&params->lists);
  ig_sort_job job = {.problem = {.args = {.ids = ig_tensor1(params->lists.ids, IG_I32, count)},
                                 .table_rows = params->lists.pages.count,
                                 .count = count,
                                 .width = 1}};
  IG_TRY(ig_choose_entry_format(&job.problem, &job.format));
  const ig_sort_buffers buffers = ig_sort_reserve(&plan->layout, &job.format);
  params->uses = (const uint64_t *)(plan->workspace + buffers.sorted);
  params->page_shift = job.format.id_shift;
  if (plan->dry) return IG_OK;
  ig_launch_chain chain = {.device = &plan->device, .overlaps = !plan->sms_are_limited};
  return ig_sort_entries(&chain, &job, (char *)plan->workspace, &buffers);
}

ig_status ig_sum_into_pages(ig_attention_plan *plan, const ig_paged_backward *paged) {
  const ig_staged_pages *dk = &paged->gradients[IG_SCORE_OPERAND];
  const ig_staged_pages *dv = &paged->gradients[IG_VALUE_OPERAND];
  ig_sum_into_pages_params params = {
      .lists = paged->lists, .gradients = {*dk, *dv}, .accumulate = plan->problem.grads.accumulate};
  if (!params.accumulate) IG_TRY(ig_zero_gradients(plan, &dk->paged, &dv->paged));
  const int64_t rows = listed_slots(&params.lists) * params.lists.pages.rows;
  if (rows == 0) return IG_OK;
  IG_TRY(invert_lists(plan, &params));
  return ig_plan_launch_rows(plan, &ig_sum_into_pages_kernel, rows, &params);
}
