/* Where a sequence's keys lie, and which slots of a page table are in use. A slot is in use if the
 * band shows one of its keys to some query. */
#ifndef IG_REFERENCE_PAGES_H
#define IG_REFERENCE_PAGES_H

#include "reference/sequences.h"

/* Where key j is in a tensor like k. With pages, its slot must be in use. */
ig_ref_index ig_ref_key_at(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                           int64_t head, int64_t j);

/* The key in row 0 of a slot; negative where that row is left padding. */
int64_t ig_ref_first_key_in(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                            int64_t slot);

/* The first slot in use from `slot` on; the table's width if there is none. */
int64_t ig_ref_next_slot(const ig_attention_problem *problem, const ig_ref_sequence *sequence,
                         int64_t slot);

bool ig_ref_uses_bad_page(const ig_attention_problem *problem, const ig_ref_sequence *sequence);

/* For each page, a list of the table's entries in use that name it, in ascending order. The entry
 * of sequence s and slot t is s * the table's width + t. */
enum { IG_REF_NO_ENTRY = -1 };
typedef struct {
  int64_t *first; /* [pages] */
  int64_t *next;  /* [sequences, most pages] */
} ig_ref_page_users;

void ig_ref_list_page_users(const ig_ref_call *call, ig_ref_page_users users);

#endif
