#include "fwd/merge/merge_splits.h"

#include "core/base/report.h"

extern const ig_kernel ig_merge_whole_rows, ig_merge_columns;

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
  const int64_t whole_rows = rows * geometry->heads_q;
  const int64_t chunks = whole_rows * ig_tiles_for(splits->width, 32);
  /* Both give the same bits. A lane with one column has more splits in flight, unless it must take
   * several turns. */
  const bool by_column = chunks <= 2 * most * WARPS;
  return ig_plan_launch(plan, by_column ? &ig_merge_columns : &ig_merge_whole_rows,
                        ig_clamp(ig_tiles_for(by_column ? chunks : whole_rows, WARPS), 1, most),
                        &params);
}
