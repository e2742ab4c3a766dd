#include "fuzz/targets/attention_sequences.h"

#include "fuzz/targets/attention_top_k.h"

/* A little over a tile. */
enum { MOST_PAD = 140 };
/* Of a neighbour, and of the rows by which max_seqlen grows. */
enum { MOST_OTHER_ROWS = 280 };

typedef enum { QUERIES, KEYS } side;

static int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

igh_paging igf_draw_paging(igf_input *input) {
  static const int64_t usual[] = {16, 16, 16, 1, 32, 48, 64, 128, 256};
  return (igh_paging){
      .rows = igf_one_in(input, 3) ? igf_extent(input, 1, 300) : IGF_PICK(input, usual),
      .spare = igf_between(input, 0, 2),
      .seed = igf_bits(input, 1)};
}

static bool is_packed(const igh_attention_case *c, side which) {
  return which == QUERIES ? c->cu_seqlens_q : c->cu_seqlens_k;
}

static int64_t most_extra(const igh_attention_case *c, side which, int64_t dense) {
  return which == QUERIES ? igf_most_extra_queries(c, dense) : dense;
}

/* Sets one side's offsets, pads and lengths, and gives its tensors' rows. */
static int64_t draw_side(igf_input *input, igf_attention *call, side which, int64_t rows) {
  const igh_attention_case *c = &call->c;
  const bool packed = is_packed(c, which);
  const bool has_pads = which == QUERIES ? c->left_pad_q : c->left_pad_k;
  const int64_t most_pad = has_pads ? igf_extent(input, 0, most_extra(c, which, MOST_PAD)) : 0;
  int64_t *starts = call->lengths[IGH_CU_SEQLENS_Q + which];
  const int64_t most_gap = most_extra(c, which, 20);
  starts[0] = igf_one_in(input, 8) ? igf_between(input, 1, most_gap) : 0;
  for (int64_t s = 0; s < c->sequences; s++) {
    /* A long sequence was drawn for its length, so it mostly keeps it. */
    const bool keeps = rows > IGF_SEGMENT && !igf_one_in(input, 4);
    int64_t room = packed && !keeps && igf_one_in(input, 2) ? igf_extent(input, 0, rows) : rows;
    int64_t pad = igf_one_in(input, 2) ? igf_extent(input, 0, most_pad) : most_pad;
    if (has_pads && igf_one_in(input, 16)) pad += room, room = 0;
    starts[s + 1] = starts[s] + pad + room;
    call->lengths[IGH_LEFT_PAD_Q + which][s] = pad;
    call->lengths[IGH_SEQLENS_Q + which][s] =
        keeps || igf_one_in(input, 3) ? room : igf_extent(input, 0, room);
  }
  if (!packed) return rows + most_pad;
  return starts[c->sequences] + (igf_one_in(input, 4) ? igf_between(input, 1, most_gap) : 0);
}

static void spoil_a_length(igf_input *input, igf_attention *call) {
  int64_t operand = igf_between(input, 0, IGH_RNG - 1);
  while (!igh_operand_integers(&call->c, (igh_operand)operand)) operand = (operand + 1) % IGH_RNG;
  int64_t *length = &call->lengths[operand][igf_between(input, 0, call->c.sequences)];
  /* The last three are bad only as i64. */
  const int64_t values[] = {-1,        *length + 1,       *length - 1,
                            0,         call->c.seq_q + 1, call->c.seq_k + 1,
                            INT32_MAX, INT32_MIN,         *length + (INT64_C(1) << 32),
                            INT64_MIN, INT64_MAX};
  *length = IGF_PICK(input, values);
}

static void draw_shared_and_bad_pages(igf_input *input, igh_attention_case *c) {
  const int64_t slots = igh_axis_extent(c, IGH_AXIS_SLOT);
  if (igf_one_in(input, 2) && c->sequences > 1)
    c->pages.shared_slots = igf_between(input, 1, slots);
  if (!igf_one_in(input, 8)) return;
  const int64_t values[] = {
      -1, igh_axis_extent(c, IGH_AXIS_BATCH_K), INT32_MAX, INT32_MIN, INT64_C(1) << 32, INT64_MIN};
  c->pages.bad_page = IGF_PICK(input, values);
  c->pages.bad_entry = igf_extent(input, 0, greater(c->sequences * slots - 1, 0));
}

static void draw_index_types(igf_input *input, igh_attention_case *c) {
  for (int operand = 0; operand < IGH_FIRST_DATA; operand++) {
    c->operands[operand].wide = operand != IGH_RNG && igf_one_in(input, 3);
  }
}

/* Chooses which of the lengths' tensors the call has, and at least one. */
static void draw_storage(igf_input *input, igf_attention *call) {
  igh_attention_case *c = &call->c;
  if (igf_one_in(input, 2)) c->pages = igf_draw_paging(input);
  if (igf_one_in(input, 2)) {
    c->cu_seqlens_q = call->lengths[IGH_CU_SEQLENS_Q];
    if (!c->pages.rows) c->cu_seqlens_k = call->lengths[IGH_CU_SEQLENS_K];
  }
  const int64_t pads = igf_one_in(input, 3) ? igf_between(input, 1, 3) : 0;
  if (pads & 1) c->left_pad_q = call->lengths[IGH_LEFT_PAD_Q];
  if (pads & 2) c->left_pad_k = call->lengths[IGH_LEFT_PAD_K];
  const bool has_some = c->pages.rows || c->cu_seqlens_q || pads;
  const int64_t lengths = !has_some || igf_one_in(input, 3) ? igf_between(input, 1, 3) : 0;
  if (lengths & 1) c->seqlens_q = call->lengths[IGH_SEQLENS_Q];
  if (lengths & 2 || c->pages.rows) c->seqlens_k = call->lengths[IGH_SEQLENS_K];
}

void igf_draw_sequences(igf_input *input, igf_attention *call) {
  igh_attention_case *c = &call->c;
  ig_attention *options = &c->options;
  if (igf_one_in(input, 2)) options->max_seqlen_q = c->seq_q;
  if (igf_one_in(input, 2)) options->max_seqlen_k = c->seq_k;
  if (!igf_one_in(input, 2)) return;
  draw_storage(input, call);
  c->seq_q = draw_side(input, call, QUERIES, c->seq_q);
  c->seq_k = draw_side(input, call, KEYS, c->seq_k);
  /* The bound of a padded side is 0 or its rows. */
  if (options->max_seqlen_q && !c->cu_seqlens_q) options->max_seqlen_q = c->seq_q;
  if (options->max_seqlen_k && !c->cu_seqlens_k && !c->pages.rows) options->max_seqlen_k = c->seq_k;
  draw_index_types(input, c);
  if (c->pages.rows) draw_shared_and_bad_pages(input, c);
  if (igf_one_in(input, 6)) spoil_a_length(input, call);
  c->has_padding_value = igf_one_in(input, 4);
  if (c->has_padding_value) c->padding_value = 60000;
}

bool igf_can_move(const igh_attention_case *c) {
  if (!c->sequences || !c->heads_q || igf_has_zero_strides(c)) return false;
  /* A bad page is sometimes a good one in its low 32 bits, and is then shared. */
  if (c->pages.shared_slots || c->pages.bad_page) return false;
  return c->options.kv_splits <= 1 || !(c->pages.rows || c->left_pad_q || c->left_pad_k);
}

/* Gives the place of the first call's sequence in the new one. */
static int64_t choose_company(igf_input *input, igh_attention_case *c, int64_t sequence) {
  if (c->sequences * c->heads_k > 1) {
    c->first_sequence += sequence;
    c->options.batch_start += sequence;
    c->first_head_k = igf_between(input, 0, c->heads_k - 1);
    c->heads_q /= c->heads_k;
    c->options.head_start += c->first_head_k * c->heads_q;
    c->sequences = c->heads_k = 1;
    return 0;
  }
  /* The new sequence goes ahead, unless that would move the old one's dropout mask. */
  const bool goes_ahead = c->options.batch_start > 0 || c->options.dropout == 0;
  c->sequences = 2;
  c->first_sequence -= goes_ahead;
  if (c->options.batch_start > 0) c->options.batch_start--;
  return goes_ahead;
}

/* Gives one side's rows. Sequence `own` has `length`, and none has over `longest` with its pad. */
static int64_t place_side(igf_input *input, igf_attention *call, side which, int64_t own,
                          int64_t length, int64_t longest) {
  const igh_attention_case *c = &call->c;
  const bool has_pads = which == QUERIES ? c->left_pad_q : c->left_pad_k;
  int64_t *starts = call->lengths[IGH_CU_SEQLENS_Q + which];
  for (int64_t s = 0; s < c->sequences; s++) {
    const int64_t most =
        most_extra(c, which, longest < MOST_OTHER_ROWS ? longest : MOST_OTHER_ROWS);
    const int64_t used = s == own ? length : igf_extent(input, 0, most);
    const int64_t pad = has_pads ? igf_extent(input, 0, longest - used) : 0;
    call->lengths[IGH_SEQLENS_Q + which][s] = used;
    call->lengths[IGH_LEFT_PAD_Q + which][s] = pad;
    starts[s + 1] = starts[s] + pad + used;
  }
  return is_packed(c, which) ? starts[c->sequences] : longest;
}

/* Positions must stay below 2^31. */
static int64_t draw_longest(igf_input *input, int64_t length, int64_t start, int64_t most_more) {
  const int64_t longest = length + (igf_one_in(input, 4) ? 0 : igf_extent(input, 0, most_more));
  return longest > INT32_MAX - start ? length : longest;
}

/* Where rows cost little beyond their memory, and the backward adds up a group's heads. */
static bool may_lengthen(const igh_attention_case *c) {
  const ig_attention *options = &c->options;
  return !c->forward_only && c->heads_q > c->heads_k && c->dim <= 128 && options->kv_splits <= 1 &&
         !options->block_q && options->dropout == 0 && !c->operands[IGH_BIAS].present &&
         options->q_start < INT32_MAX / 2;
}

/* Pads the queries to a length at which a sequence's group would be cut into parts. */
static void lengthen(igh_attention_case *c) {
  enum { GROUP_STEPS = 128 }; /* several items' worth */
  const int64_t tile = c->dim <= 64 && c->dim_v <= 64 ? 128 : 64;
  const int64_t rows = tile * (GROUP_STEPS * c->heads_k / c->heads_q) + 1;
  c->options.max_seqlen_q = greater(c->options.max_seqlen_q, rows);
  c->seq_q = greater(c->seq_q, rows);
}

void igf_draw_other_batch(igf_input *input, igf_attention *call, const igh_attention *first_run) {
  igh_attention_case *c = &call->c;
  ig_attention *options = &c->options;
  const int64_t sequence = igf_between(input, 0, c->sequences - 1);
  const int64_t queries = first_run->queries.spans[sequence].count;
  const int64_t keys = first_run->keys.spans[sequence].count;
  const int64_t own = choose_company(input, c, sequence);
  options->max_seqlen_q = igh_axis_extent(&first_run->c, IGH_AXIS_QUERY);
  options->max_seqlen_k = igh_axis_extent(&first_run->c, IGH_AXIS_KEY);
  c->cu_seqlens_q = c->cu_seqlens_k = c->left_pad_q = c->left_pad_k = NULL;
  c->pages = (igh_paging){0};
  /* Key splits that the caller sets may follow max_seqlen. */
  if (options->kv_splits <= 1) {
    options->max_seqlen_q =
        draw_longest(input, queries, options->q_start, most_extra(c, QUERIES, MOST_OTHER_ROWS));
    options->max_seqlen_k = draw_longest(input, keys, options->k_start, MOST_OTHER_ROWS);
    draw_storage(input, call);
  }
  c->seqlens_q = call->lengths[IGH_SEQLENS_Q];
  c->seqlens_k = call->lengths[IGH_SEQLENS_K];
  c->seq_q = place_side(input, call, QUERIES, own, queries, options->max_seqlen_q);
  c->seq_k = place_side(input, call, KEYS, own, keys, options->max_seqlen_k);
  if (c->top_k.ids) {
    igf_lengthen_top_k(input, c);
  } else if (may_lengthen(c) && !igf_one_in(input, 4)) {
    lengthen(c);
  }
  draw_index_types(input, c);
}
