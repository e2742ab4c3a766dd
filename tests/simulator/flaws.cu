/* The kernels of flaws.h. They are built only for the simulator. */
#include "core/device/ptx.cuh"
#include "tests/simulator/flaws.h"

namespace ig {
namespace {

constexpr int kBoxBytes = 128 * IGT_BOX_ROWS;
using Chunk = Vector<uint32_t, 4>;

struct Shared {
  alignas(1024) uint32_t words[IGT_WORDS]; /* also a 64 x 64 tile */
  Barrier barrier;
  uint32_t rest[IGT_WORDS - 2];
};

Shared &shared() { return ptx::shared_memory<Shared>(); }
unsigned char *shared_end() { return reinterpret_cast<unsigned char *>(&shared() + 1); }
bool first_thread() { return ptx::thread_index() == 0; }
int warp() { return ptx::thread_index() / kWarpSize; }

uint32_t &result(const igt_params &p) {
  return p.output[ptx::block_index() * IGT_THREADS + ptx::thread_index()];
}

/* The flaw's amount, or 0. */
int off_by(const igt_params &p, int amount) { return p.flawed ? amount : 0; }

/* Shared memory gets the input, and a barrier of one arrival. */
void set_up(const igt_params &p) {
  for (int i = ptx::thread_index(); i < IGT_WORDS; i += IGT_THREADS) shared().words[i] = p.input[i];
  if (first_thread()) ptx::barrier_init(&shared().barrier, 1);
  ptx::fence_async_shared();
  ptx::sync_block();
}

/* ---- Loads ---- */

void load_flat(const igt_params &p, void *to, const void *from, int expected = kBoxBytes) {
  set_up(p);
  if (first_thread()) {
    ptx::barrier_arrive_expecting(&shared().barrier, expected);
    ptx::bulk_load(to, from, kBoxBytes, &shared().barrier);
  }
  ptx::barrier_wait(&shared().barrier, 0);
}

void bytes_that_never_come(const igt_params &p) {
  load_flat(p, shared().words, p.input, kBoxBytes + off_by(p, 16));
}

void misaligned_bulk_source(const igt_params &p) {
  load_flat(p, shared().words, p.input + off_by(p, 2));
}

void bulk_load_past_shared_memory(const igt_params &p) {
  load_flat(p, shared_end() - kBoxBytes + off_by(p, 16), p.input);
}

void bulk_load_past_the_input(const igt_params &p) {
  load_flat(p, shared().words, p.input + IGT_WORDS - kBoxBytes / 4 + off_by(p, 4));
}

void load_box(const igt_params &p, const ig_tile_map &map, int word, int row, bool early = false) {
  set_up(p);
  if (first_thread()) {
    ptx::barrier_arrive_expecting(&shared().barrier, kBoxBytes);
    ptx::box_load(shared().words + word, &map, {{0, row}}, &shared().barrier);
  }
  ptx::sync_block();
  if (!early) ptx::barrier_wait(&shared().barrier, 0);
  result(p) = shared().words[ptx::thread_index()];
  ptx::barrier_wait(&shared().barrier, 0);
}

void misaligned_box(const igt_params &p) { load_box(p, p.map, off_by(p, 4), 0); }
void map_never_encoded(const igt_params &p) { load_box(p, p.flawed ? ig_tile_map{} : p.map, 0, 0); }
void no_wait_for_a_box(const igt_params &p) { load_box(p, p.map, 0, 0, p.flawed); }

void box_wholly_outside_its_map(const igt_params &p) {
  load_box(p, p.map, 0, IGT_BOX_ROWS - 1 + off_by(p, 1));
}

/* Reads the first of two groups. */
template <int kPending>
void copy_twice(const igt_params &p, int first_word, bool wait) {
  const int word = 4 * ptx::thread_index();
  for (int start = 0; start < IGT_WORDS; start += IGT_WORDS / 2) {
    ptx::copy_async(&shared().words[start + word], &p.input[first_word + start + word], 16);
    ptx::copy_commit();
  }
  if (wait) ptx::copy_wait<kPending>();
  result(p) = shared().words[word];
  ptx::copy_wait<0>();
}

void misaligned_copy_async(const igt_params &p) { copy_twice<1>(p, off_by(p, 2), true); }
void no_wait_for_copy_async(const igt_params &p) { copy_twice<1>(p, 0, !p.flawed); }

void wait_for_too_few_copies(const igt_params &p) {
  (p.flawed ? copy_twice<2> : copy_twice<1>)(p, 0, true);
}

void misaligned_matrix_row(const igt_params &p) {
  set_up(p);
  uint32_t words[4];
  ptx::load_matrices(words, &shared().words[4 * ptx::thread_index() + off_by(p, 2)]);
}

void misaligned_vector(const igt_params &p) {
  result(p) = reinterpret_cast<const Chunk *>(p.input + off_by(p, 2))->at[0];
}

/* ---- Shared memory ---- */

void layout_larger_than_shared_memory(const igt_params &p) {
  if (p.flawed) ptx::shared_memory<Chunk[sizeof(Shared) / 16 + 1]>();
}

void store_past_shared_memory(const igt_params &p) { shared_end()[off_by(p, 1) - 1] = 0; }

/* A block that starts later must not see what an earlier one left. */
void shared_memory_never_written(const igt_params &p) {
  uint32_t &word = shared().words[ptx::thread_index()];
  if (!p.flawed) word = 1;
  result(p) = word;
  word = 2;
}

/* ---- Barriers ---- */

void named_barrier_short_of_a_warp(const igt_params &p) {
  if (warp() >= off_by(p, 1)) ptx::named_sync(1, IGT_THREADS);
}

void mbarrier_never_set_up(const igt_params &p) {
  if (!p.flawed) set_up(p);
  ptx::barrier_wait(&shared().barrier, 1);
}

/* Of three warpgroups, which start with 168 each. */
void more_registers_than_were_freed(const igt_params &p) {
  if (ptx::thread_index() >= kWarpgroupSize) return ptx::grow_registers<240>();
  (p.flawed ? ptx::shrink_registers<32> : ptx::shrink_registers<24>)();
}

void lanes_in_different_instructions(const igt_params &p) {
  if (p.flawed && first_thread()) ptx::sync_warp();
  result(p) = ptx::shuffle_xor(ptx::thread_index(), 1);
}

void uniform_of_differing_values(const igt_params &p) {
  result(p) = ptx::uniform(ptx::thread_index() / (p.flawed ? 16 : kWarpSize));
}

void exchange(const igt_params &p, int distance, void (*barrier)()) {
  shared().words[ptx::thread_index()] = p.input[ptx::thread_index()];
  if (!p.flawed) barrier();
  result(p) = shared().words[ptx::thread_index() ^ distance];
}

void no_block_barrier(const igt_params &p) { exchange(p, kWarpSize, ptx::sync_block); }
void no_warp_barrier(const igt_params &p) { exchange(p, 1, ptx::sync_warp); }

/* ---- Products ---- */

enum class Product { right, unfenced, outside, unawaited, half_awaited };

/* Reads the second of two groups. */
void multiply(const igt_params &p, Product flaw) {
  if (!p.flawed) flaw = Product::right;
  set_up(p);
  const uint32_t tile = ptx::shared_address(shared().words) / 16;
  const uint32_t other = flaw == Product::outside ? tile + (sizeof(Shared) - 1024) / 16 : tile;
  float sums[2][32] = {};
  if (flaw != Product::unfenced) ptx::wgmma_fence();
  for (auto &group : sums) {
    ptx::wgmma<Bf16, Major::k, Major::k>(group, tile, other, false);
    ptx::wgmma_commit();
  }
  ptx::sync_block();
  if (flaw != Product::unawaited) ptx::wgmma_wait<1>();
  if (flaw != Product::unawaited && flaw != Product::half_awaited) ptx::wgmma_wait<0>();
  result(p) = ptx::float_bits(sums[1][0]);
  ptx::wgmma_wait<0>();
}

void wgmma_without_a_fence(const igt_params &p) { multiply(p, Product::unfenced); }
void wgmma_operand_past_shared_memory(const igt_params &p) { multiply(p, Product::outside); }
void no_wait_for_a_wgmma(const igt_params &p) { multiply(p, Product::unawaited); }
void wait_for_too_few_wgmmas(const igt_params &p) { multiply(p, Product::half_awaited); }

/* ---- Stores ---- */

void start_store(const igt_params &p) {
  ptx::bulk_store(&result(p), shared().words, 4 * IGT_THREADS);
  ptx::bulk_commit();
}

void exit_during_a_bulk_store(const igt_params &p) {
  set_up(p);
  if (!first_thread()) return;
  start_store(p);
  if (!p.flawed) ptx::bulk_wait_read();
}

void source_reused_before_it_is_read(const igt_params &p) {
  set_up(p);
  if (first_thread()) start_store(p);
  if (!p.flawed) ptx::bulk_wait_read();
  ptx::sync_block();
  shared().words[ptx::thread_index()] = 0;
  ptx::bulk_wait();
}

void stmatrix_without_a_proxy_fence(const igt_params &p) {
  /* NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): shared memory */
  ptx::store_matrices(&shared().words[4 * ptx::thread_index()], {1, 2, 3, 4});
  if (!p.flawed) ptx::fence_async_shared();
  ptx::sync_block();
  if (first_thread()) start_store(p);
  ptx::bulk_wait();
}

/* ---- Sums across blocks ---- */

enum class Sum { right, turn_by_index, no_turns, early_release };

/* The blocks add their parts of the input in the order of their tickets. */
void add_in_turn(const igt_params &p, Sum flaw) {
  if (!p.flawed) flaw = Sum::right;
  set_up(p);
  if (!first_thread()) return;
  uint32_t *tickets = &p.output[IGT_WORDS - 1];
  uint32_t *turn = tickets - 1;
  const uint32_t rank =
      flaw == Sum::turn_by_index ? ptx::block_index() : ptx::atomic_add(tickets, 1);
  if (flaw != Sum::no_turns) ptx::wait_until_equal(turn, rank);
  ptx::bulk_add(reinterpret_cast<float *>(p.output), &shared().words[size_t{rank} * IGT_THREADS],
                4 * IGT_THREADS);
  ptx::bulk_commit();
  (flaw == Sum::early_release ? ptx::bulk_wait_read : ptx::bulk_wait)();
  ptx::atomic_add(turn, 1);
}

/* Blocks need not start in order, nor all be resident. */
void turn_by_block_index(const igt_params &p) { add_in_turn(p, Sum::turn_by_index); }
void sum_in_order_of_arrival(const igt_params &p) { add_in_turn(p, Sum::no_turns); }
void turn_passed_before_the_add_ends(const igt_params &p) { add_in_turn(p, Sum::early_release); }

/* One warp waits for the previous kernel, and another draws a ticket. */
void ticket_before_the_wait(const igt_params &p) {
  if (first_thread()) ptx::wait_previous_kernel();
  if (!p.flawed) ptx::sync_block();
  if (ptx::thread_index() == kWarpSize) ptx::atomic_add(p.output, 1);
}

int threads_of(void (*flaw)(const igt_params &)) noexcept {
  return flaw == more_registers_than_were_freed ? 3 * kWarpgroupSize : IGT_THREADS;
}

}  // namespace
}  // namespace ig

#define DEFINE(flaw) \
  IG_KERNEL(igt_##flaw, igt_params, ig::threads_of(ig::flaw), 1, sizeof(ig::Shared), ig::flaw);
#define DEFINE_REPORTED(flaw, report) DEFINE(flaw)
IGT_REPORTED_FLAWS(DEFINE_REPORTED)
IGT_SANITIZED_FLAWS(DEFINE_REPORTED)
IGT_RACES(DEFINE)
IGT_POISONED_FLAWS(DEFINE)
DEFINE(ticket_before_the_wait)
