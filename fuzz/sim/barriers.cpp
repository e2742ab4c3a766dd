/* What threads of different warps wait on: named barriers, mbarriers, registers and global words.
 */
#include "fuzz/sim/machine.h"

namespace ig::sim {
namespace {

struct Arrival {
  int id;
  int threads; /* 0: the whole block */
  bool waits;
};

void finish_arrival(Warp &warp) {
  const Arrival arrival = warp.offer<Arrival>(__builtin_ctz(warp.alive));
  NamedBarrier &barrier = warp.block->barriers[arrival.id];
  if (barrier.arrived > 0 && barrier.threads != arrival.threads) {
    finding("barrier %d is used for %d threads and for %d at once", arrival.id, barrier.threads,
            arrival.threads);
  }
  barrier.threads = arrival.threads;
  barrier.arrived += kWarpSize;
  if (arrival.waits) {
    barrier.waiting.push_back(&warp);
  } else {
    resume(warp);
  }
  release_if_complete(*warp.block, arrival.id);
}

void arrive_named(Arrival arrival, const char *instruction) {
  if (arrival.id < 1 || arrival.id > 15 || arrival.threads <= 0 ||
      arrival.threads % kWarpSize != 0) {
    finding("%s: no barrier %d for %d threads", instruction, arrival.id, arrival.threads);
  }
  meet(finish_arrival, &arrival, instruction);
}

/* An mbarrier's eight bytes. Poison has no valid mark. */
struct BarrierState {
  uint64_t mark : 2;
  uint64_t parity : 1;
  int64_t arrivals : 20;
  int64_t pending : 20;
  int64_t bytes : 21;
};

constexpr int kInitialised = 1;
constexpr int kMostBarrierBytes = (1 << 20) - 1;

void update(Block &block, Barrier *barrier, int arrivals, int bytes) {
  auto state = ptx::with_bits_of<BarrierState>(*barrier);
  if (state.mark != kInitialised) finding("an mbarrier is used before barrier_init");
  if (state.pending < arrivals) finding("an mbarrier has more arrivals than it was set up for");
  if (std::abs(state.bytes + bytes) > kMostBarrierBytes) finding("an mbarrier's bytes overflow");
  state.pending -= arrivals;
  state.bytes += bytes;
  if (state.pending == 0 && state.bytes == 0) {
    state.pending = state.arrivals;
    state.parity ^= 1U;
    wake(block, barrier);
  }
  *barrier = ptx::with_bits_of<Barrier>(state);
}

int pollers;

uint32_t read_word(const uint32_t *word) {
  require_aligned(word, sizeof *word, "an atomic word");
  uint32_t value = 0;
  checked_copy(&value, word, sizeof value);
  return value;
}

template <typename Change>
uint32_t change_word(uint32_t *word, Change change) {
  yield();
  const uint32_t former = read_word(word);
  *word = change(former);
  if (pollers > 0) wake_everywhere(word);
  return former;
}

}  // namespace

void release_if_complete(Block &block, int id) {
  NamedBarrier &barrier = block.barriers[id];
  if (barrier.arrived < (id == 0 ? block.live_warps * kWarpSize : barrier.threads)) return;
  /* One thread's wait for the previous kernel serves all that meet it here. */
  bool after_previous = false;
  for (const Warp *warp : barrier.waiting) after_previous |= warp->after_previous != 0;
  for (Warp *warp : barrier.waiting) {
    if (after_previous) warp->after_previous = UINT32_MAX;
    resume(*warp);
  }
  barrier.waiting.clear();
  barrier.arrived = 0;
}

void count_bytes(Block &block, Barrier *barrier, int bytes) { update(block, barrier, 0, -bytes); }

void set_registers(int count, bool grow) {
  ptx::sync_warp();
  Warp &warp = *current->warp;
  Block &block = *warp.block;
  if (count % 8 != 0 || count < 24 || count > 256 ||
      (grow ? count < warp.registers : count > warp.registers)) {
    finding("setmaxnreg cannot go from %d to %d registers", warp.registers, count);
  }
  while (count - warp.registers > block.free_registers) {
    sleep_on(&block.free_registers, "grow_registers");
  }
  if (count != warp.registers) {
    block.free_registers -= count - warp.registers;
    warp.registers = count;
    wake(block, &block.free_registers);
  }
  ptx::sync_warp();
}

}  // namespace ig::sim

namespace ig::ptx {

void sync_block() {
  sim::Arrival arrival = {0, 0, true};
  sim::meet(sim::finish_arrival, &arrival, "sync_block");
}

void named_sync(int id, int threads) { sim::arrive_named({id, threads, true}, "named_sync"); }
void named_arrive(int id, int threads) { sim::arrive_named({id, threads, false}, "named_arrive"); }

void barrier_init(Barrier *barrier, int arrivals) {
  sim::shared_offset(barrier, sizeof *barrier, sizeof *barrier, "barrier_init");
  if (arrivals < 1) sim::finding("barrier_init: %d arrivals", arrivals);
  *barrier = with_bits_of<Barrier>(sim::BarrierState{sim::kInitialised, 0, arrivals, arrivals, 0});
}

void barrier_arrive(Barrier *barrier) { barrier_arrive_expecting(barrier, 0); }

void barrier_arrive_expecting(Barrier *barrier, int bytes) {
  sim::shared_offset(barrier, sizeof *barrier, sizeof *barrier, "barrier_arrive");
  sim::update(sim::current_block(), barrier, 1, bytes);
  sim::yield();
}

void barrier_wait(Barrier *barrier, uint32_t parity) {
  sim::shared_offset(barrier, sizeof *barrier, sizeof *barrier, "barrier_wait");
  const auto state = [&] { return with_bits_of<sim::BarrierState>(*barrier); };
  if (state().mark != sim::kInitialised) sim::finding("barrier_wait before barrier_init");
  if (state().parity != parity) sim::yield();
  while (state().parity == parity) sim::sleep_on(barrier, "barrier_wait");
}

uint32_t atomic_add(uint32_t *word, uint32_t value) {
  /* A counter in global memory is one that the previous kernel may still have to zero. */
  const sim::Block &block = sim::current_block();
  const bool is_shared =
      reinterpret_cast<uintptr_t>(word) - reinterpret_cast<uintptr_t>(block.shared) <
      block.shared_bytes;
  if (!is_shared && (sim::current->warp->after_previous >> sim::current->lane & 1U) == 0) {
    sim::finding("atomic_add before wait_previous_kernel");
  }
  return sim::change_word(word, [&](uint32_t former) { return former + value; });
}

void atomic_or(uint32_t *word, uint32_t bits) {
  sim::change_word(word, [&](uint32_t former) { return former | bits; });
}

uint32_t atomic_claim(uint32_t *word, uint32_t value) {
  return sim::change_word(word, [&](uint32_t former) { return former == 0 ? value : former; });
}

void store_release(uint32_t *word, uint32_t value) {
  sim::change_word(word, [&](uint32_t /*former*/) { return value; });
}

void wait_until_equal(const uint32_t *word, uint32_t value) {
  sim::yield();
  sim::pollers++;
  while (sim::read_word(word) != value) sim::sleep_on(word, "wait_until_equal");
  sim::pollers--;
}

}  // namespace ig::ptx
