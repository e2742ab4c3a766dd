#include "reference/pages.h"

#include "reference/band.h"
#include "reference/common.h"

static int64_t page_rows(const ig_attention_problem *problem) {
  return problem->args.k.shape[IG_AXIS_ROW];
}

static int64_t width(const ig_attention_problem *problem) {
  return problem->args.page_table.shape[1];
}

static int64_t page_in(const ig_attention_problem *problem, int64_t sequence, int64_t slot) {
  return ig_ref_integer(&problem->args.page_table, IG_AT(sequence, slot));
}

ig_ref_index ig_ref_key_at(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                           int64_t head, int64_t j) {
  if (!problem->paged) return ig_ref_row_at(sequence, IG_REF_KEYS, head, j);
  const int64_t row = sequence->start[IG_REF_KEYS] + j;
  const int64_t page = page_in(problem, sequence->index, row / page_rows(problem));
  return IG_AT(page, row % page_rows(problem), head, 0);
}

int64_t ig_ref_first_key_in(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                            int64_t slot) {
  return slot * page_rows(problem) - sequence->start[IG_REF_KEYS];
}

int64_t ig_ref_next_slot(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                         int64_t slot) {
  const ig_ref_band band = ig_ref_band_of(&problem->args, sequence);
  const int64_t from = ig_ref_max(ig_ref_first_key_in(problem, sequence, slot), 0);
  if (problem->heads_q == 0 || band.queries == 0 || from >= band.keys) return width(problem);
  const int64_t j = ig_ref_next_key(&band, (ig_ref_span){0, band.queries}, from);
  return j < band.keys ? (sequence->start[IG_REF_KEYS] + j) / page_rows(problem) : width(problem);
}

bool ig_ref_uses_bad_page(const ig_attention_problem *problem, const ig_ref_sequence *sequence) {
  if (!problem->paged) return false;
  for (int64_t slot = ig_ref_next_slot(problem, sequence, 0); slot < width(problem);
       slot = ig_ref_next_slot(problem, sequence, slot + 1)) {
    const int64_t page = page_in(problem, sequence->index, slot);
    if (page < 0 || page >= problem->args.k.shape[IG_AXIS_BATCH]) return true;
  }
  return false;
}

void ig_ref_list_page_users(const ig_ref_call *call, ig_ref_page_users users) {
  const ig_attention_problem *problem = call->problem;
  for (int64_t page = 0; page < problem->args.k.shape[IG_AXIS_BATCH]; page++) {
    users.first[page] = IG_REF_NO_ENTRY;
  }
  /* Each entry goes in at the front, so the last goes in first. */
  for (int64_t s = call->sequences - 1; s >= 0; s--) {
    const ig_ref_sequence sequence = ig_ref_sequence_at(call, s);
    for (int64_t slot = width(problem) - 1; slot >= 0; slot--) {
      if (ig_ref_next_slot(problem, &sequence, slot) != slot) continue;
      const int64_t page = page_in(problem, s, slot);
      const int64_t entry = s * width(problem) + slot;
      users.next[entry] = users.first[page];
      users.first[page] = entry;
    }
  }
}
