#include "reference/slots.h"

#include "reference/common.h"

static int64_t id_in(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                     int64_t kv_head, int64_t i, int64_t slot) {
  ig_ref_index at = ig_ref_row_at(sequence, IG_REF_QUERIES, kv_head, i);
  at.axis[3] = slot;
  return ig_ref_integer(&problem->args.key_ids, at);
}

int64_t ig_ref_key_in_slot(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                           const ig_ref_band *band, int64_t kv_head, int64_t i, int64_t slot) {
  const int64_t j = id_in(problem, sequence, kv_head, i, slot);
  const bool exists = j >= 0 && j < sequence->length[IG_REF_KEYS];
  return exists && ig_ref_band_shows(band, i, j) ? j : IG_REF_NO_KEY;
}

bool ig_ref_has_bad_id(const ig_attention_problem *problem, const ig_ref_sequence *sequence) {
  if (problem->heads_q == 0) return false;
  for (int64_t i = 0; i < sequence->length[IG_REF_QUERIES]; i++) {
    for (int64_t head = 0; head < problem->heads_k; head++) {
      for (int64_t slot = 0; slot < problem->args.key_ids.shape[3]; slot++) {
        if (id_in(problem, sequence, head, i, slot) >= sequence->length[IG_REF_KEYS]) return true;
      }
    }
  }
  return false;
}

/* The lists have a word for each key, its first entry, and then one for each entry, its next. An
 * entry is a slot's index in a key_ids without gaps. */

static int64_t listed_keys(const ig_attention_problem *problem) {
  const int64_t *k = problem->args.k.shape;
  if (!problem->paged) return k[IG_AXIS_ROW];
  return ig_ref_min(problem->max_k, k[IG_AXIS_ROW] * problem->args.page_table.shape[1]);
}

static int64_t listed_batch(const ig_attention_problem *problem) {
  return problem->paged ? problem->sequences : problem->args.k.shape[IG_AXIS_BATCH];
}

size_t ig_ref_reserve_slot_lists(const ig_attention_problem *problem, ig_workspace *layout) {
  if (!ig_has_key_ids(problem)) return 0;
  const uint64_t *ids = (const uint64_t *)problem->args.key_ids.shape;
  const uint64_t rows = (uint64_t)listed_batch(problem) * (uint64_t)listed_keys(problem) +
                        ids[IG_AXIS_BATCH] * ids[IG_AXIS_ROW] * ids[3];
  return ig_workspace_add(layout, rows, (uint64_t)problem->heads_k * sizeof(int64_t));
}

static int64_t *first_entry(const ig_ref_call *call, const ig_ref_sequence *sequence,
                            int64_t kv_head, int64_t j) {
  const ig_attention_problem *problem = call->problem;
  const int64_t batch = problem->paged ? sequence->index : sequence->batch;
  const int64_t row = problem->paged ? j : sequence->start[IG_REF_KEYS] + j;
  return &call->slot_lists[(batch * listed_keys(problem) + row) * problem->heads_k + kv_head];
}

static int64_t *next_entry(const ig_ref_call *call, int64_t entry) {
  const ig_attention_problem *problem = call->problem;
  return &call->slot_lists[listed_batch(problem) * listed_keys(problem) * problem->heads_k + entry];
}

static int64_t first_query_row(const ig_attention_problem *problem,
                               const ig_ref_sequence *sequence) {
  return sequence->batch * problem->args.q.shape[IG_AXIS_ROW] + sequence->start[IG_REF_QUERIES];
}

static void list_head(const ig_ref_call *call, const ig_ref_sequence *sequence, int64_t kv_head) {
  const ig_attention_problem *problem = call->problem;
  const ig_ref_band band = ig_ref_band_of(&problem->args, sequence);
  const int64_t slots = problem->args.key_ids.shape[3];
  for (int64_t j = 0; j < band.keys; j++) *first_entry(call, sequence, kv_head, j) = -1;
  /* Each entry goes in at the front, so the last goes in first. */
  for (int64_t i = band.queries - 1; i >= 0; i--) {
    const int64_t row = (first_query_row(problem, sequence) + i) * problem->heads_k + kv_head;
    for (int64_t slot = slots - 1; slot >= 0; slot--) {
      const int64_t j = ig_ref_key_in_slot(problem, sequence, &band, kv_head, i, slot);
      if (j == IG_REF_NO_KEY) continue;
      int64_t *first = first_entry(call, sequence, kv_head, j);
      *next_entry(call, row * slots + slot) = *first;
      *first = row * slots + slot;
    }
  }
}

void ig_ref_list_slots(ig_ref_call *call, void *reserved) {
  call->slot_lists = reserved;
  for (int64_t index = 0; index < call->sequences; index++) {
    const ig_ref_sequence sequence = ig_ref_sequence_at(call, index);
    for (int64_t head = 0; head < call->problem->heads_k; head++) list_head(call, &sequence, head);
  }
}

static ig_ref_naming naming_of(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                               int64_t entry) {
  if (entry < 0) return (ig_ref_naming){entry, 0};
  const int64_t row = entry / problem->args.key_ids.shape[3] / problem->heads_k;
  return (ig_ref_naming){entry, row - first_query_row(problem, sequence)};
}

ig_ref_naming ig_ref_first_naming(const ig_ref_call *call, const ig_ref_sequence *sequence,
                                  int64_t kv_head, int64_t j) {
  return naming_of(call->problem, sequence, *first_entry(call, sequence, kv_head, j));
}

ig_ref_naming ig_ref_next_naming(const ig_ref_call *call, const ig_ref_sequence *sequence,
                                 ig_ref_naming naming) {
  return naming_of(call->problem, sequence, *next_entry(call, naming.entry));
}
