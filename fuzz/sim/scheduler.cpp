/* Runs a grid. Each thread is a fiber. Warps and asynchronous events wait in one queue by simulated
 * time, and a warp's turn runs each of its runnable lanes until that lane stops. */
#include <sys/mman.h>
#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

#include "fuzz/sim/machine.h"

namespace ig::sim {

Thread *current;

namespace {

namespace fiber = boost::context::detail;

/* Large enough for a sanitizer's report. Only the pages in use take memory. */
constexpr size_t kStackBytes = size_t{256} * 1024;
constexpr int kRegisterFile = 65536;

struct Event {
  std::shared_ptr<Block> block;
  std::function<void()> run;
};

/* Plain data, since the heap moves it about at every warp-wide instruction. */
struct Turn {
  double time;
  Warp *warp;   /* null for an event */
  Event *event; /* which the turn owns */

  bool operator<(const Turn &other) const { return time > other.time; }
};

struct Grid {
  const ig_kernel &kernel;
  int blocks;
  const void *params;
  std::mt19937_64 random;
  double time = 0;
  double spread = 0; /* warps differ in speed by up to 2^spread */
  std::array<double, kLatencies> latencies = {};
  std::vector<Turn> queue; /* a heap */
  std::vector<int> unstarted;
  std::vector<std::shared_ptr<Block>> resident;
  bool overlaps_previous = false, waited_for_previous = false;
  bool descending = false; /* the order of lanes in this turn */
  uint32_t due = 0;        /* lanes that have yet to run in this turn */
  void *scheduler = nullptr;
};

Grid *grid;
std::vector<void *> spare_stacks;

double uniform() { return static_cast<double>(grid->random() >> 11) * 0x1p-53; }

void *take_stack() {
  if (spare_stacks.empty()) {
    constexpr size_t kAtOnce = 128;
    void *mapped = mmap(nullptr, kAtOnce * kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapped == MAP_FAILED) finding("no memory for the threads' stacks");
    madvise(mapped, kAtOnce * kStackBytes, MADV_NOHUGEPAGE);
    /* Tops are staggered, or they would all share a few cache sets. */
    for (size_t i = 1; i <= kAtOnce; i++) {
      spare_stacks.push_back(static_cast<char *>(mapped) + i * kStackBytes - i * 832 % 65536);
    }
  }
  void *top = spare_stacks.back();
  spare_stacks.pop_back();
  return top;
}

void enqueue(Turn turn) {
  grid->queue.push_back(turn);
  std::push_heap(grid->queue.begin(), grid->queue.end());
}

void enqueue(Warp &warp) {
  if (warp.queued || warp.runnable == 0) return;
  warp.queued = true;
  const double stall = grid->random() % 128 == 0 ? 64 : 1;
  enqueue({grid->time + warp.slowness * stall * uniform(), &warp, nullptr});
}

/* Passes to the turn's next lane, or back to the scheduler. The other side saves our context. */
void switch_from(void **saved) {
  void *target = grid->scheduler;
  if (grid->due != 0) {
    const int lane = grid->descending ? 31 - __builtin_clz(grid->due) : __builtin_ctz(grid->due);
    grid->due &= ~(1U << lane);
    current = &current->warp->threads[lane];
    target = current->context;
  }
  const fiber::transfer_t from = fiber::jump_fcontext(target, saved);
  *static_cast<void **>(from.data) = from.fctx;
}

void hold_meeting_if_complete(Warp &warp) {
  if (warp.alive == 0 || warp.met != warp.alive) return;
  warp.met = 0;
  warp.meeting(warp);
}

void run_thread(fiber::transfer_t from) {
  *static_cast<void **>(from.data) = from.fctx;
  reinterpret_cast<void (*)(const void *)>(const_cast<void *>(grid->kernel.entry))(grid->params);
  Warp &warp = *current->warp;
  const Warpgroup &group = warp.block->warpgroups[warp.index * kWarpSize / kWarpgroupSize];
  if (current->products_started > group.products_done) finding("exit before a wgmma was complete");
  warp.alive &= ~(1U << current->lane);
  hold_meeting_if_complete(warp);
  switch_from(&current->context);
}

void start_block() {
  const int threads = grid->kernel.threads;
  const auto block = std::make_shared<Block>();
  block->index = grid->unstarted.back();
  grid->unstarted.pop_back();
  block->shared_bytes = grid->kernel.shared_bytes;
  block->shared = take_shared(block->shared_bytes);
  block->unfenced.resize(block->shared_bytes / kChunkBytes);
  block->live_warps = (threads + kWarpSize - 1) / kWarpSize;
  block->warps.resize(block->live_warps);
  block->warpgroups.resize((threads + kWarpgroupSize - 1) / kWarpgroupSize);
  const double slowness = std::exp2(grid->spread * uniform() / 2);
  for (int index = 0; index < block->live_warps; index++) {
    Warp &warp = block->warps[index];
    warp.block = block.get();
    warp.index = index;
    warp.after_previous = grid->overlaps_previous ? 0 : UINT32_MAX;
    warp.slowness = slowness * std::exp2(grid->spread * uniform());
    warp.registers = std::min(kRegisterFile / threads / 8 * 8, 256);
    for (int lane = 0; lane < std::min(threads - index * kWarpSize, kWarpSize); lane++) {
      Thread &thread = warp.threads[lane];
      thread.warp = &warp;
      thread.lane = lane;
      thread.stack = take_stack();
      thread.context = fiber::make_fcontext(thread.stack, kStackBytes / 2, run_thread);
      warp.alive |= 1U << lane;
    }
    resume(warp);
  }
  grid->resident.push_back(block);
}

void end_warp(Warp &warp) {
  for (Thread &thread : warp.threads) {
    if (thread.stack != nullptr) spare_stacks.push_back(thread.stack);
  }
  Block &block = *warp.block;
  if (--block.live_warps > 0) return release_if_complete(block, 0);
  if (block.copies_in_flight > 0) finding("exit while a bulk copy still needs shared memory");
  release_shared(block.shared, block.shared_bytes);
  current = nullptr;
  auto &resident = grid->resident;
  resident.erase(std::find(resident.begin(), resident.end(), block.shared_from_this()));
  if (!grid->unstarted.empty()) start_block();
}

void take_turn(Warp &warp) {
  grid->due = warp.runnable;
  grid->descending = coin();
  warp.runnable = 0;
  current = warp.threads.data();
  switch_from(&grid->scheduler);
  warp.queued = false;
  if (warp.alive == 0) return end_warp(warp);
  enqueue(warp);
  current = nullptr;
}

[[noreturn]] void report_deadlock() {
  for (const auto &block : grid->resident) {
    for (const Warp &warp : block->warps) {
      const char *said = nullptr;
      for_lanes(warp.alive, [&](int lane) {
        if (warp.threads[lane].waiting_in == said) return;
        said = warp.threads[lane].waiting_in;
        (void)std::fprintf(stderr, "  block %d, thread %d waits in %s\n", block->index,
                           warp.index * kWarpSize + lane, said);
      });
    }
  }
  finding("deadlock: no thread can run");
}

}  // namespace

void run_grid(const ig_kernel &kernel, int blocks, const void *params, int sms, uint64_t seed,
              bool overlaps_previous) {
  Grid state = {kernel, blocks, params, std::mt19937_64(seed)};
  grid = &state;
  state.overlaps_previous = overlaps_previous;
  state.spread = 8 * uniform();
  for (double &latency : state.latencies) latency = std::exp2(14 * uniform() - 3);
  state.unstarted.resize(blocks);
  std::iota(state.unstarted.begin(), state.unstarted.end(), 0);
  std::shuffle(state.unstarted.begin(), state.unstarted.end(), state.random);
  /* Sometimes other work holds part of the GPU. */
  const int room = state.random() % 4 == 0 ? 1 + static_cast<int>(state.random() % sms) : sms;
  for (int i = 0; i < std::min(room, blocks); i++) start_block();
  while (!state.queue.empty()) {
    std::pop_heap(state.queue.begin(), state.queue.end());
    const Turn turn = state.queue.back();
    state.queue.pop_back();
    state.time = turn.time;
    if (turn.warp != nullptr) {
      take_turn(*turn.warp);
    } else {
      std::unique_ptr<Event>(turn.event)->run();
    }
  }
  if (!state.resident.empty()) report_deadlock();
  if (overlaps_previous && !state.waited_for_previous) {
    finding("launched with IG_OVERLAP_PREVIOUS, and no thread called wait_previous_kernel");
  }
  grid = nullptr;
}

// NOLINTNEXTLINE(cert-dcl50-cpp): the compiler checks the format
void finding(const char *format, ...) {
  (void)std::fprintf(stderr, "isograd simulator: %s", grid->kernel.name);
  if (current != nullptr) {
    (void)std::fprintf(stderr, ", block %d, thread %d", ptx::block_index(), ptx::thread_index());
  }
  (void)std::fputs(": ", stderr);
  va_list arguments;
  va_start(arguments, format);
  (void)std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  (void)std::fputc('\n', stderr);
  std::abort();
}

bool coin() { return grid->random() % 2 == 0; }
double now() { return grid->time; }
double draw_latency(Latency kind) { return grid->latencies[kind] * std::exp2(6 * uniform() - 4); }

void at_time(double time, Block &block, std::function<void()> event) {
  enqueue({time, nullptr, new Event{block.shared_from_this(), std::move(event)}});
}

void yield() {
  current->warp->runnable |= 1U << current->lane;
  switch_from(&current->context);
}

void sleep_on(const void *key, const char *instruction) {
  current->waiting_in = instruction;
  current->warp->keys[current->lane] = key;
  current->warp->sleeping |= 1U << current->lane;
  switch_from(&current->context);
}

void wake(Block &block, const void *key) {
  for (Warp &warp : block.warps) {
    for_lanes(warp.sleeping, [&](int lane) {
      if (warp.keys[lane] != key) return;
      warp.sleeping &= ~(1U << lane);
      warp.runnable |= 1U << lane;
    });
    enqueue(warp);
  }
}

void wake_everywhere(const void *key) {
  for (const auto &block : grid->resident) wake(*block, key);
}

/* The first and the last lane have more to do. Out of line, they leave `meet` without a frame. */
[[gnu::noinline]] static void open_or_close(Meeting meeting, const char *instruction) {
  Warp &warp = *current->warp;
  if (warp.met != 0 && warp.meeting != meeting) {
    finding("%s, while other lanes of the warp are in %s", instruction,
            warp.threads[__builtin_ctz(warp.met)].waiting_in);
  }
  warp.meeting = meeting;
  warp.met |= 1U << current->lane;
  hold_meeting_if_complete(warp);
  switch_from(&current->context);
}

void meet(Meeting meeting, void *offer, const char *instruction) {
  Thread &thread = *current;
  Warp &warp = *thread.warp;
  thread.waiting_in = instruction;
  warp.offers[thread.lane] = offer;
  const uint32_t met = warp.met | 1U << thread.lane;
  if (warp.meeting != meeting || met == warp.alive) return open_or_close(meeting, instruction);
  warp.met = met;
  switch_from(&thread.context);
}

void resume(Warp &warp) {
  warp.runnable = warp.alive;
  enqueue(warp);
}

}  // namespace ig::sim

namespace ig::ptx {

int thread_index() { return sim::current->warp->index * kWarpSize + sim::current->lane; }
int fresh_lane_index() { return sim::current->lane; }
int block_index() { return sim::current_block().index; }
int block_count() { return sim::grid->blocks; }

void wait_previous_kernel() {
  sim::grid->waited_for_previous = true;
  sim::current->warp->after_previous |= 1U << sim::current->lane;
}

}  // namespace ig::ptx
