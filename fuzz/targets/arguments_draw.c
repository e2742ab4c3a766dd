/* Draws a valid call, then damages it. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "fuzz/targets/arguments.h"

enum { MOST_SMALL_SIZE = 6, MOST_DAMAGES = 4, MOST_DIM = 576, MOST_DIM_V = 512 };

/* Any integer field's edges, and those of the library's limits. */
static int64_t edge_number(igf_input *input) {
  static const int powers[] = {0, 3, 9, 12, 16, 24, 31, 32, 33, 61, 62, 63};
  if (igf_one_in(input, 2)) return igf_between(input, -2, 9);
  const uint64_t power = UINT64_C(1) << IGF_PICK(input, powers);
  const uint64_t number = power + (uint64_t)igf_between(input, -1, 1);
  return (int64_t)(igf_one_in(input, 4) ? -number : number);
}

/* A size that every tensor agrees on, so that a huge one gets past the checks of shape. */
static int64_t draw_size(igf_input *input, igf_arguments *a, int64_t usual) {
  if (!igf_one_in(input, 24)) return usual;
  const int64_t size = edge_number(input);
  a->valid = false;
  a->too_large |= size > IGF_MOST_EXTENT;
  return size;
}

static int64_t small_size(igf_input *input, igf_arguments *a) {
  return draw_size(input, a, igf_one_in(input, 16) ? 0 : igf_between(input, 1, MOST_SMALL_SIZE));
}

static ig_dtype float_type(igf_input *input) {
  static const ig_dtype types[] = {IG_BF16, IG_F16, IG_F32};
  return IGF_PICK(input, types);
}

static ig_dtype index_type(igf_input *input) { return igf_one_in(input, 2) ? IG_I64 : IG_I32; }

/* The sum wraps, as a careless caller's would. */
static int64_t plus_one(int64_t size) { return (int64_t)((uint64_t)size + 1); }

static void draw_options(igf_input *input, igf_arguments *a, int64_t sequences) {
  ig_attention *t = &a->attention;
  const int64_t seq_q = t->q.shape[1];
  const int64_t seq_k = a->out.shape[3];
  const int64_t heads = t->q.shape[2];
  if (igf_one_in(input, 3)) t->sink = ig_tensor1(NULL, IG_F32, heads);
  if (igf_one_in(input, 3)) t->bias = ig_tensor4(NULL, t->q.dtype, 1, heads, seq_q, seq_k);
  if (igf_one_in(input, 3)) t->alibi = ig_tensor2(NULL, IG_F32, sequences, heads);
  if (igf_one_in(input, 3)) t->seqlens_q = ig_tensor1(NULL, index_type(input), sequences);
  if (igf_one_in(input, 3)) t->seqlens_k = ig_tensor1(NULL, index_type(input), sequences);
  if (igf_one_in(input, 4)) t->left_pad_q = ig_tensor1(NULL, index_type(input), sequences);
  if (igf_one_in(input, 4)) t->left_pad_k = ig_tensor1(NULL, index_type(input), sequences);
  if (igf_one_in(input, 3)) t->rng = ig_tensor1(NULL, IG_I64, 2), t->dropout = 0.25;
  if (igf_one_in(input, 3)) t->max_logit = t->lse;
  if (igf_one_in(input, 3)) t->lse_low = t->lse;
  if (igf_one_in(input, 3)) t->softcap = 5;
  if (igf_one_in(input, 3)) {
    t->block_q = t->block_k = 1;
    t->block_mask = ig_tensor4(NULL, IG_U8, sequences, 1, seq_q, seq_k);
  }
  if (igf_one_in(input, 3)) {
    const int64_t keys = t->page_table.ndim ? seq_k : t->k.shape[1];
    t->key_ranges = ig_tensor4(NULL, IG_I32, 1, heads, keys, 2 * igf_between(input, 1, 2));
  }
  if (igf_one_in(input, 3)) a->grads.d_lse = t->lse;
  a->grads.d_sink = t->sink;
  a->grads.d_bias = t->bias;
}

/* Moves the keys to pages. Each sequence may have as many as before. */
static void draw_pages(igf_input *input, igf_arguments *a, int64_t sequences) {
  ig_attention *t = &a->attention;
  const int64_t pages = small_size(input, a);
  const int64_t page_rows =
      draw_size(input, a, igf_one_in(input, 4) ? 16 : igf_between(input, 1, 4));
  const int64_t slots = small_size(input, a);
  const int64_t heads = t->k.shape[2];
  t->max_seqlen_k = t->k.shape[1];
  if (t->max_seqlen_k == 0) a->out.shape[3] = (int64_t)((uint64_t)slots * (uint64_t)page_rows);
  a->out = ig_tensor4(NULL, IG_U8, sequences, a->out.shape[1], a->out.shape[2], a->out.shape[3]);
  t->k = a->grads.dk = ig_tensor4(NULL, t->k.dtype, pages, page_rows, heads, t->k.shape[3]);
  t->v = a->grads.dv = ig_tensor4(NULL, t->v.dtype, pages, page_rows, heads, t->v.shape[3]);
  t->page_table = ig_tensor2(NULL, index_type(input), sequences, slots);
  t->seqlens_k = ig_tensor1(NULL, index_type(input), sequences);
  t->cu_seqlens_k = (ig_tensor){0};
}

/* Mostly narrow, and sometimes at a limit or one past it. */
static int64_t draw_dim(igf_input *input, igf_arguments *a, int64_t limit) {
  if (!igf_one_in(input, 32)) return draw_size(input, a, igf_between(input, 1, 8));
  const int64_t dim = limit + igf_between(input, -1, 1);
  a->valid &= dim <= limit;
  return dim;
}

static void draw_attention(igf_input *input, igf_arguments *a) {
  const bool plain = igf_one_in(input, 2);
  const bool packed = !plain && igf_one_in(input, 3);
  const ig_dtype type = float_type(input);
  const int64_t sequences = small_size(input, a);
  const int64_t batch = packed ? 1 : sequences;
  const int64_t seq_q = small_size(input, a);
  const int64_t seq_k = small_size(input, a);
  const int64_t heads = draw_size(input, a, igf_between(input, 1, 2));
  const int64_t heads_k = igf_one_in(input, 2) ? 1 : heads;
  const int64_t dim = plain ? draw_size(input, a, 64) : draw_dim(input, a, MOST_DIM);
  const int64_t dim_v = plain ? dim : draw_dim(input, a, MOST_DIM_V);
  ig_attention *t = &a->attention;
  t->q = a->grads.dq = ig_tensor4(NULL, type, batch, seq_q, heads, dim);
  t->k = a->grads.dk = ig_tensor4(NULL, type, batch, seq_k, heads_k, dim);
  t->v = a->grads.dv = ig_tensor4(NULL, type, batch, seq_k, heads_k, dim_v);
  t->o = a->grads.d_o = ig_tensor4(NULL, type, batch, seq_q, heads, dim_v);
  t->lse = ig_tensor3(NULL, IG_F32, batch, heads, seq_q);
  t->mask = (ig_mask)igf_between(input, IG_MASK_NONE, IG_MASK_WINDOW);
  t->align = (ig_align)igf_between(input, IG_ALIGN_BOTTOM_RIGHT, IG_ALIGN_TOP_LEFT);
  a->grads.accumulate = igf_one_in(input, 3);
  a->out = ig_tensor4(NULL, IG_U8, sequences, heads, seq_q, seq_k);
  if (packed) {
    t->cu_seqlens_q = t->cu_seqlens_k = ig_tensor1(NULL, index_type(input), plus_one(sequences));
  }
  if (igf_one_in(input, 4)) draw_pages(input, a, sequences);
  if (!plain) draw_options(input, a, sequences);
}

/* Mostly without the options that key_ids exclude. */
static void draw_top_k(igf_input *input, igf_arguments *a) {
  ig_attention *t = &a->attention;
  const int64_t slots = igf_one_in(input, 8) ? 65 : small_size(input, a);
  t->key_ids =
      ig_tensor4(NULL, index_type(input), t->q.shape[0], t->q.shape[1], t->k.shape[2], slots);
  if (igf_one_in(input, 2)) {
    t->key_weights = t->key_ids;
    t->key_weights.dtype = IG_F32;
  }
  if (igf_one_in(input, 8)) {
    a->valid = false;
    return;
  }
  t->bias = a->grads.d_bias = t->alibi = t->block_mask = t->key_ranges = (ig_tensor){0};
  t->block_q = t->block_k = 0;
  t->dropout = 0;
}

static igf_operand *operand_of(igf_arguments *a, const ig_tensor *view) {
  igf_operand *operand = a->operands;
  while (operand->view != view) operand++;
  return operand;
}

static void make_first_columns(igf_arguments *a, ig_tensor *part, const ig_tensor *whole) {
  memcpy(part->strides, whole->strides, sizeof part->strides);
  operand_of(a, part)->home = operand_of(a, whole)->home;
}

/* V in K's memory, and often dv in that of dk. */
static void draw_views(igf_input *input, igf_arguments *a) {
  enum { ALIGNED_ADDRESS = 256 };
  ig_attention *t = &a->attention;
  if (t->v.shape[3] > t->k.shape[3]) return;
  make_first_columns(a, &t->v, &t->k);
  if (a->entry != IGF_BACKWARD || igf_one_in(input, 4)) return;
  make_first_columns(a, &a->grads.dv, &a->grads.dk);
  /* Only here does the first query, which has no memory yet, need a pointer. */
  if (t->v.shape[3] == t->k.shape[3] && !t->key_ids.ndim)
    a->grads.dk.data = a->grads.dv.data = (void *)ALIGNED_ADDRESS;
}

static void draw_rows(igf_input *input, igf_arguments *a) {
  const int64_t rows = small_size(input, a);
  const int64_t count = small_size(input, a);
  const int64_t width = igf_one_in(input, 3) ? 8 : small_size(input, a);
  const ig_dtype id_type = index_type(input);
  ig_rows *t = &a->rows;
  t->table = ig_tensor2(NULL, float_type(input), rows, width);
  t->values = ig_tensor2(NULL, float_type(input), count, width);
  t->ids = ig_tensor1(NULL, id_type, count);
  a->out = ig_tensor1(NULL, IG_F32, count);
  if (igf_one_in(input, 2)) {
    t->values.shape[0] = small_size(input, a);
    t->offsets = ig_tensor1(NULL, index_type(input), (int64_t)((uint64_t)t->values.shape[0] + 1));
    t->bag_mean = igf_one_in(input, 2);
  } else if (a->entry != IGF_GATHER_DOT && igf_one_in(input, 2)) {
    t->ids = ig_tensor2(NULL, id_type, count, width);
  }
  if (igf_one_in(input, 2)) t->weights = ig_tensor1(NULL, IG_F32, count);
  t->has_padding_id = igf_one_in(input, 3);
  t->mean = igf_one_in(input, 3);
  t->overwrite = igf_one_in(input, 3);
  t->stochastic_rounding = t->table.dtype == IG_BF16 && igf_one_in(input, 2);
  if (igf_one_in(input, 3)) t->rng = ig_tensor1(NULL, IG_I64, 2);
}

static void draw_merge(igf_input *input, igf_arguments *a) {
  const int64_t batch = small_size(input, a);
  const int64_t rows = small_size(input, a);
  const int64_t heads = small_size(input, a);
  const int64_t dim = small_size(input, a);
  ig_merge *t = &a->merge;
  t->o = t->o_a = ig_tensor4(NULL, float_type(input), batch, rows, heads, dim);
  t->o_b = ig_tensor4(NULL, float_type(input), batch, rows, heads, dim);
  t->lse = t->lse_a = t->lse_b = ig_tensor3(NULL, IG_F32, batch, heads, rows);
  if (igf_one_in(input, 2)) t->lse_low = t->lse_low_a = t->lse_low_b = t->lse;
}

static void list_operand(igf_arguments *a, const char *name, ig_tensor *view, bool written) {
  a->operands[a->operand_count] = (igf_operand){name, view, written, .home = a->operand_count};
  a->operand_count++;
}
#define READ(field) list_operand(a, #field, &a->field, false)
#define WRITTEN(field, when) list_operand(a, #field, &a->field, when)

static void list_attention(igf_arguments *a) {
  READ(attention.q), READ(attention.k), READ(attention.v);
  WRITTEN(attention.o, a->entry == IGF_FORWARD);
  WRITTEN(attention.lse, a->entry == IGF_FORWARD);
  WRITTEN(attention.max_logit, a->entry == IGF_FORWARD);
  WRITTEN(attention.lse_low, a->entry == IGF_FORWARD);
  READ(attention.block_mask), READ(attention.sink), READ(attention.bias), READ(attention.alibi);
  READ(attention.cu_seqlens_q), READ(attention.cu_seqlens_k);
  READ(attention.seqlens_q), READ(attention.seqlens_k), READ(attention.rng);
  READ(attention.page_table), READ(attention.left_pad_q), READ(attention.left_pad_k);
  READ(attention.key_ranges);
  if (a->entry == IGF_DROPOUT_MASK) WRITTEN(out, true);
  if (a->entry != IGF_BACKWARD) return;
  READ(grads.d_o), READ(grads.d_lse);
  WRITTEN(grads.dq, true), WRITTEN(grads.dk, true), WRITTEN(grads.dv, true);
  WRITTEN(grads.d_sink, true), WRITTEN(grads.d_bias, true);
}

static void add_top_k_and_views(igf_input *input, igf_arguments *a) {
  READ(attention.key_ids);
  WRITTEN(attention.key_weights, a->entry == IGF_FORWARD);
  if (igf_one_in(input, 4)) {
    draw_top_k(input, a);
    a->damageable = a->operand_count;
  }
  if (igf_one_in(input, 4)) draw_views(input, a);
}

static void list_rows(igf_arguments *a) {
  WRITTEN(rows.table, a->entry == IGF_SCATTER_ADD);
  WRITTEN(rows.values, a->entry == IGF_GATHER);
  READ(rows.ids), READ(rows.weights), READ(rows.rng), READ(rows.offsets);
  if (a->entry == IGF_GATHER_DOT) WRITTEN(out, true);
}

static void list_merge(igf_arguments *a) {
  WRITTEN(merge.o, true), WRITTEN(merge.lse, true);
  READ(merge.o_a), READ(merge.lse_a), READ(merge.o_b), READ(merge.lse_b);
  WRITTEN(merge.lse_low, true), READ(merge.lse_low_a), READ(merge.lse_low_b);
}

static void list_parts(igf_arguments *a, bool of_rows) {
#define PART(field, taken) (igf_struct){#field, &a->field, sizeof a->field, taken}
  a->parts[IGF_CONTEXT] = PART(context, true);
  a->parts[IGF_ATTENTION] = PART(attention, a->entry < IGF_GATHER);
  a->parts[IGF_GRADS] = PART(grads, a->entry == IGF_BACKWARD);
  a->parts[IGF_OUT] = PART(out, a->entry == IGF_DROPOUT_MASK || a->entry == IGF_GATHER_DOT);
  a->parts[IGF_ROWS] = PART(rows, of_rows);
  a->parts[IGF_PAIR] = PART(merge, a->entry == IGF_MERGE);
#undef PART
  for (int part = 0; part < IGF_PARTS; part++) {
    if (part != IGF_OUT) *(size_t *)a->parts[part].fields = a->parts[part].bytes;
  }
}

static igf_struct *pick_part(igf_input *input, igf_arguments *a) {
  int64_t part = igf_between(input, 0, IGF_PARTS - 1);
  while (!a->parts[part].taken) part = (part + 1) % IGF_PARTS;
  return &a->parts[part];
}

/* Mostly one that is present. */
static igf_operand *pick_operand(igf_input *input, igf_arguments *a, int first) {
  igf_operand *operand = NULL;
  for (int tries = 0; tries < 3 && !(operand && operand->view->ndim); tries++) {
    operand = &a->operands[igf_between(input, first, a->damageable - 1)];
  }
  return operand;
}

static void damage_tensor(igf_input *input, ig_tensor *view) {
  const int64_t axis = igf_between(input, 0, view->ndim > 0 && view->ndim < 4 ? view->ndim - 1 : 3);
  const int64_t field = igf_between(input, 0, 4);
  const int64_t number = edge_number(input);
  if (field == 0) view->ndim = (int32_t)number;
  if (field == 1) view->dtype = (ig_dtype)number;
  if (field == 2) view->shape[axis] = number;
  if (field > 2) view->strides[axis] = number;
}

bool igf_is_in_tensor(const igf_arguments *a, const void *address) {
  for (int i = 0; i < a->operand_count; i++) {
    if ((uintptr_t)address - (uintptr_t)a->operands[i].view < sizeof(ig_tensor)) return true;
  }
  return false;
}

/* By position, so that a field added to the header is damaged too. */
static void damage_scalar(igf_input *input, igf_arguments *a) {
  static const double reals[] = {NAN, INFINITY, -INFINITY, DBL_MAX, DBL_TRUE_MIN, -1, 1, 0.999};
  const igf_struct *part = pick_part(input, a);
  const size_t bytes = igf_one_in(input, 3) ? 4 : 8;
  char *places[sizeof(ig_attention) / 4];
  int64_t count = 0;
  for (size_t at = sizeof(size_t); at < part->bytes; at += bytes) {
    if (!igf_is_in_tensor(a, (char *)part->fields + at))
      places[count++] = (char *)part->fields + at;
  }
  if (count == 0) return;
  char *place = places[igf_between(input, 0, count - 1)];
  const int64_t number = edge_number(input);
  memcpy(place, igf_one_in(input, 4) ? (const void *)&IGF_PICK(input, reals) : &number, bytes);
}

static void damage_size(igf_input *input, igf_struct *part, const igf_arguments *a) {
  if (part == &a->parts[IGF_OUT]) return;
  const int64_t bytes = (int64_t)part->bytes;
  const int64_t kind = igf_between(input, 0, 3);
  int64_t size = 8 * igf_between(input, 0, bytes / 8);
  if (kind == 1) size = bytes + igf_between(input, -100, 100);
  if (kind == 2) size = edge_number(input);
  *(size_t *)part->fields = (size_t)size;
  part->dirty_tail = igf_one_in(input, 2);
}

static void damage(igf_input *input, igf_arguments *a) {
  igf_operand *operand = pick_operand(input, a, 0);
  switch (igf_between(input, 0, 11)) {
    case 0:
      operand->null = true;
      break;
    case 1:
      operand->shift = igf_between(input, 1, 16);
      break;
    case 2:
    case 3:
      operand->home = pick_operand(input, a, 0)->home;
      operand->shift = igf_between(input, -16, 16) * (1 << igf_between(input, 0, 6));
      break;
    case 4:
      a->workspace_surplus = igf_between(input, -2, 1) * (igf_one_in(input, 2) ? 1 : 256);
      if (igf_one_in(input, 4)) a->workspace_surplus = edge_number(input);
      break;
    case 5:
      if (igf_one_in(input, 3)) pick_part(input, a)->null = true;
      a->null_bytes = igf_one_in(input, 3);
      break;
    case 6:
      damage_size(input, pick_part(input, a), a);
      break;
    case 7:
    case 8:
      damage_scalar(input, a);
      break;
    default:
      damage_tensor(input, pick_operand(input, a, IGF_FIRST_TENSOR)->view);
  }
}

/* What a short struct leaves out is zero to the library, and so to the checks here. */
static void cut_short_structs(igf_arguments *a) {
  for (int i = 0; i < IGF_PARTS; i++) {
    const igf_struct *part = &a->parts[i];
    const size_t size = *(const size_t *)part->fields;
    if (i == IGF_OUT || size < sizeof size || size >= part->bytes) continue;
    memset((char *)part->fields + size, 0, part->bytes - size);
  }
  if (a->context.size < offsetof(ig_context, faults) + sizeof(void *)) a->faults.ndim = 0;
  if (a->context.size < offsetof(ig_context, faults)) a->workspace.ndim = 0;
}

void igf_draw_arguments(igf_input *input, igf_arguments *a) {
  static const ig_backend backends[] = {IG_CPU, IG_CUDA, IG_CPU, IG_CUDA, IG_CUDA_PORTABLE};
  igf_input spare = igf_spare_bytes(input);
  a->entry = (igf_entry)igf_between(input, 0, IGF_ENTRIES - 1);
  a->valid = true;
  a->seed = igf_bits(input, 2);
  a->context.backend = IGF_PICK(input, backends);
  a->context.max_sms = (int32_t)igf_between(input, 0, 2);
  if (igf_has_workspace(a->entry)) a->workspace = ig_tensor1(NULL, IG_U8, 0);
  if (!igf_one_in(input, 4)) a->faults = ig_tensor1(NULL, IG_I32, 1);
  WRITTEN(workspace, true), WRITTEN(faults, true);
  const bool of_rows = a->entry >= IGF_GATHER && a->entry != IGF_MERGE;
  list_parts(a, of_rows);
  if (a->entry == IGF_MERGE) {
    list_merge(a);
    draw_merge(input, a);
  } else {
    (of_rows ? list_rows : list_attention)(a);
    (of_rows ? draw_rows : draw_attention)(input, a);
  }
  a->damageable = a->operand_count;
  if (a->entry < IGF_GATHER) add_top_k_and_views(&spare, a);
  for (int64_t left = igf_extent(input, 0, MOST_DAMAGES); left > 0; left--) {
    a->valid = false;
    damage(input, a);
    if (igf_one_in(input, 2)) break;
  }
  a->context.stream = NULL; /* the library cannot tell a bad one */
  cut_short_structs(a);
  /* Without bags a gather ignores its workspace, which may then overlap anything. */
  if (a->entry == IGF_GATHER && a->rows.offsets.ndim == 0) a->workspace.ndim = 0;
}
