#include "fwd/merge/merge_splits.h"

#include "core/base/report.h"

extern const ig_kernel ig_merge_few_splits, ig_merge_many_splits;

ig_status ig_merge_splits(ig_attention_plan *plan) {
  enum { WARPS = IG_MERGE_SPLITS_THREADS / 32 };
  const ig_key_splits *splits = &plan->splits;
  const ig_geometry *geometry = &plan->geometry;
  if (splits->most == 1) return IG_OK;
  const ig_merge_splits_params params = {ig_forward_outputs_of(plan), *splits, *geometry,
                                         plan->terms.dropout.keep_scale};
  if (!plan->dry) ig_note_kernels("merge %d splits", splits->most);
  const int64_t rows =
      ig_clamp((int64_t)geometry->sequences * splits->most_queries, 0, splits->most_parts);
  const int64_t most =
      (int64_t)plan->device.sms * (plan->sms_are_limited ? 1 : IG_MERGE_SPLITS_BLOCKS);
  /* Either gives the same bits. Wide lanes are also faster where narrow ones would take turns. */
  const bool is_few = splits->most <= IG_FEW_SPLITS ||
                      rows * geometry->heads_q * splits->width > most * IG_MERGE_SPLITS_THREADS * 2;
  const int64_t warps = rows * geometry->heads_q *
                        ig_tiles_for(splits->width, is_few ? 32 * IG_FEW_SPLITS_WIDTH : 32);
  return ig_plan_launch(plan, is_few ? &ig_merge_few_splits : &ig_merge_many_splits,
                        ig_clamp(ig_tiles_for(warps, WARPS), 1, most), &params);
}
