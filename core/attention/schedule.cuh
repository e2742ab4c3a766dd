/* Turns tickets into work. */
#ifndef IG_CORE_ATTENTION_SCHEDULE_CUH
#define IG_CORE_ATTENTION_SCHEDULE_CUH

#include "core/attention/schedule.h"
#include "core/attention/span.cuh"

namespace ig {

/* The tile may lie past the end of the sequence. */
struct WorkPlace {
  int sequence, head_set, tile;
};

/* Its tickets must ascend. Within a sequence, a head set's tiles and a tile's head sets ascend with
 * them, which the ordered sums rely on. */
class WorkFinder {
 public:
  /* False once the work has run out. Only with kStaggered may the order have several phases,
   * and only with kInParts several parts. */
  template <bool kStaggered = false, bool kInParts = kStaggered>
  IG_DEVICE bool find(const ig_schedule &schedule, uint32_t ticket, WorkPlace &place) {
    ig_work_order order = schedule.order;
    if (schedule.classes != nullptr) {
      while (true) {
        order = schedule.classes[class_].order;
        const uint32_t within = ticket - schedule.classes[class_].first_ticket;
        if (order.head_sets == 0 || within < order.head_sets * order.tiles) {
          ticket = within;
          break;
        }
        class_++;
      }
    }
    if (ticket >= order.head_sets * order.tiles) return false;
    Pair pair = kStaggered && order.phase_tiles < order.tiles ? in_phases(order, ticket)
                                                              : in_sections(order, ticket);
    if (kInParts && schedule.parts > 1) pair.head_set = by_group(schedule, order, pair.head_set);
    place = {static_cast<int>(pair.head_set / schedule.sequence_head_sets),
             static_cast<int>(pair.head_set % schedule.sequence_head_sets),
             static_cast<int>(pair.tile)};
    if (schedule.classes != nullptr) {
      place.sequence = schedule.sorted[schedule.classes[class_].first_sequence + place.sequence];
    }
    return true;
  }

 private:
  struct Pair {
    uint32_t head_set, tile;
  };

  /* The head set that comes at some place. */
  static IG_DEVICE uint32_t by_group(const ig_schedule &schedule, const ig_work_order &order,
                                     uint32_t place) {
    const uint32_t groups = order.head_sets / schedule.parts;
    const uint32_t together = lesser(
        greater((schedule.part_items + order.tiles - 1) / order.tiles, order.section), groups);
    const uint32_t first = place / (together * schedule.parts) * together;
    const uint32_t size = lesser(together, groups - first);
    const uint32_t within = place - first * schedule.parts;
    return (first + within % size) * schedule.parts + within / size;
  }

  static IG_DEVICE Pair in_sections(const ig_work_order &order, uint32_t ticket) {
    const uint32_t leading = order.head_sets - order.last_section;
    uint32_t first = leading;
    uint32_t size = order.last_section;
    if (ticket < leading * order.tiles) {
      first = ticket / (order.section * order.tiles) * order.section;
      size = lesser(order.section, leading - first);
    }
    const uint32_t within = ticket - first * order.tiles;
    const uint32_t tile = within / size;
    if (order.run > 1 && tile < order.tiles / order.run * order.run) {
      return {first + within / order.run % size, tile / order.run * order.run + within % order.run};
    }
    return {first + within % size, tile};
  }

  /* In epoch e, section e takes its first phase, section e - 1 its second, and so on, tile by tile.
   * The last section also takes the head sets that would make too small a one. */
  static IG_DEVICE Pair in_phases(const ig_work_order &order, uint32_t ticket) {
    const auto older = static_cast<int>((order.tiles - 1) / order.phase_tiles);
    const uint32_t last_phase = order.tiles - older * order.phase_tiles;
    const auto last_section =
        static_cast<int>((order.head_sets - order.last_section) / order.section);
    const auto start_of = [&](int section) {
      return section > last_section ? order.head_sets : greater(section, 0) * order.section;
    };
    IG_NO_UNROLL for (int epoch = 0;; epoch++) {
      if (epoch == older && epoch < last_section) { /* these epochs are alike */
        const uint32_t each = order.section * order.tiles;
        const uint32_t past = lesser<uint32_t>(ticket / each, last_section - epoch);
        ticket -= past * each;
        epoch += static_cast<int>(past);
      }
      uint32_t first = start_of(epoch - older);
      uint32_t size = start_of(epoch + 1) - first;
      uint32_t round = 0;
      if (ticket >= size * last_phase) { /* the oldest section has ended */
        ticket -= size * last_phase;
        round = last_phase;
        first = start_of(epoch - older + 1);
        size = start_of(epoch + 1) - first;
        if (ticket >= size * (order.phase_tiles - round)) {
          ticket -= size * (order.phase_tiles - round);
          continue;
        }
      }
      const uint32_t head_set = first + ticket % size;
      const int phase = epoch - lesser(static_cast<int>(head_set / order.section), last_section);
      return {head_set, phase * order.phase_tiles + round + ticket / size};
    }
  }

  int class_ = 0;
};

}  // namespace ig
#endif
