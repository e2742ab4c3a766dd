/* The ordered sums wait only on earlier tickets if every order keeps these rules. */
#include <criterion/criterion.h>

#include "support/random.h"
#include "tests/schedule/find.h"

enum { MOST_LANES = 70, MOST_TILES = 40 };

/* Each pair comes once, after its lane's earlier tiles and its tile's earlier lanes. */
static bool keeps_the_rules(const ig_work_order *order) {
  int next_tile[MOST_LANES] = {0};
  int lane = 0;
  int tile = 0;
  uint32_t ticket = 0;
  for (; igt_find_work(order, ticket, &lane, &tile); ticket++) {
    if (lane < 0 || lane >= (int)order->lanes || tile >= (int)order->tiles) return false;
    if (tile != next_tile[lane]++ || (lane > 0 && next_tile[lane - 1] <= tile)) return false;
  }
  return ticket == order->lanes * order->tiles;
}

Test(schedule, tiles_and_lanes_ascend_in_any_order) {
  igh_random random = {1};
  int staggered = 0;
  for (int trial = 0; trial < 5000; trial++) {
    const ig_work_rule rule = {.sequence_lanes = igh_random_between(&random, 1, MOST_LANES),
                               .tile_steps = igh_random_between(&random, 1, 4),
                               .most_steps = igh_random_between(&random, 1, 200),
                               .group_steps = igh_random_between(&random, 0, 600),
                               .last_items = igh_random_between(&random, 0, 200),
                               .run = igh_random_between(&random, 0, 4),
                               .phases = igh_random_between(&random, 0, 5)};
    const ig_work_order order = ig_order_work(&rule, 1, igh_random_between(&random, 0, MOST_TILES));
    staggered += order.phase_tiles < order.tiles;
    cr_assert(keeps_the_rules(&order), "trial %d", trial);
  }
  cr_assert_gt(staggered, 1000);
}

Test(schedule, a_staggered_group_starts_after_one_phase_of_the_one_before) {
  const ig_work_rule rule = {
      .sequence_lanes = 3, .tile_steps = 1, .most_steps = 4, .group_steps = 8, .phases = 2};
  const ig_work_order order = ig_order_work(&rule, 1, 4);
  static const int pairs[][2] = {{0, 0}, {0, 1}, {0, 2}, {1, 0}, {0, 3}, {1, 1},
                                 {1, 2}, {2, 0}, {1, 3}, {2, 1}, {2, 2}, {2, 3}};
  for (uint32_t ticket = 0; ticket < 12; ticket++) {
    int lane = 0;
    int tile = 0;
    cr_assert(igt_find_work(&order, ticket, &lane, &tile));
    cr_expect(lane == pairs[ticket][0] && tile == pairs[ticket][1], "ticket %u", ticket);
  }
}
