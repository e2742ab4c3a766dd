#include "bwd/sm90/chains.h"

#include <math.h>

#include "core/plan/dispatch.h"
#include "core/plan/group_parts.h"

/* Times on an H100, in steps of DqDkDv: from one split of dQ to the next, and an item's start and
 * end. */
static const double link_time = 1.15, item_time = 1.5;

bool ig_dq_chains_bind(ig_attention_plan *plan) {
  const ig_geometry *geometry = &plan->geometry;
  if (plan->variant->family != IG_FAMILY_sm90 || plan->banded ||
      !ig_choose_fitted(plan, IG_FAMILY_sm90_wide, NULL)) {
    return false;
  }
  const int rows = ig_choose_kernel(plan, IG_PASS_backward, INT32_MAX).rows;
  const double key_tiles = (double)ig_tiles_for(geometry->max_k, IG_KEY_TILE);
  const double query_tiles = (double)ig_tiles_for(geometry->max_q, rows);
  const double heads = (double)geometry->sequences * geometry->heads_q;
  const double sms = plan->device.all_sms;
  const double work = heads * key_tiles * query_tiles / sms;
  if (work > 2 * key_tiles * link_time + query_tiles) return false;

  /* The same scores in the wide kernels' items of dK and dV, and of dQ. */
  const double keys_time = plan->variant->dim == 64 ? 0.85 : 0.7;
  const double queries_time = plan->variant->dim == 64 ? 0.6 : 0.5;
  const ig_group_parts parts = ig_group_parts_of(plan, rows, true);
  const double head_sets = (double)geometry->sequences * geometry->heads_k * parts.most_parts;
  const double steps = query_tiles * parts.group_heads / parts.most_parts;
  const double waves = ceil(head_sets * key_tiles / sms);
  const double waiting = (fmin(key_tiles, sms / head_sets) - 1) * link_time;
  const double chained = fmax(key_tiles * link_time + steps, waves * (steps + item_time) + waiting);
  /* An item of dQ has 128 queries. */
  const double longest =
      fmax(steps * keys_time, key_tiles * queries_time * fmin(query_tiles, 128.0 / rows));
  const double all = work * (keys_time + queries_time) + (waves + 1) * item_time;
  return fmax(all, longest + item_time) < chained && ig_has_whole_gpu(plan);
}
