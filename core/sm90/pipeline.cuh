/* A ring of shared buffers that one thread fills and several warps use. */
#ifndef IG_CORE_SM90_PIPELINE_CUH
#define IG_CORE_SM90_PIPELINE_CUH

#include "core/attention/fragment.cuh"

namespace ig {

/* Each side keeps its own place in the ring, across work items. */
template <int kStages>
struct RingPlace {
  int stage = 0;
  uint32_t lap = 0; /* modulo 2 */

  /* For a side that counts its uses instead, which takes one register. */
  static IG_DEVICE RingPlace after(uint32_t uses) {
    static_assert((kStages & (kStages - 1)) == 0, "the count wraps");
    return {static_cast<int>(uses % kStages), uses / kStages % 2};
  }

  IG_DEVICE void advance() {
    if constexpr ((kStages & (kStages - 1)) == 0) {
      lap ^= static_cast<uint32_t>(stage + 1) / kStages;
      stage = (stage + 1) & (kStages - 1);
    } else if (++stage == kStages) {
      stage = 0;
      lap ^= 1U;
    }
  }
};

template <int kStages>
struct Ring {
  using Place = RingPlace<kStages>;
  Barrier full[kStages], empty[kStages];

  IG_DEVICE void init(int user_warps, int fillers = 1) {
    IG_UNROLL for (int stage = 0; stage < kStages; stage++) {
      ptx::barrier_init(&full[stage], fillers);
      ptx::barrier_init(&empty[stage], user_warps);
    }
  }

  IG_DEVICE void wait_empty(Place place) { ptx::barrier_wait(&empty[place.stage], place.lap ^ 1U); }

  /* The stage is full once copies of that many bytes have ended on the returned barrier. */
  IG_DEVICE Barrier *expect(Place place, int bytes) {
    ptx::barrier_arrive_expecting(&full[place.stage], bytes);
    return &full[place.stage];
  }

  /* Starts to fill the next of `tiles`. */
  template <typename Buffer>
  IG_DEVICE void load(Buffer *tiles, Place &place, const ig_tile_map &map, BoxCorner corner,
                      int slabs) {
    wait_empty(place);
    tiles[place.stage].load(map, corner, slabs, expect(place, Buffer::bytes(slabs)));
    place.advance();
  }

  IG_DEVICE void wait_full(Place place) { ptx::barrier_wait(&full[place.stage], place.lap); }

  /* By a whole warp, once all its lanes have done with the stage. */
  IG_DEVICE void release(int stage) { ptx::barrier_arrive_warp(&empty[stage]); }
};

/* Warpgroups take turns to start their matrix products, so that the tensor cores work for one while
 * the others do their arithmetic. Uses named barriers 1 to kGroups. */
template <int kGroups>
struct Turns {
  int group;

  IG_DEVICE void take() const { ptx::named_sync(1 + group, 2 * kWarpgroupSize); }

  IG_DEVICE void pass() const {
    ptx::named_arrive(group + 1 == kGroups ? 1 : 2 + group, 2 * kWarpgroupSize);
  }
};

}  // namespace ig
#endif
