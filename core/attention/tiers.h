/* Options that cost time in a kernel's inner loop are compiled in or out. A tier is the set that
 * one kernel has. */
#ifndef IG_CORE_ATTENTION_TIERS_H
#define IG_CORE_ATTENTION_TIERS_H

#include <stdbool.h>

#include "core/device/host_and_device.h"

enum {
  IG_OPTION_TILE_TABLE = 1, /* a block mask, or key ranges */
  IG_OPTION_DROPOUT = 2,
  IG_OPTION_SHAPING = 4, /* a softcap or ALiBi, of a moderate size */
  IG_OPTION_NEGATIVE_SCALE = 8,
  IG_OPTION_ANY_LOGITS = 16, /* a bias, and any scale, softcap and ALiBi together */
  IG_OPTION_FAR_ALIBI = 32,  /* over distances that f32 may round */
  IG_OPTION_MAX_LOGIT = 64,
  IG_OPTION_PAGES = 128,
  IG_OPTION_TRANSPOSED_V = 256
};

typedef enum {
  IG_TIER_plain,
  IG_TIER_sparse,
  IG_TIER_shaped,
  IG_TIER_dropout,
  IG_TIER_full,
  /* No variant has this. Kernels that stand in for the full tier do, where a bias is its one
     option. */
  IG_TIER_biased
} ig_tier;
enum { IG_TIERS = IG_TIER_full + 1 };

IG_HOST_AND_DEVICE unsigned ig_tier_options(ig_tier tier) {
  switch (tier) {
    case IG_TIER_plain:
    case IG_TIER_biased:
      return 0;
    case IG_TIER_sparse:
      return IG_OPTION_TILE_TABLE;
    case IG_TIER_shaped:
      return IG_OPTION_SHAPING;
    case IG_TIER_dropout:
      return IG_OPTION_DROPOUT;
    case IG_TIER_full:
      return ~0U; /* every option, and any that is added */
  }
  return 0;
}

IG_HOST_AND_DEVICE bool ig_tier_has(ig_tier tier, unsigned option) {
  return (ig_tier_options(tier) & option) != 0;
}

#endif
