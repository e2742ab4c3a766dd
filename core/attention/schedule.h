/* The order in which a kernel's blocks draw their work. No result depends on it. */
#ifndef IG_CORE_ATTENTION_SCHEDULE_H
#define IG_CORE_ATTENTION_SCHEDULE_H

#include "core/attention/geometry.h"
#include "core/device/host_and_device.h"

/* Work items are (lane, tile) pairs, a lane being some heads of one sequence. Lanes go in groups,
 * and a group takes tile 0 of each of its lanes, then tile 1, and so on. Small groups stay in L2;
 * the last group may be larger, so that all blocks end on short items. A lane may take a run of
 * tiles at each turn instead, where those read the same rows.
 * Where items wait for their lane's tile before and get shorter with each tile, blocks that start
 * together would also end together, and wait again. So groups can be staggered: a group's tiles are
 * cut into phases, and the next group starts after the first phase. */
typedef struct {
  uint32_t lanes, tiles;
  uint32_t group, last_group;
  uint32_t run;
  uint32_t phase_tiles;
} ig_work_order;

/* How a kernel cuts a sequence into items. */
typedef struct {
  int32_t side; /* the ig_side that is tiled */
  int32_t tile_rows;
  uint32_t sequence_lanes;
  /* An item is taken to last `tile_steps` for each tile of its sequence, up to `most_steps`. */
  uint32_t tile_steps, most_steps;
  uint32_t group_steps; /* the steps of one tile of each lane of a group */
  uint32_t last_items;  /* the least items in the last group */
  uint32_t run;         /* 0 counts as 1 */
  uint32_t phases;      /* at most; group_steps counts all their groups. 0 counts as 1 */
} ig_work_rule;

/* Sequences of nearly the same length. The shorter ones lack their last tiles. */
typedef struct {
  ig_work_order order; /* no lanes: there are no more classes */
  uint32_t first_ticket, first_sequence;
} ig_work_class;

enum { IG_WORK_CLASSES = 80 };

typedef struct {
  ig_work_order order;    /* of sequences that all have the same length */
  ig_work_class *classes; /* or NULL: otherwise these, longest first */
  int32_t *sorted;        /* the sequences, by class */
  uint32_t sequence_lanes;
  uint32_t most_items;
} ig_schedule;

IG_HOST_AND_DEVICE uint32_t ig_lanes_for(uint32_t total, uint32_t each, uint32_t least,
                                         uint32_t most) {
  const uint32_t wanted = each == 0 ? total : (total + each - 1) / each;
  const uint32_t enough = wanted > least ? wanted : least;
  return enough < most ? enough : most;
}

IG_HOST_AND_DEVICE ig_work_order ig_order_work(const ig_work_rule *rule, uint32_t sequences,
                                               uint32_t tiles) {
  const uint64_t steps = (uint64_t)tiles * rule->tile_steps;
  ig_work_order order = {
      tiles > 0 ? sequences * rule->sequence_lanes : 0, tiles, 0, 0, rule->run, tiles};
  order.group =
      ig_lanes_for(rule->group_steps, steps < rule->most_steps ? (uint32_t)steps : rule->most_steps,
                   1, order.lanes);
  if (rule->phases > 1 && order.lanes > 0) {
    const uint32_t most = order.group < rule->phases ? order.group : rule->phases;
    order.phase_tiles = (tiles + most - 1) / most;
    const uint32_t phases = (tiles + order.phase_tiles - 1) / order.phase_tiles;
    order.group = (order.group + phases / 2) / phases;
  } else if (order.run > 1 && order.lanes > 0) { /* few large groups, so even them out */
    const uint32_t groups = (order.lanes + order.group - 1) / order.group;
    order.group = (order.lanes + groups - 1) / groups;
  }
  order.last_group = ig_lanes_for(rule->last_items, tiles, order.group, order.lanes);
  return order;
}

#endif
