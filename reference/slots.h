/* Top-k attention: the keys that a query's slots name, and the slots that name a key. */
#ifndef IG_REFERENCE_SLOTS_H
#define IG_REFERENCE_SLOTS_H

#include "core/base/workspace.h"
#include "reference/band.h"

enum { IG_REF_NO_KEY = -1 };

/* The key in a slot of query i, or IG_REF_NO_KEY if the slot is empty, bad or hidden. */
int64_t ig_ref_key_in_slot(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                           const ig_ref_band *band, int64_t kv_head, int64_t i, int64_t slot);

bool ig_ref_has_bad_id(const ig_attention_problem *problem, const ig_ref_sequence *sequence);

/* Adds the call's lists to a workspace, and returns their offset. */
size_t ig_ref_reserve_slot_lists(const ig_attention_problem *problem, ig_workspace *layout);
void ig_ref_list_slots(ig_ref_call *call, void *reserved);

/* A place in the list of the visible slots that name one key, by ascending query and slot. */
typedef struct {
  int64_t entry; /* negative after the last */
  int64_t query;
} ig_ref_naming;

ig_ref_naming ig_ref_first_naming(const ig_ref_call *call, const ig_ref_sequence *sequence,
                                  int64_t kv_head, int64_t j);
ig_ref_naming ig_ref_next_naming(const ig_ref_call *call, const ig_ref_sequence *sequence,
                                 ig_ref_naming naming);

#endif
