#include "core/attention/schedule.cuh"
#include "tests/schedule/find.h"

bool igt_find_work(const ig_work_order *order, uint32_t ticket, int *head_set, int *tile) {
  ig::WorkPlace place = {};
  const bool found =
      ig::WorkFinder().find<true>({*order, nullptr, nullptr, order->head_sets, 0}, ticket, place);
  *head_set = place.head_set;
  *tile = place.tile;
  return found;
}
