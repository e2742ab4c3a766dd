#include "reference/band.h"

#include "reference/common.h"

ig_ref_band ig_ref_band_of(const ig_attention *args, const ig_ref_sequence *sequence) {
  ig_ref_band band = {.queries = sequence->length[IG_REF_QUERIES],
                      .keys = sequence->length[IG_REF_KEYS],
                      .first_pq = args->q_start,
                      .first_pk = args->k_start,
                      .left = -1,
                      .right = args->mask == IG_MASK_CAUSAL ? 0 : -1,
                      .sink_tokens = args->sink_tokens};
  if (args->align == IG_ALIGN_BOTTOM_RIGHT) band.first_pq += band.keys - band.queries;
  if (args->mask == IG_MASK_WINDOW) {
    band.left = args->window_left;
    band.right = args->window_right;
  }
  return band;
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return ig_ref_min(ig_ref_max(value, low), high);
}

int64_t ig_ref_next_key(const ig_ref_band *band, ig_ref_span queries, int64_t j) {
  const int64_t pk = band->first_pk + j;
  if (band->right >= 0 && pk > band->first_pq + (queries.end - 1) + band->right) return band->keys;
  if (band->left < 0 || pk < band->sink_tokens) return j;
  return clamp(band->first_pq + queries.begin - band->left - band->first_pk, j, band->keys);
}

ig_ref_span ig_ref_queries_of(const ig_ref_band *band, ig_ref_span keys) {
  const int64_t lead = band->first_pk - band->first_pq;
  ig_ref_span queries = {0, band->queries};
  if (band->right >= 0) queries.begin = clamp(lead + keys.begin - band->right, 0, band->queries);
  if (band->left >= 0 && band->first_pk + keys.begin >= band->sink_tokens) {
    queries.end = clamp(lead + keys.end + band->left, 0, band->queries);
  }
  return queries;
}
