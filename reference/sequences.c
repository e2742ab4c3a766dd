#include "reference/sequences.h"

#include "reference/common.h"

/* The arguments that describe the queries, or the keys. */
typedef struct {
  const ig_tensor *rows, *offsets, *lengths;
  int64_t longest;
} side_arguments;

static side_arguments arguments_of(const ig_attention_problem *problem, ig_ref_side side) {
  const ig_attention *args = &problem->args;
  if (side == IG_REF_QUERIES) {
    return (side_arguments){&args->q, &args->cu_seqlens_q, &args->seqlens_q, problem->max_q};
  }
  return (side_arguments){&args->k, &args->cu_seqlens_k, &args->seqlens_k, problem->max_k};
}

/* The rows that are set aside for a sequence. */
static ig_ref_span room_of(side_arguments side, int64_t index) {
  if (!ig_present(side.offsets)) return (ig_ref_span){0, side.rows->shape[IG_AXIS_ROW]};
  return (ig_ref_span){ig_ref_integer(side.offsets, IG_AT(index)),
                       ig_ref_integer(side.offsets, IG_AT(index + 1))};
}

static int64_t length_of(side_arguments side, int64_t index, ig_ref_span room) {
  if (ig_present(side.lengths)) return ig_ref_integer(side.lengths, IG_AT(index));
  return room.end - room.begin;
}

static bool is_sound(side_arguments side, int64_t index) {
  const ig_ref_span room = room_of(side, index);
  if (room.begin < 0 || room.end < room.begin || room.end > side.rows->shape[IG_AXIS_ROW]) {
    return false;
  }
  const int64_t length = length_of(side, index, room);
  return length >= 0 && length <= room.end - room.begin && length <= side.longest;
}

static int64_t sound_sequences(const ig_attention_problem *problem, ig_ref_side which) {
  const side_arguments side = arguments_of(problem, which);
  if (!ig_present(side.offsets) && !ig_present(side.lengths)) {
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
  const double scores = (double)shape[IG_AXIS_BATCH] * (double)shape[IG_AXIS_ROW] *
                        (double)problem->heads_q * (double)problem->max_k;
  const double work = scores * (double)(problem->dim + problem->dim_v);
  return (ig_ref_call){context, problem, sequences, ig_ref_worth_threads(work), NULL};
}

ig_ref_sequence ig_ref_sequence_at(const ig_ref_call *call, int64_t index) {
  ig_ref_sequence sequence = {.index = index, .batch = call->problem->packed ? 0 : index};
  for (ig_ref_side which = IG_REF_QUERIES; which <= IG_REF_KEYS; which++) {
    const side_arguments side = arguments_of(call->problem, which);
    const ig_ref_span room = room_of(side, index);
    sequence.start[which] = room.begin;
    sequence.length[which] = length_of(side, index, room);
  }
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
  return index < call->sequences ? ig_ref_sequence_at(call, index) : (ig_ref_sequence){0};
}

void ig_ref_walk(const ig_ref_call *call, ig_ref_side side, ig_ref_inside *inside,
                 ig_ref_outside *outside) {
  const int64_t *shape = arguments_of(call->problem, side).rows->shape;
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
      const ig_ref_sequence sequence = owner_of(call, side, batch, row);
      const int64_t start = sequence.start[side];
      const ig_ref_span rows = {row - start, ig_ref_min(end - start, sequence.length[side])};
      if (rows.begin >= 0 && rows.begin < rows.end) {
        inside(call, &sequence, head, rows);
        row = start + rows.end;
      } else {
        outside(call, IG_AT(batch, row, head, 0));
        row++;
      }
    }
  }
}
