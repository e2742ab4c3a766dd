/* Sequences whose lengths are on the device: checking them, ordering their work, and clearing the
 * rows that they leave out. */
#ifndef IG_CORE_PLAN_SEQUENCES_H
#define IG_CORE_PLAN_SEQUENCES_H

#include "core/attention/lengths.h"
#include "core/attention/schedule.h"
#include "core/plan/plan.h"

enum { IG_MOST_SCHEDULES = 3, IG_MOST_CLEARED = 4 };

typedef struct {
  ig_lengths lengths;
  ig_geometry geometry;
  ig_key_splits splits;
  uint32_t *tickets;                     /* to be zeroed, or NULL */
  ig_work_rule rules[IG_MOST_SCHEDULES]; /* one for each block */
  ig_schedule schedules[IG_MOST_SCHEDULES];
} ig_read_lengths_params;

/* An output, as [batch, row, head, column], and the value of its rows outside every sequence. */
typedef struct {
  ig_tensor tensor;
  int32_t side;
  float value;
} ig_cleared;

typedef struct {
  ig_cleared outputs[IG_MOST_CLEARED];
  int32_t in_vectors[IG_MOST_CLEARED]; /* zeros, 16 bytes at a time */
  int32_t count;
  ig_geometry geometry;
} ig_clear_outside_params;

bool ig_has_lengths(const ig_attention_problem *problem);
ig_lengths ig_lengths_of(const ig_attention_plan *plan);

/* The tiles that so many rows of the rule's side fill. */
static inline int64_t ig_tiles_of(const ig_work_rule *rule, int64_t rows) {
  return ig_tiles_for(rows * (rule->pack > 1 ? rule->pack : 1), rule->tile_rows);
}

/* The groups of `rows` rows in one head of a side, with a spare for each packed sequence. */
int64_t ig_row_blocks_of(const ig_geometry *geometry, ig_side side, int rows);

/* How many blocks of 16 rows ig::for_row_blocks visits in one head. */
static inline int64_t ig_row_blocks(const ig_geometry *geometry, ig_side side) {
  return ig_row_blocks_of(geometry, side, IG_WARP_ROWS);
}

/* Makes a schedule for each of `count` rules, at least one. A forward has one, and this plans
 * its key splits too. If the call has lengths that it does not check inline, it enqueues their
 * check, which fills the geometry's table and zeroes `tickets`. */
ig_status ig_plan_sequences(ig_attention_plan *plan, int count, const ig_work_rule *rules,
                            ig_schedule *schedules, uint32_t *tickets);

/* Only that check, of the lengths and the pages. */
ig_status ig_check_lengths(ig_attention_plan *plan);

/* After either. Absent tensors are passed over. */
ig_status ig_clear_outside(ig_attention_plan *plan, const ig_cleared outputs[IG_MOST_CLEARED]);

/* A [batch, head, row] tensor as one that ig_clear_outside takes. */
ig_cleared ig_cleared_statistic(const ig_tensor *statistic, float value);

#endif
