/* Where a case's sequences lie: their spans, their pages, and which of those are in use. */
#include <stdlib.h>

#include "fuzz/harness/attention.h"

static int64_t integer_at(const igh_tensor *tensor, int64_t index) {
  if (tensor->view.dtype == IG_I64) return ((const int64_t *)tensor->host)[index];
  return ((const int32_t *)tensor->host)[index];
}

typedef struct {
  const igh_tensor *boundaries, *left_pads, *lengths;
  int64_t rows, longest;
} side;

static bool find_span(side s, int64_t sequence, igh_span *span) {
  *span = (igh_span){sequence * s.rows, s.rows};
  if (s.boundaries->storage) {
    int64_t first = integer_at(s.boundaries, sequence);
    int64_t end = integer_at(s.boundaries, sequence + 1);
    if (first < 0 || end < first || end > s.rows) return false;
    *span = (igh_span){first, end - first};
  }
  if (s.left_pads->storage) {
    int64_t pad = integer_at(s.left_pads, sequence);
    if (pad < 0 || pad > span->count) return false;
    *span = (igh_span){span->first + pad, span->count - pad};
  }
  if (s.lengths->storage) {
    int64_t used = integer_at(s.lengths, sequence);
    if (used < 0 || used > span->count) return false;
    span->count = used;
  }
  return !s.longest || span->count <= s.longest;
}

/* False if one of the sequence's numbers is bad. */
static bool find_spans(const igh_attention *run, int64_t sequence, igh_span *q, igh_span *k) {
  const igh_attention_case *c = &run->c;
  const igh_tensor *t = run->tensors;
  side queries = {&t[IGH_CU_SEQLENS_Q], &t[IGH_LEFT_PAD_Q], &t[IGH_SEQLENS_Q], c->seq_q,
                  c->options.max_seqlen_q};
  side keys = {&t[IGH_CU_SEQLENS_K], &t[IGH_LEFT_PAD_K], &t[IGH_SEQLENS_K], igh_key_room(c),
               c->options.max_seqlen_k};
  return find_span(queries, sequence, q) && find_span(keys, sequence, k);
}

/* Whether the causal or window mask shows key j to some query. */
static bool is_shown(const ig_attention *a, int64_t queries, int64_t keys, int64_t j) {
  if (!queries) return false;
  int64_t ahead_of_first = a->k_start + j - a->q_start;
  if (a->align == IG_ALIGN_BOTTOM_RIGHT) ahead_of_first -= keys - queries;
  int64_t ahead_of_last = ahead_of_first - (queries - 1);
  if (a->mask == IG_MASK_CAUSAL) return ahead_of_last <= 0;
  if (a->mask != IG_MASK_WINDOW) return true;
  if (a->window_right >= 0 && ahead_of_last > a->window_right) return false;
  return a->window_left < 0 || -ahead_of_first <= a->window_left || a->k_start + j < a->sink_tokens;
}

/* A flag for each entry of the page table, to be given to free(). */
static bool *entries_in_use(const igh_attention *run) {
  const igh_attention_case *c = &run->c;
  bool *in_use = igh_calloc(run->tensors[IGH_PAGE_TABLE].count, sizeof *in_use);
  igh_span q;
  igh_span k;
  for (int64_t sequence = 0; sequence < c->sequences && find_spans(run, sequence, &q, &k);
       sequence++) {
    for (int64_t j = 0; j < k.count && c->heads_q > 0; j++) {
      if (is_shown(&c->options, q.count, k.count, j)) in_use[(k.first + j) / c->pages.rows] = true;
    }
  }
  return in_use;
}

static int64_t *shuffled(int64_t count, igh_random *random) {
  int64_t *order = igh_calloc(count, sizeof *order);
  for (int64_t i = 0; i < count; i++) {
    int64_t other = igh_random_between(random, 0, i);
    order[i] = order[other];
    order[other] = i;
  }
  return order;
}

int64_t *igh_attention_page_table(const igh_attention *run) {
  const igh_attention_case *c = &run->c;
  const igh_paging *paging = &c->pages;
  const int64_t pages = igh_axis_extent(c, IGH_AXIS_BATCH_K);
  const int64_t slots = igh_axis_extent(c, IGH_AXIS_SLOT);
  const int64_t garbage[] = {-1, pages, 0, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  igh_random random = {paging->seed};
  int64_t *order = shuffled(pages, &random);
  bool *in_use = entries_in_use(run);
  int64_t *table = igh_calloc(c->sequences * slots, sizeof *table);
  for (int64_t entry = 0; entry < c->sequences * slots; entry++) {
    table[entry] = order[entry % slots < paging->shared_slots ? entry % slots : entry];
    if (!in_use[entry]) {
      table[entry] = garbage[igh_random_bits(&random) % (sizeof garbage / sizeof *garbage)];
    }
    if (paging->bad_page && entry == paging->bad_entry) table[entry] = paging->bad_page;
  }
  free(in_use);
  free(order);
  return table;
}

/* Frees `old`. */
static int64_t *all_none(int64_t *old, int64_t count) {
  free(old);
  int64_t *values = igh_calloc(count, sizeof *values);
  for (int64_t i = 0; i < count; i++) values[i] = -1;
  return values;
}

static void clear(igh_rows_in_use *use, int64_t sequences, int64_t rows) {
  free(use->spans);
  use->spans = igh_calloc(sequences, sizeof *use->spans);
  use->owners = all_none(use->owners, rows);
}

static void claim(igh_rows_in_use *use, int64_t sequence, igh_span span) {
  use->spans[sequence] = span;
  for (int64_t i = 0; i < span.count; i++) use->owners[span.first + i] = sequence;
}

static bool uses_bad_page(const igh_attention *run, const bool *in_use, int64_t sequence) {
  const int64_t pages = igh_axis_extent(&run->c, IGH_AXIS_BATCH_K);
  const int64_t slots = igh_axis_extent(&run->c, IGH_AXIS_SLOT);
  for (int64_t entry = sequence * slots; entry < (sequence + 1) * slots; entry++) {
    int64_t page = integer_at(&run->tensors[IGH_PAGE_TABLE], entry);
    if (in_use[entry] && (page < 0 || page >= pages)) return true;
  }
  return false;
}

static void map_pages(igh_attention *run, const bool *in_use) {
  const igh_attention_case *c = &run->c;
  const int64_t rows = c->sequences * igh_key_room(c);
  igh_page_map *map = &run->page_map;
  map->stored = all_none(map->stored, rows);
  map->next_user = all_none(map->next_user, rows);
  map->first_user = all_none(map->first_user, igh_axis_extent(c, IGH_AXIS_BATCH_K) * c->pages.rows);
  for (int64_t row = rows - 1; row >= 0; row--) {
    const int64_t entry = row / c->pages.rows;
    if (run->keys.owners[row] < 0 || !in_use[entry]) continue;
    const int64_t page = integer_at(&run->tensors[IGH_PAGE_TABLE], entry);
    const int64_t stored = map->stored[row] = page * c->pages.rows + row % c->pages.rows;
    map->next_user[row] = map->first_user[stored];
    map->first_user[stored] = row;
  }
}

void igh_attention_find_sequences(igh_attention *run) {
  const igh_attention_case *c = &run->c;
  clear(&run->queries, c->sequences, igh_axis_extent(c, IGH_AXIS_BATCH) * c->seq_q);
  clear(&run->keys, c->sequences, (c->cu_seqlens_k ? 1 : c->sequences) * igh_key_room(c));
  bool *in_use = c->pages.rows ? entries_in_use(run) : NULL;
  run->has_bad_length = run->has_bad_page = false;
  for (int64_t sequence = 0; sequence < c->sequences; sequence++) {
    igh_span q;
    igh_span k;
    run->has_bad_length = !find_spans(run, sequence, &q, &k);
    if (run->has_bad_length) break;
    if (in_use && uses_bad_page(run, in_use, sequence)) {
      run->has_bad_page = true;
      k.count = 0;
    }
    claim(&run->queries, sequence, q);
    claim(&run->keys, sequence, k);
  }
  if (in_use) map_pages(run, in_use);
  free(in_use);
}

int64_t igh_stored_key(const igh_attention *run, int64_t sequence, int64_t j) {
  const int64_t row = run->keys.spans[sequence].first + j;
  return run->c.pages.rows ? run->page_map.stored[row] : row;
}

static igh_key_user user_at(const igh_attention *run, int64_t row) {
  const int64_t sequence = row < 0 ? -1 : run->keys.owners[row];
  return (igh_key_user){sequence, sequence < 0 ? 0 : row - run->keys.spans[sequence].first};
}

igh_key_user igh_first_user(const igh_attention *run, int64_t stored) {
  return user_at(run, run->c.pages.rows ? run->page_map.first_user[stored] : stored);
}

igh_key_user igh_next_user(const igh_attention *run, igh_key_user user) {
  const int64_t row = run->keys.spans[user.sequence].first + user.j;
  return user_at(run, run->c.pages.rows ? run->page_map.next_user[row] : -1);
}
