#include "fuzz/harness/attention_cut.h"

#include <inttypes.h>
#include <string.h>

#include "fuzz/harness/attention_ids.h"
#include "fuzz/harness/attention_pattern.h"
#include "support/element.h"

static int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t all_keys(const igh_cut *cut) { return cut->whole->keys.spans[cut->sequence].count; }

static int64_t position_of(const igh_cut *cut, int64_t i) {
  const ig_attention *a = &cut->whole->c.options;
  if (a->align == IG_ALIGN_TOP_LEFT) return a->q_start + i;
  return i + all_keys(cut) - cut->whole->queries.spans[cut->sequence].count;
}

static bool positions_matter(const igh_cut *cut) {
  return cut->whole->c.options.mask != IG_MASK_NONE || cut->whole->attention.alibi.ndim;
}

/* The keys up to the diagonal of the chunk's last query. */
static int64_t keys_to_diagonal(const igh_cut *cut, const igh_chunk *chunk) {
  return position_of(cut, chunk->first + chunk->queries) - cut->whole->c.options.k_start;
}

static int64_t keys_of(const igh_cut *cut, const igh_chunk *chunk) {
  if (chunk->is_neighbour) return chunk->neighbour_keys;
  const ig_attention *a = &cut->whole->c.options;
  const bool is_causal =
      a->mask == IG_MASK_CAUSAL || (a->mask == IG_MASK_WINDOW && a->window_right == 0);
  if (!is_causal || (cut->keeps_later_keys && cut->align == IG_ALIGN_TOP_LEFT))
    return all_keys(cut);
  const int64_t seen = greater(keys_to_diagonal(cut, chunk), 0);
  return seen < all_keys(cut) ? seen : all_keys(cut);
}

static int first_chunk(const igh_cut *cut) {
  int index = 0;
  while (index < cut->count - 1 && cut->chunks[index].is_neighbour) index++;
  return index;
}

static int64_t common_divisor(int64_t a, int64_t b) {
  while (b) {
    const int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static bool has_band_as_ranges(const igh_cut *cut) {
  return cut->spelling == IGH_AS_RANGES && !cut->whole->attention.key_ranges.ndim;
}

static ig_attention options_of(const igh_cut *cut) {
  const ig_attention *whole = &cut->whole->c.options;
  const int index = first_chunk(cut);
  const int64_t first = cut->chunks[index].first;
  ig_attention options = *whole;
  options.align = cut->align;
  options.q_start = options.k_start = 0;
  if (cut->align == IG_ALIGN_TOP_LEFT) {
    options.q_start = positions_matter(cut) ? position_of(cut, first) : whole->q_start + first;
    options.k_start = whole->k_start;
  }
  options.batch_start = whole->dropout > 0 ? whole->batch_start + cut->sequence - index : 0;
  options.head_start += cut->first_head;
  if (cut->spelling == IGH_AS_BOOLEANS || has_band_as_ranges(cut)) {
    options.mask = IG_MASK_NONE;
    options.window_left = options.window_right = options.sink_tokens = 0;
  }
  if (cut->spelling == IGH_AS_BOOLEANS) {
    options.block_q = options.block_k = 1;
    return options;
  }
  if (!whole->block_q) {
    options.block_q = cut->block_q;
    options.block_k = cut->block_k;
    return options;
  }
  /* Each chunk must start at the edge of a block. */
  for (const igh_chunk *chunk = cut->chunks; chunk < cut->chunks + cut->count; chunk++) {
    options.block_q = (int32_t)common_divisor(options.block_q, chunk->first);
  }
  return options;
}

typedef struct {
  int64_t *offsets, *left_pads, *lengths; /* the offsets are NULL unless the side is packed */
  int64_t spare;
} side;

/* Sets the offsets and max_seqlen, and gives the tensors' rows. */
static int64_t lay_out(side s, int count, int64_t *max_seqlen) {
  int64_t longest = 0;
  int64_t total = 0;
  for (int i = 0; i < count; i++) {
    longest = greater(longest, s.lengths[i] + (s.offsets ? 0 : s.left_pads[i]));
    total += s.left_pads[i] + s.lengths[i];
    if (s.offsets) s.offsets[i + 1] = total;
  }
  *max_seqlen = longest + s.spare;
  return s.offsets ? total : *max_seqlen;
}

static void set_lengths(igh_cut *cut, igh_attention_case *c) {
  int64_t(*lengths)[IGH_MOST_CHUNKS + 1] = cut->lengths;
  c->left_pad_q = c->left_pad_k = NULL;
  for (int i = 0; i < cut->count; i++) {
    const igh_chunk *chunk = &cut->chunks[i];
    lengths[IGH_SEQLENS_Q][i] = chunk->queries;
    lengths[IGH_SEQLENS_K][i] = keys_of(cut, chunk);
    lengths[IGH_LEFT_PAD_Q][i] = chunk->left_pad_q;
    lengths[IGH_LEFT_PAD_K][i] = chunk->left_pad_k;
    if (!chunk->is_neighbour) c->blank_keys |= 1U << i;
    if (chunk->left_pad_q) c->left_pad_q = lengths[IGH_LEFT_PAD_Q];
    if (chunk->left_pad_k) c->left_pad_k = lengths[IGH_LEFT_PAD_K];
    /* Chunks with other pads would put different keys in a shared row. */
    if (chunk->left_pad_k != cut->chunks[0].left_pad_k) c->pages.shared_slots = 0;
  }
  const side queries = {cut->packed ? lengths[IGH_CU_SEQLENS_Q] : NULL, lengths[IGH_LEFT_PAD_Q],
                        lengths[IGH_SEQLENS_Q], cut->spare_q};
  const side keys = {cut->packed && !cut->pages.rows ? lengths[IGH_CU_SEQLENS_K] : NULL,
                     lengths[IGH_LEFT_PAD_K], lengths[IGH_SEQLENS_K], cut->spare_k};
  c->seq_q = lay_out(queries, cut->count, &c->options.max_seqlen_q);
  c->seq_k = lay_out(keys, cut->count, &c->options.max_seqlen_k);
  c->cu_seqlens_q = queries.offsets;
  c->cu_seqlens_k = keys.offsets;
  /* Lengths that say nothing are left out, since a call without any takes a path of its own. */
  const bool alone = cut->count == 1;
  c->seqlens_q = cut->packed || (alone && !cut->spare_q) ? NULL : queries.lengths;
  c->seqlens_k =
      !cut->pages.rows && (cut->packed || (alone && !cut->spare_k)) ? NULL : keys.lengths;
}

static void set_masks(const igh_cut *cut, igh_attention_case *c) {
  const ig_attention *whole = &cut->whole->attention;
  igh_operand_case *blocks = &c->operands[IGH_BLOCK_MASK];
  igh_operand_case *ranges = &c->operands[IGH_KEY_RANGES];
  if (has_band_as_ranges(cut)) {
    *ranges = (igh_operand_case){.present = true, .unit_axes = 2};
    c->pattern.has_two = false;
  }
  /* The chunks have different rows of these. */
  if (cut->count > 1) {
    c->operands[IGH_BIAS].unit_axes &= ~1U;
    blocks->unit_axes &= ~1U;
    ranges->unit_axes &= ~1U;
  }
  c->pattern.in_blocks = false;
  if (cut->spelling == IGH_AS_BOOLEANS) {
    const bool heads_differ = whole->block_mask.shape[1] > 1 || whole->key_ranges.shape[1] > 1;
    *blocks = (igh_operand_case){.present = true, .unit_axes = heads_differ ? 0 : 2};
    ranges->present = false;
  } else if (!whole->block_mask.ndim && cut->block_q) {
    *blocks = (igh_operand_case){.present = true, .unit_axes = (unsigned)cut->block_k % 4};
  }
}

igh_attention_case igh_cut_case(igh_cut *cut) {
  igh_attention_case c = cut->whole->c;
  c.options = options_of(cut);
  c.sequences = cut->count;
  c.pages = cut->pages;
  set_lengths(cut, &c);
  if (cut->heads) {
    c.heads_q = cut->heads;
    c.heads_k = 1;
  }
  c.forward_only = true;
  c.sums_dv = false;
  if (c.inputs != IGH_V_IN_K) c.inputs = IGH_SEPARATE;
  c.gradients = IGH_SEPARATE;
  c.data_seed++;
  for (int operand = 0; operand < IGH_OPERANDS; operand++)
    c.operands[operand].layout = (igh_layout){0};
  set_masks(cut, &c);
  /* The whole's words are those in its memory, which a zero stride may have changed. */
  const igh_tensor *rng = &cut->whole->tensors[IGH_RNG];
  if (rng->count) memcpy(c.rng, rng->host, sizeof c.rng);
  return c;
}

static bool keeps_positions(const igh_cut *cut, const ig_attention *options,
                            const igh_chunk *chunk) {
  if (!positions_matter(cut)) return true;
  if (cut->align == IG_ALIGN_TOP_LEFT) return options->q_start == position_of(cut, chunk->first);
  return cut->whole->c.options.k_start == 0 &&
         keys_of(cut, chunk) == greater(keys_to_diagonal(cut, chunk), 0);
}

static bool keeps_dropout(const igh_cut *cut, const ig_attention *options, int index) {
  const ig_attention *whole = &cut->whole->c.options;
  return whole->dropout == 0 || (index == first_chunk(cut) && options->k_start == whole->k_start &&
                                 options->q_start == whole->q_start + cut->chunks[index].first);
}

static bool is_valid_start(int64_t start, int64_t extent) {
  return start >= 0 && start <= INT32_MAX - extent;
}

bool igh_cut_is_equivalent(const igh_cut *cut) {
  if (cut->whole->c.top_k.ids && (cut->spelling != IGH_AS_IN_WHOLE || cut->block_q)) return false;
  igh_cut scratch = *cut;
  const igh_attention_case c = igh_cut_case(&scratch);
  for (int i = 0; i < cut->count; i++) {
    if (cut->chunks[i].is_neighbour) continue;
    if (!keeps_positions(cut, &c.options, &cut->chunks[i]) || !keeps_dropout(cut, &c.options, i))
      return false;
  }
  return is_valid_start(c.options.batch_start, c.sequences) &&
         is_valid_start(c.options.q_start, igh_axis_extent(&c, IGH_AXIS_QUERY)) &&
         is_valid_start(c.options.k_start, igh_axis_extent(&c, IGH_AXIS_KEY));
}

static void copy(igh_attention *run, int64_t to, const igh_attention *whole, int64_t from,
                 igh_operand operand, int64_t count) {
  const int64_t size = (int64_t)igh_dtype_bytes(run->tensors[operand].view.dtype);
  memcpy((char *)run->tensors[operand].host + to * size,
         (const char *)whole->tensors[operand].host + from * size, (size_t)(count * size));
}

static void copy_keys(const igh_cut *cut, igh_attention *run, int index) {
  const igh_attention *whole = cut->whole;
  const int64_t first_head = cut->first_head / (whole->c.heads_q / whole->c.heads_k);
  for (int64_t j = 0; j < run->keys.spans[index].count; j++) {
    const int64_t to = igh_stored_key(run, index, j);
    const int64_t from = igh_stored_key(whole, cut->sequence, j);
    if (to < 0 || from < 0) continue;
    for (igh_operand operand = IGH_K; operand <= IGH_V; operand++) {
      const int64_t width = run->tensors[operand].view.shape[3];
      copy(run, to * run->c.heads_k * width, whole, (from * whole->c.heads_k + first_head) * width,
           operand, run->c.heads_k * width);
    }
  }
}

/* A query in the cut call, and in the whole. */
typedef struct {
  igh_query to, from;
} twins;

static twins twins_at(const igh_cut *cut, const igh_attention *run, int index, int64_t at) {
  const int64_t i = at / run->c.heads_q;
  const int64_t head = at % run->c.heads_q;
  return (twins){igh_query_at(run, index, head, i),
                 igh_query_at(cut->whole, cut->sequence, cut->first_head + head,
                              cut->chunks[index].first + i)};
}

/* Where later keys are cut off, an id that the mask hid becomes a bad one, which hides it too. */
static void copy_ids(const igh_attention *whole, igh_attention *run, twins query) {
  const int64_t to = igh_first_slot(run, query.to);
  const int64_t from = igh_first_slot(whole, query.from);
  for (int64_t slot = 0; slot < run->c.top_k.slots; slot++) {
    igh_set_id(&run->tensors[IGH_KEY_IDS], to + slot,
               igh_id_at(&whole->tensors[IGH_KEY_IDS], from + slot));
  }
}

static void copy_query(const igh_cut *cut, igh_attention *run, twins query) {
  const igh_attention *whole = cut->whole;
  const ig_attention *to = &run->attention;
  const ig_attention *from = &whole->attention;
  const int64_t keys = run->keys.spans[query.to.sequence].count;
  copy(run, query.to.row * run->c.dim, whole, query.from.row * run->c.dim, IGH_Q, run->c.dim);
  if (from->key_ids.ndim && query.to.head % (run->c.heads_q / run->c.heads_k) == 0)
    copy_ids(whole, run, query);
  if (from->sink.ndim) copy(run, query.to.head, whole, query.from.head, IGH_SINK, 1);
  if (from->alibi.ndim) {
    copy(run, igh_shared_index(&to->alibi, query.to, 0, 0), whole,
         igh_shared_index(&from->alibi, query.from, 0, 0), IGH_ALIBI, 1);
  }
  if (from->bias.ndim && keys) {
    copy(run, igh_bias_index(run, query.to, 0), whole, igh_bias_index(whole, query.from, 0),
         IGH_BIAS, keys);
  }
  if (cut->spelling == IGH_AS_BOOLEANS) {
    for (int64_t j = 0; j < keys; j++) {
      igh_tensor_set(&run->tensors[IGH_BLOCK_MASK],
                     igh_shared_index(&to->block_mask, query.to, query.to.i, j),
                     igh_is_visible(whole, query.from, j));
    }
  } else if (from->block_mask.ndim && keys) {
    copy(run, igh_shared_index(&to->block_mask, query.to, query.to.i / to->block_q, 0), whole,
         igh_shared_index(&from->block_mask, query.from, query.from.i / from->block_q, 0),
         IGH_BLOCK_MASK, (keys - 1) / from->block_k + 1);
  }
}

/* The chunk's queries that the whole's band shows a key to. They lie together. */
static void find_band(const igh_cut *cut, const igh_chunk *chunk, int64_t j, int32_t range[2]) {
  range[0] = range[1] = 0;
  for (int32_t i = 0; i < chunk->queries; i++) {
    const igh_query query = {.sequence = cut->sequence, .i = chunk->first + i};
    if (!igh_is_in_band(cut->whole, query, j)) continue;
    if (range[1] == 0) range[0] = i;
    range[1] = i + 1;
  }
}

static void copy_ranges(const igh_cut *cut, igh_attention *run, int index) {
  const igh_chunk *chunk = &cut->chunks[index];
  const int64_t *shape = run->attention.key_ranges.shape;
  for (int64_t head = 0; head < shape[1]; head++) {
    for (int64_t j = 0; j < run->keys.spans[index].count; j++) {
      int32_t *to = igh_key_bounds(run, index, head, j);
      if (has_band_as_ranges(cut)) {
        find_band(cut, chunk, j, to);
        continue;
      }
      const int32_t *from = igh_key_bounds(cut->whole, cut->sequence, cut->first_head + head, j);
      for (int i = 0; i < shape[3]; i++)
        to[i] = (int32_t)greater(from[i] - chunk->first, INT32_MIN);
    }
  }
}

void igh_cut_copy_inputs(const igh_cut *cut, igh_attention *run) {
  for (int index = 0; index < cut->count; index++) {
    if (cut->chunks[index].is_neighbour) continue;
    copy_keys(cut, run, index);
    copy_ranges(cut, run, index);
    for (int64_t at = 0; at < cut->chunks[index].queries * run->c.heads_q; at++) {
      copy_query(cut, run, twins_at(cut, run, index, at));
    }
  }
  for (int operand = IGH_FIRST_DATA; operand < IGH_FIRST_OUTPUT; operand++) {
    igh_tensor_upload(&run->tensors[operand]);
  }
}

static bool same_output(const igh_cut *cut, const igh_attention *run, igh_operand operand,
                        igh_text *report) {
  const igh_tensor *got = &run->tensors[operand];
  const igh_tensor *want = &cut->whole->tensors[operand];
  if (!got->count || !want->count) return true;
  const int64_t group = run->c.heads_q / run->c.heads_k;
  /* key_weights sum over the heads of a group. */
  if (operand == IGH_KEY_WEIGHTS && group != cut->whole->c.heads_q / cut->whole->c.heads_k)
    return true;
  const int64_t width = got->view.shape[3];
  igh_mismatch mismatch = igh_mismatch_of(run, operand);
  for (int index = 0; index < cut->count; index++) {
    if (cut->chunks[index].is_neighbour) continue;
    for (int64_t at = 0; at < cut->chunks[index].queries * run->c.heads_q; at++) {
      const twins query = twins_at(cut, run, index, at);
      if (operand == IGH_O) {
        igh_compare_bits(got, query.to.row * width, want, query.from.row * width, width, &mismatch);
      } else if (operand != IGH_KEY_WEIGHTS) {
        igh_compare_bits(got, query.to.statistic, want, query.from.statistic, 1, &mismatch);
      } else if (at % group == 0) {
        igh_compare_bits(got, igh_first_slot(run, query.to), want,
                         igh_first_slot(cut->whole, query.from), width, &mismatch);
      }
    }
  }
  return igh_mismatch_finish(&mismatch, report);
}

bool igh_cut_same_bits(const igh_cut *cut, const igh_attention *run, igh_text *report) {
  bool same = true;
  for (igh_operand operand = IGH_FIRST_OUTPUT; operand < IGH_FIRST_GRADIENT; operand++) {
    same &= same_output(cut, run, operand, report);
  }
  return same;
}

void igh_cut_describe(const igh_cut *cut, igh_text *text) {
  igh_say(text, "sequence %" PRId64 " from head %" PRId64 ", cut into:", cut->sequence,
          cut->first_head);
  for (const igh_chunk *chunk = cut->chunks; chunk < cut->chunks + cut->count; chunk++) {
    if (chunk->is_neighbour) {
      igh_say(text, " (a neighbour)");
    } else {
      igh_say(text, " (queries %" PRId64 "-%" PRId64 ")", chunk->first,
              chunk->first + chunk->queries - 1);
    }
  }
  static const char *const spellings[] = {"", ", masked by ranges", ", masked by booleans"};
  igh_say(text, "%s\n", spellings[cut->spelling]);
}
