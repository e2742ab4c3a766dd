/* Probes of the sm_90a instructions. */
#include "tests/conformance/probes.cuh"

namespace ig {
namespace {

template <int kCount>
IG_DEVICE void init_barriers(Barrier (&barriers)[kCount], int arrivals) {
  if (ptx::thread_index() == 0) {
    for (Barrier &barrier : barriers) ptx::barrier_init(&barrier, arrivals);
    ptx::fence_barrier_init();
  }
  ptx::sync_block();
}

struct Stages {
  alignas(16) uint32_t words[2][IGT_STAGE_WORDS];
  Barrier full[2], empty[2];
};

/* A phase takes two arrivals, and two copies whose split moves from round to round. */
IG_DEVICE void fill_stages(const igt_params &params, Stages &stages) {
  for (int round = 0; round < IGT_ROUNDS; round++) {
    const int stage = round % 2;
    const int split = 4 * (1 + 7 * round);
    const uint32_t *words = input<uint32_t>(params) + int64_t{round} * IGT_STAGE_WORDS;
    Barrier *full = &stages.full[stage];
    ptx::barrier_wait(&stages.empty[stage], (round / 2 % 2) ^ 1);
    ptx::barrier_arrive_expecting(full, 4 * IGT_STAGE_WORDS);
    ptx::bulk_load(stages.words[stage], words, 4 * split, full);
    ptx::barrier_arrive(full);
    ptx::bulk_load(stages.words[stage] + split, words + split, 4 * (IGT_STAGE_WORDS - split), full);
  }
}

/* Two warpgroups read every stage, on registers that the third gives up. */
IG_DEVICE void probe_phases(const igt_params &params) {
  auto &stages = ptx::shared_memory<Stages>();
  init_barriers(stages.full, 2);
  init_barriers(stages.empty, IGT_STAGE_WORDS);
  const int thread = ptx::thread_index();
  const int warp = ptx::uniform(thread / kWarpSize);
  if (warp >= IGT_STAGE_WORDS / kWarpSize) {
    ptx::shrink_registers<40>();
    if (warp == IGT_STAGE_WORDS / kWarpSize && ptx::elect_one()) fill_stages(params, stages);
    return;
  }
  ptx::grow_registers<232>();
  const uint32_t elected = ptx::ballot(ptx::elect_one());
  uint32_t hash = ptx::count_ones(elected | ptx::ballot(ptx::elect_one()));
  for (int round = 0; round < IGT_ROUNDS; round++) {
    ptx::barrier_wait(&stages.full[round % 2], round / 2 % 2);
    hash = IGT_FOLD(hash, stages.words[round % 2][thread]);
    ptx::barrier_arrive(&stages.empty[round % 2]);
  }
  output<uint32_t>(params)[thread] = hash;
}

/* The box is not at the start of shared memory, so that its address matters. */
struct Box {
  Barrier loaded[1];
  alignas(1024) Chunk chunks[IGT_BOX_BYTES / 16];
};

IG_DEVICE Box &fill_box(const void *from, int bytes) {
  auto &box = ptx::shared_memory<Box>();
  copy_plainly(box.chunks, from, bytes);
  ptx::fence_async_shared();
  init_barriers(box.loaded, 1);
  return box;
}

IG_DEVICE BoxCorner corner_of(const igt_params &params) {
  const int *at = params.corner;
  return {{at[0], at[1], at[2], at[3], at[4]}};
}

/* Loads `count` bytes over what the output held, from its row `option` on, and gives back the raw
 * shared memory. Odd rows try the streaming load. */
IG_DEVICE void probe_box_load(const igt_params &params) {
  Box &box = fill_box(params.output, IGT_BOX_BYTES);
  if (ptx::thread_index() == 0) {
    ptx::map_prefetch(&params.map);
    ptx::barrier_arrive_expecting(box.loaded, params.count);
    Chunk *target = &box.chunks[params.option * IGT_BOX_ROW_BYTES / 16];
    if (params.option % 2 == 0) {
      ptx::box_prefetch(&params.map, corner_of(params));
      ptx::box_load(target, &params.map, corner_of(params), box.loaded);
    } else {
      ptx::box_prefetch_stream(&params.map, corner_of(params));
      ptx::box_stream(target, &params.map, corner_of(params), box.loaded);
    }
  }
  ptx::barrier_wait(box.loaded, 0);
  copy_plainly(params.output, box.chunks, IGT_BOX_BYTES);
}

/* With `option`, the store streams. */
IG_DEVICE void probe_box_store(const igt_params &params) {
  Box &box = fill_box(params.input, IGT_BOX_BYTES);
  if (ptx::thread_index() != 0) return;
  if (params.option == 0) {
    ptx::box_store(&params.map, corner_of(params), box.chunks);
  } else {
    ptx::box_store_stream(&params.map, corner_of(params), box.chunks);
  }
  ptx::bulk_commit();
  ptx::bulk_wait();
}

/* Stores or adds `count` bytes, and overwrites their source as soon as it may. */
IG_DEVICE void probe_bulk(const igt_params &params) {
  Box &box = fill_box(params.input, params.count);
  if (ptx::thread_index() != 0) return;
  ptx::fence_async_global();
  if ((params.option & IGT_ADD) != 0) {
    ptx::bulk_add(output<float>(params), box.chunks, params.count);
  } else {
    ptx::bulk_store(params.output, box.chunks, params.count);
  }
  ptx::bulk_commit();
  ptx::bulk_wait_read();
  box.chunks[params.count / 16 - 1] = {};
  ptx::bulk_wait();
}

/* The second half of the input is added to the first, at once after the thread has stored that. */
IG_DEVICE void probe_add_bf16s(const igt_params &params) {
  for (int i = ptx::thread_index(); i < params.count; i += IGT_THREADS) {
    output<Chunk>(params)[i] = input<Chunk>(params)[i];
    ptx::add_bf16s(&output<Chunk>(params)[i], input<Chunk>(params)[params.count + i]);
  }
}

/* Each thread copies a line. Those in `option`'s residues modulo 8 discard theirs first, and the
 * others' must survive that. */
IG_DEVICE void probe_discard(const igt_params &params) {
  constexpr int kChunks = kLineBytes / sizeof(Chunk);
  const int64_t first = int64_t{ptx::thread_index()} * kChunks;
  const bool discards = (params.option >> ptx::thread_index() % 8 & 1) != 0;
  const auto copy = [&] {
    for (int i = 0; i < kChunks; i++)
      output<Chunk>(params)[first + i] = input<Chunk>(params)[first + i];
  };
  if (!discards) copy();
  ptx::sync_block();
  ptx::discard_if(discards, &output<Chunk>(params)[first]);
  if (discards) copy();
}

struct Rows {
  Chunk at[kWarpSize];
};

/* Lane l's registers are the input's row l. */
IG_DEVICE void probe_store_matrices(const igt_params &params) {
  auto &rows = ptx::shared_memory<Rows>().at;
  const int lane = ptx::thread_index();
  const Chunk words = input<Chunk>(params)[lane];
  ptx::store_matrices(&rows[input<igt_matrices>(params)->row_of_lane[lane]], words.at);
  ptx::sync_warp();
  output<Chunk>(params)[lane] = rows[lane];
}

struct Tiles {
  Chunk unused; /* so that their address matters */
  alignas(1024) Chunk at[sizeof(igt_operands::tiles) / 16];
};

/* Chains the steps on the sums that the output holds, as two groups. */
template <typename Element, int kCount, Major kB, int kFormOfA>
IG_DEVICE void multiply(const igt_params &params) {
  const igt_operands &operands = *input<igt_operands>(params);
  const uint32_t start = ptx::shared_address(ptx::shared_memory<Tiles>().at) / 16;
  float *mine = output<float>(params) + int64_t{kCount} * ptx::thread_index();
  float sums[kCount];
  uint32_t a[IGT_STEPS][4];
  IG_UNROLL for (int i = 0; i < kCount; i++) sums[i] = mine[i];
  ptx::pin(sums);
  IG_UNROLL for (int step = 0; step < IGT_STEPS; step++) {
    IG_UNROLL for (int i = 0; i < 4; i++) {
      a[step][i] = operands.a_registers[ptx::thread_index()][step][i];
    }
    ptx::pin(a[step]);
  }
  ptx::wgmma_fence();
  IG_UNROLL for (int step = 0; step < IGT_STEPS; step++) {
    const uint32_t b = start + operands.b_descriptors[step];
    const bool add = step > 0 || (params.option & IGT_ADD) != 0;
    if constexpr (kFormOfA == IGT_A_IN_REGISTERS) {
      ptx::wgmma<Element, kB>(sums, a[step], b, add);
    } else {
      constexpr Major kA = kFormOfA == IGT_A_MN_MAJOR ? Major::mn : Major::k;
      ptx::wgmma<Element, kA, kB>(sums, start + operands.a_descriptors[step], b, add);
    }
    if (step % 4 == 3) ptx::wgmma_commit();
  }
  ptx::wgmma_wait<1>();
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
  IG_UNROLL for (int i = 0; i < kCount; i++) mine[i] = sums[i];
}

template <typename Element, int kCount, Major kB>
IG_DEVICE void choose_a(const igt_params &params) {
  if ((params.option & IGT_A_IN_REGISTERS) != 0) {
    multiply<Element, kCount, kB, IGT_A_IN_REGISTERS>(params);
  } else if ((params.option & IGT_A_MN_MAJOR) != 0) {
    multiply<Element, kCount, kB, IGT_A_MN_MAJOR>(params);
  } else {
    multiply<Element, kCount, kB, 0>(params);
  }
}

template <typename Element, int kColumns>
IG_DEVICE void choose_b(const igt_params &params) {
  if (params.option / IGT_COLUMN != kColumns) return;
  if ((params.option & IGT_B_MN_MAJOR) != 0) {
    choose_a<Element, kColumns / 2, Major::mn>(params);
  } else {
    choose_a<Element, kColumns / 2, Major::k>(params);
  }
}

template <typename Element>
IG_DEVICE void choose_columns(const igt_params &params) {
  choose_b<Element, 64>(params);
  choose_b<Element, 96>(params);
  choose_b<Element, 128>(params);
  choose_b<Element, 160>(params);
  choose_b<Element, 192>(params);
  choose_b<Element, 256>(params);
}

/* Warps take turns by ticket, and each lane goes on from what its neighbour left in the turn
 * before. */
IG_DEVICE void probe_warp_turns(const igt_params &params) {
  uint32_t *hashes = output<uint32_t>(params);
  uint32_t *counters = hashes + kWarpSize;
  const int lane = ptx::fresh_thread_index() % kWarpSize;
  const uint32_t ticket = ptx::shuffle(lane == 0 ? ptx::atomic_add(&counters[0], 1) : 0, 0);
  ptx::wait_in_warp_until_equal(&counters[1], ticket);
  const uint32_t neighbour = hashes[(lane + 1) % kWarpSize];
  ptx::sync_warp();
  hashes[lane] = IGT_FOLD(neighbour, input<uint32_t>(params)[ticket * kWarpSize + lane]);
  ptx::sync_warp();
  ptx::store_release_in_warp(&counters[1], ticket + 1);
}

IG_DEVICE void probe_wgmma(const igt_params &params) {
  auto &tiles = ptx::shared_memory<Tiles>().at;
  copy_plainly(tiles, input<igt_operands>(params)->tiles, sizeof tiles);
  ptx::fence_async_shared();
  ptx::sync_block();
  if ((params.option & IGT_F16) != 0) {
    choose_columns<F16>(params);
  } else {
    choose_columns<Bf16>(params);
  }
}

}  // namespace
}  // namespace ig

IGT_DEFINE_PROBE(phases, 3 * ig::kWarpgroupSize, sizeof(ig::Stages));
IGT_DEFINE_PROBE(box_load, IGT_THREADS, sizeof(ig::Box));
IGT_DEFINE_PROBE(box_store, IGT_THREADS, sizeof(ig::Box));
IGT_DEFINE_PROBE(bulk, IGT_THREADS, sizeof(ig::Box));
IGT_DEFINE_PROBE(discard, IGT_THREADS, 0);
IGT_DEFINE_PROBE(add_bf16s, IGT_THREADS, 0);
IGT_DEFINE_PROBE(store_matrices, IGT_LANES, sizeof(ig::Rows));
IGT_DEFINE_PROBE(wgmma, IGT_THREADS, sizeof(ig::Tiles));
IGT_DEFINE_PROBE(warp_turns, IGT_THREADS, 0);
