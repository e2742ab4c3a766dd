/* The state of a simulated launch, and the scheduler that the instructions use. */
#ifndef IG_FUZZ_SIM_MACHINE_H
#define IG_FUZZ_SIM_MACHINE_H

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "fuzz/sim/ptx.h"

namespace ig::sim {

constexpr int kChunkBytes = 16;
constexpr uint32_t kSharedStart = 1024; /* the shared address of a block's first byte */
constexpr int kPoison = 0xff;           /* a NaN in every float type */

struct Block;
struct Warp;

/* A copy_async that has not been waited for. */
struct SmallCopy {
  void *shared;
  const void *global;
  int bytes;
  int group;
};

struct Thread {
  void *context = nullptr;
  void *stack = nullptr;
  Warp *warp = nullptr;
  int lane = 0;
  const char *waiting_in = nullptr;

  int copy_groups = 0;
  std::vector<SmallCopy> copies;
  int bulk_groups = 0;
  std::vector<int> unread, unwritten; /* the groups of its bulk stores */
  std::vector<uint32_t> unfenced;     /* chunks of its store_matrices */
  int products_started = 0, product_groups = 0;
  bool products_fenced = false;
};

/* The operands of mma, ldmatrix and stmatrix, by lane. They are kept here and not on the lanes'
 * stacks, so that these instructions end in a tail call of `meet`, and save a wrong prediction. */
struct Fragments {
  alignas(32) uint32_t a[kWarpSize][4];
  alignas(32) uint32_t b[kWarpSize][2];
  uint32_t rows[kWarpSize]; /* in shared memory */
};

/* Runs once every live lane has met. It resumes the warp, or arranges for that. */
using Meeting = void (*)(Warp &);

struct Warp {
  Block *block = nullptr;
  int index = 0;
  double slowness = 1;
  bool queued = false;
  uint32_t alive = 0, runnable = 0, met = 0, sleeping = 0; /* masks of lanes */
  uint32_t after_previous = 0; /* lanes that are ordered after the previous kernel */
  Meeting meeting = nullptr;
  int registers = 0;
  std::array<void *, kWarpSize> offers = {};     /* what each lane brought to the meeting */
  std::array<const void *, kWarpSize> keys = {}; /* what each sleeping lane waits for */
  Fragments fragments;
  std::array<Thread, kWarpSize> threads;

  template <typename Offer>
  Offer &offer(int lane) {
    return *static_cast<Offer *>(offers[lane]);
  }
};

/* A wgmma, with every thread's registers. */
struct GroupProduct {
  Product shape;
  int group;
  std::array<float *, kWarpgroupSize> sums;
  std::array<const uint32_t *, kWarpgroupSize> a_words;
};

struct Warpgroup {
  std::vector<GroupProduct> products; /* not complete yet, oldest first */
  int products_done = 0, groups_done = 0;
  std::vector<int> commits; /* threads that have committed each group after those done */
  double busy_until = 0;
};

struct NamedBarrier {
  int threads = 0, arrived = 0;
  std::vector<Warp *> waiting;
};

struct Block : std::enable_shared_from_this<Block> {
  int index = 0;
  int live_warps = 0;
  unsigned char *shared = nullptr;
  uint32_t shared_bytes = 0;
  int copies_in_flight = 0; /* bulk copies that have yet to read or write its shared memory */
  int free_registers = 0;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  std::array<NamedBarrier, 16> barriers;
  std::vector<bool> unfenced; /* chunks that the async proxy may not see yet */
};

/* The kinds of asynchronous work. Each launch draws how slow each is. */
enum Latency { kLoadLatency, kReadLatency, kWriteLatency, kProductLatency, kLatencies };

/* Runs a grid to its end, with at most `sms` blocks at a time. */
void run_grid(const ig_kernel &kernel, int blocks, const void *params, int sms, uint64_t seed,
              bool overlaps_previous);

extern Thread *current;
inline Block &current_block() { return *current->warp->block; }

/* Prints a fault of the running kernel, and aborts. */
[[noreturn]] void finding(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool coin();
double now();
double draw_latency(Latency kind);
/* The block's state, but not its shared memory, outlives the event. */
void at_time(double time, Block &block, std::function<void()> event);

/* Lets other warps and events run. */
void yield();
/* Until wake names the key. */
void sleep_on(const void *key, const char *instruction);
void wake(Block &block, const void *key);
void wake_everywhere(const void *key);
void meet(Meeting meeting, void *offer, const char *instruction);
void resume(Warp &warp);

/* barriers.cpp */
void release_if_complete(Block &block, int id);
void count_bytes(Block &block, Barrier *barrier, int bytes);

/* memory.cpp */
unsigned char *take_shared(uint32_t bytes);
void release_shared(unsigned char *shared, uint32_t bytes);

inline void require_aligned(const void *pointer, size_t alignment, const char *what) {
  if ((reinterpret_cast<uintptr_t>(pointer) & (alignment - 1)) == 0) return;
  finding("%s: misaligned address; it must be a multiple of %zu", what, alignment);
}

/* The offset of a range in the running block's shared memory; a finding if it is not inside. */
inline uint32_t shared_offset(const void *pointer, size_t bytes, size_t alignment,
                              const char *what) {
  const Block &block = current_block();
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(block.shared);
  if (offset > block.shared_bytes || bytes > block.shared_bytes - offset) {
    finding("%s: %zu bytes at %td lie outside the %u bytes of shared memory", what, bytes,
            static_cast<ptrdiff_t>(offset), block.shared_bytes);
  }
  require_aligned(pointer, alignment, what);
  return static_cast<uint32_t>(offset);
}

/* 16 bytes as wgmma or a bulk copy sees them. */
const void *async_view(const Block &block, uint32_t offset);
/* A memcpy that AddressSanitizer checks, though the simulator is not instrumented. */
void checked_copy(void *to, const void *from, size_t bytes);

inline uint32_t swizzled(uint32_t offset) { return offset ^ (offset >> 7 & 7U) << 4; }

template <typename Visit>
void for_lanes(uint32_t lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

}  // namespace ig::sim
#endif
