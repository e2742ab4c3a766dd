#include "fuzz/targets/attention_cuts.h"

#include "fuzz/targets/attention_sequences.h"
#include "fuzz/targets/attention_top_k.h"

enum { MOST_PAD = 140, MOST_NEIGHBOUR_ROWS = 140, MOST_NEIGHBOURS = 2 };
_Static_assert(IGF_MOST_CUTS + MOST_NEIGHBOURS <= IGH_MOST_CHUNKS, "a call holds every chunk");

static int64_t queries_of(const igh_cut *cut) {
  return cut->whole->queries.spans[cut->sequence].count;
}

/* Takes the longer of two, since most of what can go wrong needs several tiles. */
static bool draw_sequence(igf_input *input, igh_cut *cut) {
  const igh_attention *whole = cut->whole;
  const int64_t count = whole->c.sequences;
  int64_t most_keys = -1;
  const int64_t start = igf_between(input, 0, count - 1);
  for (int64_t i = 0, tries = 0; i < count && tries < 2; i++) {
    const int64_t sequence = (start + i) % count;
    if (!whole->queries.spans[sequence].count) continue;
    tries++;
    if (whole->keys.spans[sequence].count <= most_keys) continue;
    most_keys = whole->keys.spans[sequence].count;
    cut->sequence = sequence;
  }
  return most_keys >= 0;
}

static void draw_heads(igf_input *input, igh_cut *cut) {
  const igh_attention_case *c = &cut->whole->c;
  /* Hundreds of heads with spare keys would pass libFuzzer's limit on memory. */
  if (igf_one_in(input, 2) && c->heads_k <= 8) return;
  const int64_t group = c->heads_q / c->heads_k;
  cut->heads = igf_one_in(input, 2) ? group : igf_between(input, 1, group);
  cut->first_head = group * igf_between(input, 0, c->heads_k - 1);
  cut->first_head += igf_between(input, 0, group - cut->heads);
}

/* Gives their number. A sampler's last chunks are single tokens, so they are drawn from the end. */
static int draw_chunks(igf_input *input, const igh_cut *cut, igh_chunk chunks[IGF_MOST_CUTS]) {
  const bool is_long = cut->whole->keys.spans[cut->sequence].count > IGF_SEGMENT;
  const int64_t most = igf_between(input, 2, is_long ? 2 : IGF_MOST_CUTS);
  int count = 0;
  for (int64_t end = queries_of(cut); end > 0; count++) {
    int64_t queries = igf_one_in(input, 3) ? 1 : igf_extent(input, 1, end);
    if (count == most - 1) queries = end;
    end -= queries;
    chunks[count] = (igh_chunk){.first = end, .queries = queries};
  }
  return count;
}

/* Takes the change only if the cut then still means the same. */
static bool keep_if_equivalent(igh_cut *cut, const igh_cut *changed) {
  const bool equivalent = igh_cut_is_equivalent(changed);
  if (equivalent) *cut = *changed;
  return equivalent;
}

static bool insert(igh_cut *cut, int place, igh_chunk chunk) {
  igh_cut changed = *cut;
  changed.chunks[changed.count++] = changed.chunks[place];
  changed.chunks[place] = chunk;
  return keep_if_equivalent(cut, &changed);
}

/* False if neither alignment can serve the chunk. */
static bool begin_call(igf_input *input, igh_cut *cut, igh_chunk chunk) {
  cut->count = 0;
  cut->keeps_later_keys = igf_one_in(input, 2);
  const bool top_left_first = igf_one_in(input, 3);
  cut->align = top_left_first ? IG_ALIGN_TOP_LEFT : IG_ALIGN_BOTTOM_RIGHT;
  if (insert(cut, 0, chunk)) return true;
  cut->align = top_left_first ? IG_ALIGN_BOTTOM_RIGHT : IG_ALIGN_TOP_LEFT;
  return insert(cut, 0, chunk);
}

static void draw_neighbours(igf_input *input, igh_cut *cut) {
  for (int i = 0; i < MOST_NEIGHBOURS && igf_one_in(input, 3); i++) {
    igh_chunk neighbour = {.is_neighbour = true};
    neighbour.queries =
        igf_extent(input, 0, igf_most_extra_queries(&cut->whole->c, MOST_NEIGHBOUR_ROWS));
    neighbour.neighbour_keys = igf_extent(input, 0, MOST_NEIGHBOUR_ROWS);
    insert(cut, (int)igf_between(input, 0, cut->count), neighbour);
  }
}

static void draw_spelling(igf_input *input, igh_cut *cut) {
  if (igf_one_in(input, 6)) {
    cut->block_q = igf_draw_block(input);
    cut->block_k = igf_draw_block(input);
  }
  if (igf_one_in(input, 4)) cut->spelling = igf_one_in(input, 2) ? IGH_AS_BOOLEANS : IGH_AS_RANGES;
}

static void draw_storage(igf_input *input, igh_cut *cut) {
  const int64_t most_pad_q = igf_most_extra_queries(&cut->whole->c, MOST_PAD);
  igh_cut changed = *cut;
  changed.packed = igf_one_in(input, 2);
  if (igf_one_in(input, 2)) {
    changed.pages = igf_draw_paging(input);
    if (igf_one_in(input, 2)) changed.pages.shared_slots = igf_extent(input, 1, 200);
  }
  const int64_t pads = igf_one_in(input, 3) ? igf_between(input, 1, 3) : 0;
  for (int i = 0; i < changed.count; i++) {
    if (pads & 1) changed.chunks[i].left_pad_q = igf_extent(input, 0, most_pad_q);
    if (pads & 2) changed.chunks[i].left_pad_k = igf_extent(input, 0, MOST_PAD);
  }
  if (igf_one_in(input, 3)) changed.spare_q = igf_extent(input, 1, most_pad_q);
  if (igf_one_in(input, 3)) changed.spare_k = igf_extent(input, 1, MOST_PAD);
  /* A bound past a segment's end makes room for key splits that a short sequence does not fill. */
  if (igf_one_in(input, 16) && !cut->whole->attention.bias.ndim) changed.spare_k += IGF_SEGMENT;
  if (!cut->whole->c.top_k.ids) draw_spelling(input, &changed);
  keep_if_equivalent(cut, &changed);
}

int igf_draw_cuts(igf_input *input, const igh_attention *whole, igh_cut cuts[IGF_MOST_CUTS]) {
  igh_cut common = {.whole = whole};
  if (whole->c.options.kv_splits > 1 || !whole->c.heads_q || !draw_sequence(input, &common))
    return 0;
  draw_heads(input, &common);
  igh_chunk chunks[IGF_MOST_CUTS];
  int calls = 0;
  for (int left = draw_chunks(input, &common, chunks); left > 0; left--) {
    const igh_chunk chunk = chunks[left - 1];
    if (calls && igf_one_in(input, 2) && insert(&cuts[calls - 1], cuts[calls - 1].count, chunk))
      continue;
    cuts[calls] = common;
    calls += begin_call(input, &cuts[calls], chunk);
  }
  if (!calls) {
    /* Under dropout, say, no chunk may do. The whole sequence always does. */
    cuts[0] = common;
    calls = begin_call(input, &cuts[0], (igh_chunk){.queries = queries_of(&common)});
    if (!calls) igh_die("attention cuts", "a whole sequence is not equivalent to itself");
  }
  for (int i = 0; i < calls; i++) {
    draw_neighbours(input, &cuts[i]);
    draw_storage(input, &cuts[i]);
  }
  return calls;
}

void igf_draw_cut_call(igf_input *input, igf_attention *call, const igf_attention *first,
                       igh_cut *cut) {
  igh_attention_case *c = &call->c;
  *c = igh_cut_case(cut);
  call->backend = first->backend;
  call->arch = first->arch;
  c->no_lse = igf_one_in(input, 8);
  c->operands[IGH_MAX_LOGIT].present = igf_one_in(input, 4);
  c->operands[IGH_LSE_LOW].present = igf_one_in(input, 4) && !c->no_lse;
  c->operands[IGH_PAGE_TABLE].wide = igf_one_in(input, 3);
  if (c->top_k.ids) c->operands[IGH_KEY_WEIGHTS].present = !igf_one_in(input, 4);
  igf_draw_circumstances(input, call);
}
