/* Probes of the instructions that every GPU from sm_80 on has. */
#include "tests/conformance/probes.cuh"

namespace ig {
namespace {

IG_DEVICE int grid_thread() { return ptx::block_index() * IGT_THREADS + ptx::thread_index(); }

IG_DEVICE void probe_warp(const igt_params &params) {
  const uint32_t word = input<uint32_t>(params)[grid_thread()];
  igt_warp_results &results = output<igt_warp_results>(params)[grid_thread()];
  results.thread = ptx::thread_index();
  results.lane = ptx::fresh_lane_index();
  results.block = ptx::block_index();
  results.blocks = ptx::block_count();
  const int source = static_cast<int>(word % 64); /* past 31, it wraps */
  results.picked = ptx::float_bits(ptx::shuffle(ptx::float_from_bits(word), source));
  results.wide = ptx::shuffle(uint64_t{word} << 32 | ~word, source);
  for (int mask = 0; mask < kWarpSize; mask++) results.crossed[mask] = ptx::shuffle_xor(word, mask);
  results.uniform = ptx::uniform(grid_thread() / kWarpSize);
  results.ballot = ptx::ballot(word % 3 == 0);
  results.matches[0] = ptx::match(word % 7 << 29);
  results.matches[1] = ptx::match(word);
  results.any = ptx::any(word == 0) ? 1 : 0;
  results.ones = ptx::count_ones(word);
  results.leading_zeros = ptx::count_leading_zeros(word);
}

IG_DEVICE float operate(int operation, const float *x) {
  switch (operation) {
    case IGT_FMA:
      return ptx::fma(x[0], x[1], x[2]);
    case IGT_MAX:
      return ptx::max(x[0], x[1]);
    case IGT_MIN:
      return ptx::min(x[0], x[1]);
    case IGT_SUM:
      return x[0] + x[1];
    case IGT_EXP2:
      return ptx::exp2(x[0]);
    case IGT_LOG2:
      return ptx::log2(x[0]);
    case IGT_RECIPROCAL:
      return ptx::reciprocal(x[0]);
    default:
      return ptx::tanh(x[0]);
  }
}

IG_DEVICE void probe_arithmetic(const igt_params &params) {
  for (int64_t i = ptx::thread_index(); i < params.count; i += IGT_THREADS) {
    output<float>(params)[i] = operate(params.option, input<float>(params) + 3 * i);
  }
}

template <typename Element>
IG_DEVICE void convert(const igt_params &params, int conversion, int i) {
  if (conversion == IGT_WIDEN) {
    output<float>(params)[i] = ptx::to_float(input<Element>(params)[i]);
  } else if (conversion == IGT_NARROW) {
    output<Element>(params)[i] = ptx::from_float<Element>(input<float>(params)[i]);
  } else if (i % 2 == 0) {
    const float *pair = input<float>(params) + i;
    output<uint32_t>(params)[i / 2] = ptx::pack<Element>(pair[0], pair[1]);
  }
}

IG_DEVICE void probe_convert(const igt_params &params) {
  for (int i = ptx::thread_index(); i < params.count; i += IGT_THREADS) {
    if (params.option == IGT_TF32) {
      output<uint32_t>(params)[i] = ptx::round_to_tf32(input<float>(params)[i]);
    } else if ((params.option & IGT_F16) != 0) {
      convert<F16>(params, params.option & ~IGT_F16, i);
    } else {
      convert<Bf16>(params, params.option, i);
    }
  }
}

struct Words {
  uint32_t at[kWarpSize];
};

/* The warps take turns, in a ring, to rotate the words by a lane and fold theirs in. */
IG_DEVICE void probe_turns(const igt_params &params) {
  constexpr int kWarps = IGT_THREADS / kWarpSize;
  constexpr int kFirstBarrier = 16 - kWarps;
  auto &hashes = ptx::shared_memory<Words>().at;
  const int warp = ptx::thread_index() / kWarpSize;
  const int lane = ptx::thread_index() % kWarpSize;
  if (warp == 1) hashes[lane] = 0;
  ptx::sync_block();
  for (int turn = warp; turn < IGT_ROUNDS * kWarps; turn += kWarps) {
    if (turn > 0) ptx::named_sync(kFirstBarrier + warp, 2 * kWarpSize);
    const uint32_t neighbour = hashes[(lane + 1) % kWarpSize];
    ptx::sync_warp();
    hashes[lane] = IGT_FOLD(neighbour, input<uint32_t>(params)[turn * kWarpSize + lane]);
    if (turn + 1 < IGT_ROUNDS * kWarps) {
      ptx::named_arrive(kFirstBarrier + (warp + 1) % kWarps, 2 * kWarpSize);
    }
  }
  ptx::sync_block();
  if (warp == 0) output<uint32_t>(params)[lane] = hashes[lane];
}

IG_DEVICE void probe_tickets(const igt_params &params) {
  if (ptx::thread_index() != 0) return;
  igt_tickets &state = *output<igt_tickets>(params);
  const uint32_t ticket = ptx::atomic_add(&state.next, 1);
  ptx::atomic_or(&state.bits, 1U << (ticket % 24));
  ptx::wait_until_equal(&state.turn, ticket);
  state.claims += ptx::atomic_claim(&state.claimed, ticket + 7) == 0 ? 1 : 0;
  state.hash = IGT_FOLD(state.hash, input<uint32_t>(params)[ticket]);
  if (ticket % 2 == 0) return ptx::add_release(&state.turn, 1);
  ptx::store_release(&state.turn, ticket + 1);
}

/* Each launch works on what the one before it wrote. */
IG_DEVICE void probe_chain(const igt_params &params) {
  ptx::release_next_kernel();
  ptx::wait_previous_kernel();
  uint32_t &hash = output<uint32_t>(params)[grid_thread()];
  hash = IGT_FOLD(hash, input<uint32_t>(params)[grid_thread()]);
}

struct Chunks {
  Chunk at[2][kWarpSize];
};

IG_DEVICE void probe_load_matrices(const igt_params &params) {
  auto &rows = ptx::shared_memory<Chunks>().at[0];
  const int lane = ptx::thread_index();
  rows[lane] = input<Chunk>(params)[lane];
  ptx::sync_warp();
  const Chunk *row = &rows[input<igt_matrices>(params)->row_of_lane[lane]];
  Chunk words;
  if ((params.option & IGT_TRANSPOSED) != 0) {
    ptx::load_matrices_transposed(words.at, row);
  } else {
    ptx::load_matrices(words.at, row);
  }
  output<Chunk>(params)[lane] = words;
}

/* Chunk i takes i % 17 bytes. Each of two groups is read by other lanes as soon as it may be. */
IG_DEVICE void probe_copy_async(const igt_params &params) {
  auto &chunks = ptx::shared_memory<Chunks>().at;
  const int lane = ptx::thread_index();
  IG_UNROLL for (int group = 0; group < 2; group++) {
    const int i = group * kWarpSize + lane;
    const int bytes = i % 17;
    const bool is_all_or_none = group == 1 && bytes % 16 == 0;
    ptx::copy_async_if(is_all_or_none, &chunks[group][lane], input<Chunk>(params) + i, bytes != 0);
    if (!is_all_or_none) ptx::copy_async(&chunks[group][lane], input<Chunk>(params) + i, bytes);
    ptx::sync_warp();
    ptx::copy_commit();
  }
  ptx::copy_commit(); /* an empty group counts too */
  ptx::copy_wait<2>();
  ptx::sync_warp();
  output<Chunk>(params)[lane ^ 5] = chunks[0][lane ^ 5];
  ptx::copy_wait<1>();
  ptx::sync_warp();
  output<Chunk>(params)[kWarpSize + (lane ^ 5)] = chunks[1][lane ^ 5];
}

IG_DEVICE void probe_mma(const igt_params &params) {
  const igt_operands &operands = *input<igt_operands>(params);
  const int lane = ptx::thread_index();
  const uint32_t(&a)[4] = operands.a_registers[lane][0];
  const uint32_t(&b)[2] = operands.b_registers[lane];
  Vector<float, 4> &sums = output<Vector<float, 4>>(params)[lane];
  if ((params.option & IGT_TF32) != 0) {
    ptx::mma_tf32(sums.at, a, b[0], b[1]);
  } else if ((params.option & IGT_F16) != 0) {
    ptx::mma<F16>(sums.at, a, b[0], b[1]);
  } else {
    ptx::mma<Bf16>(sums.at, a, b[0], b[1]);
  }
}

}  // namespace
}  // namespace ig

IGT_DEFINE_PROBE(warp, IGT_THREADS, 0);
IGT_DEFINE_PROBE(arithmetic, IGT_THREADS, 0);
IGT_DEFINE_PROBE(convert, IGT_THREADS, 0);
IGT_DEFINE_PROBE(turns, IGT_THREADS, sizeof(ig::Words));
IGT_DEFINE_PROBE(tickets, IGT_LANES, 0);
IGT_DEFINE_PROBE(chain, IGT_THREADS, 0);
IGT_DEFINE_PROBE(load_matrices, IGT_LANES, sizeof(ig::Chunks));
IGT_DEFINE_PROBE(copy_async, IGT_LANES, sizeof(ig::Chunks));
IGT_DEFINE_PROBE(mma, IGT_LANES, 0);
