/* The order in which a kernel's blocks draw their work. No result depends on it. */
#ifndef IG_CORE_ATTENTION_SCHEDULE_H
#define IG_CORE_ATTENTION_SCHEDULE_H

#include "core/attention/geometry.h"
#include "core/device/host_and_device.h"

/* A work item is one tile of one head set, which is some heads of one sequence. Blocks draw items
 * by ticket, a running number.
 * Head sets go in sections. A section takes tile 0 of each of its head sets, then tile 1, and so
 * on, so that a small section's operands stay in L2. The last section may be larger, so that all
 * blocks end on short items. Where a run of tiles reads the same rows, a head set takes the whole
 * run at once.
 * In a causal backward each item waits for the tile before it, and is shorter than that one. Blocks
 * that start together would then end together, and wait again. So sections can be staggered: their
 * tiles are cut into phases, and the next section starts after the first phase.
 * Head sets may come in groups, as the parts of one sum. Each part then waits for the one before,
 * so the first parts of some groups go first, then their second parts, and so on. */
typedef struct {
  uint32_t head_sets, tiles;
  uint32_t section, last_section;
  uint32_t run;
  uint32_t phase_tiles;
} ig_work_order;

/* How a kernel cuts a sequence into items. */
typedef struct {
  int32_t side; /* the ig_side that is tiled */
  int32_t tile_rows;
  int32_t pack; /* rows of a tile that each of the side's takes. 0 counts as 1 */
  uint32_t sequence_head_sets;
  /* An item is taken to last `tile_steps` for each tile of its sequence, up to `most_steps`. */
  uint32_t tile_steps, most_steps;
  /* A section gets head sets until one tile of each takes this many steps together. */
  uint32_t section_steps;
  uint32_t last_items; /* the least items in the last section */
  uint32_t run;        /* 0 counts as 1 */
  /* At most. section_steps then counts the sections of all phases together. 0 counts as 1. */
  uint32_t phases;
  uint32_t parts;      /* of a group. 0 counts as 1 */
  uint32_t part_items; /* the least items from a part to the next, if there are so many */
} ig_work_rule;

/* Sequences of nearly the same length. The shorter ones lack their last tiles. */
typedef struct {
  ig_work_order order; /* no head sets: there are no more classes */
  uint32_t first_ticket, first_sequence;
} ig_work_class;

enum { IG_WORK_CLASSES = 80 };

typedef struct {
  ig_work_order order;    /* of sequences that all have the same length */
  ig_work_class *classes; /* or NULL: otherwise these, longest first */
  int32_t *sorted;        /* the sequences, by class */
  uint32_t sequence_head_sets;
  uint32_t most_items;
  uint32_t parts, part_items;
} ig_schedule;

IG_HOST_AND_DEVICE uint32_t ig_head_sets_for(uint32_t total, uint32_t each, uint32_t least,
                                             uint32_t most) {
  const uint32_t wanted = each == 0 ? total : (total + each - 1) / each;
  const uint32_t enough = wanted > least ? wanted : least;
  return enough < most ? enough : most;
}

IG_HOST_AND_DEVICE ig_work_order ig_order_work(const ig_work_rule *rule, uint32_t sequences,
                                               uint32_t tiles) {
  const uint64_t steps = (uint64_t)tiles * rule->tile_steps;
  ig_work_order order = {
      tiles > 0 ? sequences * rule->sequence_head_sets : 0, tiles, 0, 0, rule->run, tiles};
  order.section = ig_head_sets_for(rule->section_steps,
                                   steps < rule->most_steps ? (uint32_t)steps : rule->most_steps, 1,
                                   order.head_sets);
  if (rule->phases > 1 && order.head_sets > 0) {
    const uint32_t most = order.section < rule->phases ? order.section : rule->phases;
    order.phase_tiles = (tiles + most - 1) / most;
    const uint32_t phases = (tiles + order.phase_tiles - 1) / order.phase_tiles;
    order.section = (order.section + phases / 2) / phases;
  } else if ((order.run > 1 || rule->side == IG_KEYS) && order.head_sets > 0) {
    /* A small section would wait longest, so they are evened out. */
    const uint32_t sections = (order.head_sets + order.section - 1) / order.section;
    order.section = (order.head_sets + sections - 1) / sections;
  }
  order.last_section = ig_head_sets_for(rule->last_items, tiles, order.section, order.head_sets);
  return order;
}

#endif
