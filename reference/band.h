/* Which keys of a sequence the causal or window mask shows to which of its queries. */
#ifndef IG_REFERENCE_BAND_H
#define IG_REFERENCE_BAND_H

#include "reference/sequences.h"

typedef struct {
  int64_t queries, keys;
  int64_t first_pq, first_pk; /* the positions of query 0 and key 0 */
  int64_t left, right;        /* the window, of which a causal mask is one; negative: all */
  int64_t sink_tokens;
} ig_ref_band;

ig_ref_band ig_ref_band_of(const ig_attention *args, const ig_ref_sequence *sequence);

/* The first key from j on that one of the queries sees; the number of keys if there is none. */
int64_t ig_ref_next_key(const ig_ref_band *band, ig_ref_span queries, int64_t j);
/* The queries that see one of the keys. */
ig_ref_span ig_ref_queries_of(const ig_ref_band *band, ig_ref_span keys);

static inline bool ig_ref_band_shows(const ig_ref_band *band, int64_t i, int64_t j) {
  const int64_t pq = band->first_pq + i;
  const int64_t pk = band->first_pk + j;
  if (band->right >= 0 && pk > pq + band->right) return false;
  return band->left < 0 || pk >= pq - band->left || pk < band->sink_tokens;
}

#endif
