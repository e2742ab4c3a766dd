#include "core/attention/schedule.cuh"
#include "tests/schedule/find.h"

bool igt_find_work_in_parts(const ig_work_order *order, uint32_t parts, uint32_t part_items,
                            uint32_t ticket, int *head_set, int *tile) {
  ig::WorkPlace place = {};
  const ig_schedule schedule = {*order, nullptr, nullptr, order->head_sets, 0, parts, part_items};
  const bool found = ig::WorkFinder().find<true>(schedule, ticket, place);
  *head_set = place.head_set;
  *tile = place.tile;
  return found;
}

bool igt_find_work(const ig_work_order *order, uint32_t ticket, int *head_set, int *tile) {
  return igt_find_work_in_parts(order, 1, 0, ticket, head_set, tile);
}
