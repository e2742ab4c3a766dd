/* The ordered sums wait only on earlier tickets if every order keeps these rules. */
#include <criterion/criterion.h>

#include "support/random.h"
#include "tests/schedule/find.h"

enum { MOST_HEAD_SETS = 70, MOST_TILES = 40 };

/* Each pair comes once, after its head set's earlier tiles and its tile's earlier head sets: all of
 * them, or with `parts` those of its group. */
static bool keeps_the_rules(const ig_work_order *order, uint32_t parts, uint32_t part_items) {
  int next_tile[MOST_HEAD_SETS] = {0};
  int head_set = 0;
  int tile = 0;
  uint32_t ticket = 0;
  for (; igt_find_work_in_parts(order, parts, part_items, ticket, &head_set, &tile); ticket++) {
    if (head_set < 0 || head_set >= (int)order->head_sets || tile >= (int)order->tiles)
      return false;
    const bool follows = parts > 1 ? head_set % parts > 0 : head_set > 0;
    if (tile != next_tile[head_set]++ || (follows && next_tile[head_set - 1] <= tile)) return false;
  }
  return ticket == order->head_sets * order->tiles;
}

Test(schedule, tiles_and_head_sets_ascend_in_any_order) {
  igh_random random = {1};
  int staggered = 0;
  for (int trial = 0; trial < 5000; trial++) {
    const ig_work_rule rule = {.side = trial % IG_SIDES,
                               .sequence_head_sets = igh_random_between(&random, 1, MOST_HEAD_SETS),
                               .tile_steps = igh_random_between(&random, 1, 4),
                               .most_steps = igh_random_between(&random, 1, 200),
                               .section_steps = igh_random_between(&random, 0, 600),
                               .last_items = igh_random_between(&random, 0, 200),
                               .run = igh_random_between(&random, 0, 4),
                               .phases = igh_random_between(&random, 0, 5)};
    const ig_work_order order = ig_order_work(&rule, 1, igh_random_between(&random, 0, MOST_TILES));
    staggered += order.phase_tiles < order.tiles;
    cr_assert(keeps_the_rules(&order, 1, 0), "trial %d", trial);
    uint32_t parts = igh_random_between(&random, 2, 8);
    while (rule.sequence_head_sets % parts != 0) parts--;
    cr_assert(keeps_the_rules(&order, parts, igh_random_between(&random, 0, 200)),
              "trial %d in parts", trial);
  }
  cr_assert_gt(staggered, 1000);
}

Test(schedule, a_staggered_section_starts_after_one_phase_of_the_one_before) {
  const ig_work_rule rule = {
      .sequence_head_sets = 3, .tile_steps = 1, .most_steps = 4, .section_steps = 8, .phases = 2};
  const ig_work_order order = ig_order_work(&rule, 1, 4);
  static const int pairs[][2] = {{0, 0}, {0, 1}, {0, 2}, {1, 0}, {0, 3}, {1, 1},
                                 {1, 2}, {2, 0}, {1, 3}, {2, 1}, {2, 2}, {2, 3}};
  for (uint32_t ticket = 0; ticket < 12; ticket++) {
    int head_set = 0;
    int tile = 0;
    cr_assert(igt_find_work(&order, ticket, &head_set, &tile));
    cr_expect(head_set == pairs[ticket][0] && tile == pairs[ticket][1], "ticket %u", ticket);
  }
}

/* Or each would wait for the one before, and so would the items that its block has drawn ahead. */
Test(schedule, the_parts_of_a_group_lie_apart) {
  enum { GROUPS = 12, PARTS = 7, TILES = 3, APART = 18 };
  const ig_work_rule rule = {
      .sequence_head_sets = GROUPS * PARTS, .tile_steps = 1, .most_steps = 1};
  const ig_work_order order = ig_order_work(&rule, 1, TILES);
  uint32_t latest[GROUPS][TILES] = {0};
  int head_set = 0;
  int tile = 0;
  for (uint32_t ticket = 0; igt_find_work_in_parts(&order, PARTS, APART, ticket, &head_set, &tile);
       ticket++) {
    uint32_t *before = &latest[head_set / PARTS][tile];
    cr_assert(head_set % PARTS == 0 || ticket - *before >= APART, "ticket %u", ticket);
    *before = ticket;
  }
}
