#include "fuzz/harness/attention_ids.h"

#include <stdlib.h>

enum { PARALLEL_FROM = 1 << 16 };
/* No data operand has this random stream. */
enum { IDS_STREAM = 2 };

#define PICK(random, array) (array)[igh_random_bits(random) % (sizeof(array) / sizeof *(array))]

int64_t igh_id_at(const igh_tensor *ids, int64_t index) {
  if (ids->view.dtype == IG_I64) return ((const int64_t *)ids->host)[index];
  return ((const int32_t *)ids->host)[index];
}

void igh_set_id(igh_tensor *ids, int64_t index, int64_t id) {
  if (ids->view.dtype == IG_I64) {
    ((int64_t *)ids->host)[index] = id;
    return;
  }
  if (id < INT32_MIN) id = INT32_MIN;
  ((int32_t *)ids->host)[index] = id > INT32_MAX ? INT32_MAX : (int32_t)id;
}

/* In each list, one id would name key 0 if it were cut to 32 bits. */
static int64_t negative_id(igh_random *random) {
  static const int64_t ids[] = {-1, -1, -2, INT32_MIN, -(INT64_C(1) << 32), INT64_MIN};
  return PICK(random, ids);
}

static int64_t bad_id(igh_random *random, int64_t keys) {
  const int64_t ids[] = {keys, keys, keys + 1, INT32_MAX, INT64_C(1) << 32, INT64_MAX};
  return PICK(random, ids);
}

/* The keys that a query chooses from. */
static igh_span candidates(const igh_attention *run, igh_query query) {
  int64_t end = run->keys.spans[query.sequence].count;
  /* A sequence with a bad page has no keys, but its ids must still point into that page. */
  if (run->has_bad_page && end == 0) return (igh_span){0, run->c.seq_k};
  if (!run->c.top_k.follows_mask) return (igh_span){0, end};
  while (end > 0 && !igh_is_in_band(run, query, end - 1)) end--;
  int64_t first = end;
  while (first > 0 && igh_is_in_band(run, query, first - 1)) first--;
  return (igh_span){first, end - first};
}

static bool are_coprime(int64_t a, int64_t b) {
  while (b) {
    const int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a == 1;
}

/* A walk over a query's candidates, whose step meets each of them once. */
typedef struct {
  igh_span keys;
  int64_t start, step;
} walk;

static walk draw_walk(igh_random *random, igh_span keys) {
  if (!keys.count) return (walk){keys};
  walk drawn = {keys, igh_random_between(random, 0, keys.count - 1),
                igh_random_between(random, 1, keys.count)};
  while (!are_coprime(drawn.step, keys.count)) drawn.step--;
  return drawn;
}

static int64_t choose_key(const igh_top_k *top_k, walk over, int64_t slot, igh_random *random) {
  const igh_span keys = over.keys;
  if (!keys.count) return -1;
  if (top_k->ids == IGH_ONE_ID) return keys.first + over.start;
  if (top_k->ids == IGH_ANY_IDS) return keys.first + igh_random_between(random, 0, keys.count - 1);
  if (slot >= keys.count) return -1;
  if (top_k->ids == IGH_DISTINCT_IDS)
    return keys.first + (over.start + slot * over.step) % keys.count;
  return keys.first + slot + (keys.count > top_k->slots ? keys.count - top_k->slots : 0);
}

static void fill_row(const igh_attention *run, igh_query query, igh_random random, igh_tensor *ids,
                     int64_t first) {
  const igh_top_k *top_k = &run->c.top_k;
  const int64_t keys = run->keys.spans[query.sequence].count;
  const walk over = draw_walk(&random, candidates(run, query));
  int64_t used = top_k->has_tails ? igh_random_between(&random, 0, top_k->slots) : top_k->slots;
  if (igh_random_uniform(&random) < top_k->empty_rows) used = 0;
  for (int64_t slot = 0; slot < top_k->slots; slot++) {
    int64_t id = choose_key(top_k, over, slot, &random);
    const double lot = igh_random_uniform(&random);
    if (lot < top_k->empty) id = negative_id(&random);
    if (1 - lot <= top_k->bad) id = bad_id(&random, keys);
    igh_set_id(ids, first + slot, slot < used ? id : -1);
  }
  if (top_k->has_hot_key && used && keys)
    igh_set_id(ids, first + igh_random_between(&random, 0, used - 1), 0);
}

void igh_fill_key_ids(const igh_attention *run, igh_tensor *ids) {
  static const int64_t garbage[] = {0, 1, -1, INT32_MAX, INT64_MAX};
  const igh_attention_case *c = &run->c;
  const int64_t slots = c->top_k.slots;
  const igh_random root = igh_random_fork((igh_random){c->data_seed}, IDS_STREAM);
#pragma omp parallel for if (ids->count >= PARALLEL_FROM)
  for (int64_t row = 0; row < ids->count / slots; row++) {
    const int64_t token = row / c->heads_k;
    const int64_t sequence = run->queries.owners[token];
    if (sequence < 0) {
      igh_random random = igh_random_fork(root, (uint64_t)row);
      for (int64_t slot = 0; slot < slots; slot++)
        igh_set_id(ids, row * slots + slot, PICK(&random, garbage));
      continue;
    }
    const igh_query query = {.sequence = sequence, .i = token - run->queries.spans[sequence].first};
    igh_random random = igh_random_fork(root, (uint64_t)(c->first_sequence + sequence));
    random = igh_random_fork(random, (uint64_t)query.i);
    random = igh_random_fork(random, (uint64_t)(c->first_head_k + row % c->heads_k));
    fill_row(run, query, random, ids, row * slots);
  }
}

bool igh_has_bad_id(const igh_attention *run) {
  const igh_tensor *ids = &run->tensors[IGH_KEY_IDS];
  const int64_t width = run->c.heads_k * run->c.top_k.slots;
  for (int64_t first = 0; first < ids->count && run->c.heads_q; first += width) {
    const int64_t sequence = run->queries.owners[first / width];
    for (int64_t index = first; index < first + width && sequence >= 0; index++) {
      if (igh_id_at(ids, index) >= run->keys.spans[sequence].count) return true;
    }
  }
  return false;
}

/* Moves each named row's start down by one, and puts the naming there if there are entries. */
static void list_backwards(const igh_attention *run, igh_namings *namings) {
  const igh_attention_case *c = &run->c;
  const int64_t group = c->heads_q / c->heads_k;
  for (int64_t row = run->tensors[IGH_Q].count / c->dim - group; row >= 0; row -= group) {
    const igh_query query = igh_query_of_row(run, row);
    for (int64_t slot = c->top_k.slots - 1; slot >= 0 && query.sequence >= 0; slot--) {
      const int64_t j = igh_key_in_slot(run, query, slot);
      if (!igh_is_visible(run, query, j)) continue;
      const int64_t key_row =
          igh_stored_key(run, query.sequence, j) * c->heads_k + query.head / group;
      const int64_t place = --namings->starts[key_row];
      if (namings->entries) namings->entries[place] = (igh_naming){query.sequence, query.i, j};
    }
  }
}

igh_namings igh_namings_new(const igh_attention *run) {
  const int64_t key_rows = run->tensors[IGH_K].count / run->c.dim;
  igh_namings namings = {.starts = igh_calloc(key_rows + 1, sizeof *namings.starts)};
  if (!run->tensors[IGH_Q].count) return namings;
  /* The first pass leaves each row's count, negated. The second starts from the rows' ends. */
  list_backwards(run, &namings);
  int64_t total = 0;
  for (int64_t row = 0; row <= key_rows; row++) {
    total -= namings.starts[row];
    namings.starts[row] = total;
  }
  namings.entries = igh_malloc(total, sizeof *namings.entries);
  list_backwards(run, &namings);
  return namings;
}

void igh_namings_free(igh_namings *namings) {
  free(namings->starts);
  free(namings->entries);
}
