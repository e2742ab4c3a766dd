/* A Hopper block has one producer warpgroup, which moves data, and kConsumers that compute. They
 * all start with an equal share of the multiprocessor's registers, and the producer then gives up
 * what it can spare. */
#ifndef IG_CORE_SM90_REGISTERS_CUH
#define IG_CORE_SM90_REGISTERS_CUH

#include "core/device/ptx.cuh"

namespace ig {

/* With kLean, the producer gives up the last that it can. */
template <int kConsumers, bool kLean = false>
struct RegisterBudget {
  static constexpr int kThreads = (kConsumers + 1) * kWarpgroupSize;
  /* A multiprocessor has 64 Ki registers, and a thread gets them in eights: 168 or 128. */
  static constexpr int kAtLaunch = 64 * 1024 / kThreads / 8 * 8;
  /* Enough for one thread to find work and issue copies without a spill. */
  static constexpr int kProducer = kLean ? 24 : (kConsumers == 2 ? 40 : 32);
  /* (3 * 168 - 40) / 2 = 232, (3 * 168 - 24) / 2 = 240, or (4 * 128 - 32) / 3 = 160. */
  static constexpr int kConsumer = ((kConsumers + 1) * kAtLaunch - kProducer) / kConsumers;
  static_assert(kConsumer % 8 == 0);
};

}  // namespace ig
#endif
