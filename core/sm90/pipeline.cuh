/* How a producer and its consumers synchronise: pipelines of shared buffers, and ping-pong. */
#ifndef IG_CORE_SM90_PIPELINE_CUH
#define IG_CORE_SM90_PIPELINE_CUH

#include "core/attention/fragment.cuh"

namespace ig {

/* One side's place in a pipeline. The producer and each consumer keep their own, across work
 * items. */
template <int kStages>
struct PipelineState {
  int stage = 0;
  uint32_t parity = 0; /* of the barriers' phase; it flips each time the stages wrap round */

  /* For a side that counts its uses instead, which takes one register. */
  static IG_DEVICE PipelineState after(uint32_t uses) {
    static_assert((kStages & (kStages - 1)) == 0, "the count wraps");
    return {static_cast<int>(uses % kStages), uses / kStages % 2};
  }

  IG_DEVICE void advance() {
    if constexpr ((kStages & (kStages - 1)) == 0) {
      parity ^= static_cast<uint32_t>(stage + 1) / kStages;
      stage = (stage + 1) & (kStages - 1);
    } else if (++stage == kStages) {
      stage = 0;
      parity ^= 1U;
    }
  }
};

/* The barriers of kStages buffers. A producer waits until a stage is empty and fills it. Consumers
 * wait until it is full, use it and release it. */
template <int kStages>
struct Pipeline {
  using State = PipelineState<kStages>;
  Barrier full[kStages], empty[kStages];

  IG_DEVICE void init(int consumer_warps, int producers = 1) {
    IG_UNROLL for (int stage = 0; stage < kStages; stage++) {
      ptx::barrier_init(&full[stage], producers);
      ptx::barrier_init(&empty[stage], consumer_warps);
    }
  }

  IG_DEVICE void wait_empty(State state) {
    ptx::barrier_wait(&empty[state.stage], state.parity ^ 1U);
  }

  /* The stage is full once copies of that many bytes have ended on the returned barrier. */
  IG_DEVICE Barrier *expect(State state, int bytes) {
    ptx::barrier_arrive_expecting(&full[state.stage], bytes);
    return &full[state.stage];
  }

  /* Starts to fill the next of `tiles`. */
  template <typename Buffer>
  IG_DEVICE void load(Buffer *tiles, State &state, const ig_tile_map &map, BoxCorner corner,
                      int slabs, bool streams = false) {
    wait_empty(state);
    tiles[state.stage].load_rows(map, corner, 0, slabs, expect(state, Buffer::bytes(slabs)),
                                 streams);
    state.advance();
  }

  IG_DEVICE void wait_full(State state) { ptx::barrier_wait(&full[state.stage], state.parity); }

  /* By a whole warp, once all its lanes have done with the stage. */
  IG_DEVICE void release(int stage) { ptx::barrier_arrive_warp(&empty[stage]); }
};

/* Ping-pong: consumers start their matrix products in rotation, so that the tensor cores work for
 * one while the others do their arithmetic. Each waits, starts its products, and passes to the
 * next. It uses named barriers 1 to kConsumers. */
template <int kConsumers>
struct PingPong {
  int consumer;

  IG_DEVICE void wait() const { ptx::named_sync(1 + consumer, 2 * kWarpgroupSize); }

  IG_DEVICE void pass() const {
    ptx::named_arrive(consumer + 1 == kConsumers ? 1 : 2 + consumer, 2 * kWarpgroupSize);
  }
};

}  // namespace ig
#endif
