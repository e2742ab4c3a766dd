/* Where a few rows face many, their items would be few and long. So without a mask, the backward on
 * Hopper cuts the passing rows into stretches, with an item for each. Their sums are added by
 * ascending stretch. */
#ifndef IG_CORE_ATTENTION_STRETCHES_H
#define IG_CORE_ATTENTION_STRETCHES_H

#include <stdint.h>

#include "core/device/host_and_device.h"

/* Each stretch costs about two steps, and waits for the one before. */
enum { IG_LEAST_STRETCH = 2048, IG_STRETCH_OVER_OWN = 4, IG_MOST_STRETCHES = 8 };

typedef struct {
  int32_t most; /* that a sequence may have. Below 2, nothing is cut */
  /* Only the device knows whether any sequence is cut, and most tickets for stretches would be
   * spare. So the block that draws the first takes them all, one after the other. */
  int32_t in_turn;
} ig_stretches;

/* They decide the order of a sum, so they follow from the sequence's own lengths. */
IG_HOST_AND_DEVICE int ig_stretches_for(uint32_t own_rows, uint32_t passing_rows) {
  const uint32_t rows = IG_STRETCH_OVER_OWN * own_rows;
  const uint32_t count =
      rows > IG_LEAST_STRETCH ? passing_rows / rows : passing_rows / IG_LEAST_STRETCH;
  return count < 1 ? 1 : (count < IG_MOST_STRETCHES ? (int)count : IG_MOST_STRETCHES);
}

/* The tickets of one owned tile. */
IG_HOST_AND_DEVICE int ig_stretch_tickets(ig_stretches stretches) {
  return stretches.most < 2 || stretches.in_turn != 0 ? 1 : stretches.most;
}

#endif
