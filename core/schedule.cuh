/* Turns tickets into work. */
#ifndef IG_CORE_SCHEDULE_CUH
#define IG_CORE_SCHEDULE_CUH

#include "core/geometry.cuh"
#include "core/schedule.h"

namespace ig {

/* The tile may lie past the end of the sequence. */
struct WorkPlace {
  int sequence, lane, tile;
};

/* For tickets that ascend. Within a sequence, a lane's tiles and a tile's lanes ascend with them.
 */
class WorkFinder {
 public:
  /* False once the work has run out. */
  IG_DEVICE bool find(const ig_schedule &schedule, uint32_t ticket, WorkPlace &place) {
    ig_work_order order = schedule.order;
    if (schedule.classes != nullptr) {
      while (true) {
        order = schedule.classes[class_].order;
        const uint32_t within = ticket - schedule.classes[class_].first_ticket;
        if (order.lanes == 0 || within < order.lanes * order.tiles) {
          ticket = within;
          break;
        }
        class_++;
      }
    }
    if (ticket >= order.lanes * order.tiles) return false;
    const uint32_t leading = order.lanes - order.last_group;
    uint32_t first = leading;
    uint32_t size = order.last_group;
    if (ticket < leading * order.tiles) {
      first = ticket / (order.group * order.tiles) * order.group;
      size = lesser(order.group, leading - first);
    }
    const uint32_t within = ticket - first * order.tiles;
    uint32_t lane = first + within % size;
    uint32_t tile = within / size;
    if (order.run > 1 && tile < order.tiles / order.run * order.run) {
      lane = first + within / order.run % size;
      tile = tile / order.run * order.run + within % order.run;
    }
    place = {static_cast<int>(lane / schedule.sequence_lanes),
             static_cast<int>(lane % schedule.sequence_lanes), static_cast<int>(tile)};
    if (schedule.classes != nullptr) {
      place.sequence = schedule.sorted[schedule.classes[class_].first_sequence + place.sequence];
    }
    return true;
  }

 private:
  int class_ = 0;
};

}  // namespace ig
#endif
