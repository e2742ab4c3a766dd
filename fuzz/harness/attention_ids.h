/* The key_ids of a top-k case: drawing them, and finding the keys that they name. */
#ifndef IGH_ATTENTION_IDS_H
#define IGH_ATTENTION_IDS_H

#include "fuzz/harness/attention_exact.h"

/* Sets the mirror by the case's top_k. */
void igh_fill_key_ids(const igh_attention *run, igh_tensor *ids);
/* Whether a query of some sequence names a key past that sequence's last. */
bool igh_has_bad_id(const igh_attention *run);

/* Both take a mirror. An i32 gets the nearest id that it holds, which means the same. */
int64_t igh_id_at(const igh_tensor *ids, int64_t index);
void igh_set_id(igh_tensor *ids, int64_t index, int64_t id);

/* The row-major index of a query's first slot, in key_ids and key_weights. */
static inline int64_t igh_first_slot(const igh_attention *run, igh_query query) {
  return query.row / (run->c.heads_q / run->c.heads_k) * run->c.top_k.slots;
}

/* Without key_ids, a query counts as having one slot for each key of its sequence. */
static inline int64_t igh_slots_of(const igh_attention *run, igh_query query) {
  return run->c.top_k.ids ? run->c.top_k.slots : run->keys.spans[query.sequence].count;
}

/* IGH_NO_KEY if the slot is empty or bad. The masks may yet hide the key. */
static inline int64_t igh_key_in_slot(const igh_attention *run, igh_query query, int64_t slot) {
  if (!run->c.top_k.ids) return slot;
  const int64_t id = igh_id_at(&run->tensors[IGH_KEY_IDS], igh_first_slot(run, query) + slot);
  return id >= 0 && id < run->keys.spans[query.sequence].count ? id : IGH_NO_KEY;
}

/* Query i of a sequence names its key j. */
typedef struct {
  int64_t sequence, i, j;
} igh_naming;

/* The visible slots that name each row of k, as a matrix. Row r has those from starts[r] up to
 * starts[r + 1]. */
typedef struct {
  int64_t *starts;
  igh_naming *entries;
} igh_namings;

igh_namings igh_namings_new(const igh_attention *run);
void igh_namings_free(igh_namings *namings);

#endif
