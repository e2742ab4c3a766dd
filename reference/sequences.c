#include "reference/sequences.h"

#include "reference/common.h"
#include "reference/pages.h"
#include "reference/slots.h"

/* The arguments that describe the queries, or the keys. */
typedef struct {
  const ig_tensor *tensor, *offsets, *left_pads, *lengths;
  int64_t rows; /* of a batch entry, or along a row of the page table */
  int64_t longest;
} side_arguments;

static side_arguments arguments_of(const ig_attention_problem *problem, ig_ref_side side) {
  const ig_attention *args = &problem->args;
  if (side == IG_REF_QUERIES) {
    return (side_arguments){&args->q,         &args->cu_seqlens_q,        &args->left_pad_q,
                            &args->seqlens_q, args->q.shape[IG_AXIS_ROW], problem->max_q};
  }
  const int64_t slots = problem->paged ? args->page_table.shape[1] : 1;
  return (side_arguments){&args->k,
                          &args->cu_seqlens_k,
                          &args->left_pad_k,
                          &args->seqlens_k,
                          slots * args->k.shape[IG_AXIS_ROW],
                          problem->max_k};
}

/* The rows that are set aside for a sequence and its padding. */
static ig_ref_span room_of(side_arguments side, int64_t index) {
  if (!ig_present(side.offsets)) return (ig_ref_span){0, side.rows};
  return (ig_ref_span){ig_ref_integer(side.offsets, IG_AT(index)),
                       ig_ref_integer(side.offsets, IG_AT(index + 1))};
}

static int64_t left_pad_of(side_arguments side, int64_t index) {
  return ig_present(side.left_pads) ? ig_ref_integer(side.left_pads, IG_AT(index)) : 0;
}

static int64_t length_of(side_arguments side, int64_t index, int64_t rows_after_pad) {
  return ig_present(side.lengths) ? ig_ref_integer(side.lengths, IG_AT(index)) : rows_after_pad;
}

static bool is_sound(side_arguments side, int64_t index) {
  const ig_ref_span room = room_of(side, index);
  if (room.begin < 0 || room.end < room.begin || room.end > side.rows) return false;
  const int64_t pad = left_pad_of(side, index);
  if (pad < 0 || pad > room.end - room.begin) return false;
  const int64_t rows_after_pad = room.end - room.begin - pad;
  const int64_t length = length_of(side, index, rows_after_pad);
  return length >= 0 && length <= rows_after_pad && length <= side.longest;
}

static int64_t sound_sequences(const ig_attention_problem *problem, ig_ref_side which) {
  const side_arguments side = arguments_of(problem, which);
  if (!ig_present(side.offsets) && !ig_present(side.left_pads) && !ig_present(side.lengths)) {
    return is_sound(side, 0) ? problem->sequences : 0;
  }
  int64_t count = 0;
  while (count < problem->sequences && is_sound(side, count)) count++;
  return count;
}

ig_ref_call ig_ref_call_begin(const ig_context *context, const ig_attention_problem *problem) {
  const int64_t sequences =
      ig_ref_min(sound_sequences(problem, IG_REF_QUERIES), sound_sequences(problem, IG_REF_KEYS));
  if (sequences < problem->sequences) ig_ref_fault(context, IG_FAULT_BAD_LENGTH);
  const int64_t *shape = problem->args.q.shape;
  const int64_t keys = ig_has_key_ids(problem) ? problem->args.key_ids.shape[3] : problem->max_k;
  const double scores = (double)shape[IG_AXIS_BATCH] * (double)shape[IG_AXIS_ROW] *
                        (double)problem->heads_q * (double)keys;
  const double work = scores * (double)(problem->dim + problem->dim_v);
  const ig_ref_call call = {context, problem, sequences, ig_ref_worth_threads(work), NULL, NULL};
  const bool has_ids = problem->paged || ig_has_key_ids(problem);
  for (int64_t index = 0; has_ids && index < sequences; index++) {
    const ig_ref_sequence sequence = ig_ref_rows_of(&call, index);
    if (ig_ref_uses_bad_page(problem, &sequence) ||
        (ig_has_key_ids(problem) && ig_ref_has_bad_id(problem, &sequence))) {
      ig_ref_fault(context, IG_FAULT_BAD_ID);
    }
  }
  return call;
}

ig_ref_sequence ig_ref_rows_of(const ig_ref_call *call, int64_t index) {
  ig_ref_sequence sequence = {.index = index, .batch = call->problem->packed ? 0 : index};
  for (ig_ref_side which = IG_REF_QUERIES; which <= IG_REF_KEYS; which++) {
    const side_arguments side = arguments_of(call->problem, which);
    const ig_ref_span room = room_of(side, index);
    sequence.start[which] = room.begin + left_pad_of(side, index);
    sequence.length[which] = length_of(side, index, room.end - sequence.start[which]);
  }
  return sequence;
}

ig_ref_sequence ig_ref_sequence_at(const ig_ref_call *call, int64_t index) {
  ig_ref_sequence sequence = ig_ref_rows_of(call, index);
  if (ig_ref_uses_bad_page(call->problem, &sequence)) sequence.length[IG_REF_KEYS] = 0;
  return sequence;
}

/* The only sequence that can have a row; an empty one if there is none. */
static ig_ref_sequence owner_of(const ig_ref_call *call, ig_ref_side side, int64_t batch,
                                int64_t row) {
  int64_t index = batch;
  if (call->problem->packed) {
    const ig_tensor *offsets = arguments_of(call->problem, side).offsets;
    for (int64_t end = call->sequences; end - index > 1;) {
      const int64_t middle = index + (end - index) / 2;
      if (ig_ref_integer(offsets, IG_AT(middle)) <= row) {
        index = middle;
      } else {
        end = middle;
      }
    }
  }
  return index < call->sequences ? ig_ref_rows_of(call, index) : (ig_ref_sequence){0};
}

void ig_ref_walk(const ig_ref_call *call, ig_ref_side side, ig_ref_inside *inside,
                 ig_ref_outside *outside) {
  const int64_t *shape = arguments_of(call->problem, side).tensor->shape;
  const int64_t heads = shape[IG_AXIS_HEAD];
  const int64_t tiles = (shape[IG_AXIS_ROW] + IG_REF_TILE - 1) / IG_REF_TILE;
  const int64_t jobs = shape[IG_AXIS_BATCH] * heads * tiles;
#pragma omp parallel for schedule(dynamic) if (call->threaded)
  for (int64_t job = 0; job < jobs; job++) {
    const int64_t batch = job / tiles / heads;
    const int64_t head = job / tiles % heads;
    int64_t row = job % tiles * IG_REF_TILE;
    const int64_t end = ig_ref_min(row + IG_REF_TILE, shape[IG_AXIS_ROW]);
    while (row < end) {
      const ig_ref_sequence owner = owner_of(call, side, batch, row);
      const int64_t start = owner.start[side];
      const ig_ref_span rows = {row - start, ig_ref_min(end - start, owner.length[side])};
      if (rows.begin >= 0 && rows.begin < rows.end) {
        const ig_ref_sequence sequence = ig_ref_sequence_at(call, owner.index);
        inside(call, &sequence, head, rows);
        row = start + rows.end;
      } else {
        outside(call, IG_AT(batch, row, head, 0));
        row++;
      }
    }
  }
}
