#include "fwd/merge/merge_splits.h"

#include "core/base/report.h"

extern const ig_kernel ig_merge_splits_kernel;

ig_status ig_merge_splits(ig_attention_plan *plan) {
  enum { WARPS = IG_MERGE_SPLITS_THREADS / 32, RESIDENT_BLOCKS = 4 };
  const ig_key_splits *splits = &plan->splits;
  const ig_geometry *geometry = &plan->geometry;
  if (splits->most == 1) return IG_OK;
  const ig_merge_splits_params params = {ig_forward_outputs_of(plan), *splits, *geometry,
                                         plan->terms.dropout.keep_scale};
  if (!plan->dry) ig_note_kernels("merge %d splits", splits->most);
  const int64_t rows =
      ig_clamp((int64_t)geometry->sequences * splits->most_queries, 0, splits->most_parts);
  const int64_t warps =
      rows * geometry->heads_q * ig_tiles_for(splits->width, IG_MERGE_SPLITS_COLUMNS);
  const int64_t most = (int64_t)plan->device.sms * (plan->sms_are_limited ? 1 : RESIDENT_BLOCKS);
  return ig_plan_launch(plan, &ig_merge_splits_kernel,
                        ig_clamp(ig_tiles_for(warps, WARPS), 1, most), &params);
}
