#include "core/attention/schedule.cuh"
#include "tests/schedule/find.h"

bool igt_find_work(const ig_work_order *order, uint32_t ticket, int *lane, int *tile) {
  ig::WorkPlace place = {};
  const bool found =
      ig::WorkFinder().find<true>({*order, nullptr, nullptr, order->lanes, 0}, ticket, place);
  *lane = place.lane;
  *tile = place.tile;
  return found;
}
