/* core/device/ptx.cuh on the simulator. What each function means is written there. */
#ifndef IG_FUZZ_SIM_PTX_H
#define IG_FUZZ_SIM_PTX_H

#include "fuzz/sim/numbers.h"

#define IG_DEVICE inline
#define IG_UNROLL
#define IG_NO_UNROLL

#define IG_KERNEL_ENTRY(entry, Params, threads, min_blocks, ...) \
  static void entry(const void *params) { __VA_ARGS__(*static_cast<const Params *>(params)); }

namespace ig::sim {

/* One thread's part in a wgmma. Its arrays must live until the wait. */
struct Product {
  float *sums;
  const uint32_t *a_words; /* null: A is in shared memory */
  uint32_t a, b;
  int columns;
  bool is_bf16, add;
  Major a_major, b_major;
};

void *shared_memory(size_t bytes);
uint64_t shuffle(uint64_t value, int lane);
void set_registers(int count, bool grow);
void start_product(const Product &product);
void wait_for_products(int pending);
void mma(float *sums, const uint32_t *a, uint32_t b0, uint32_t b1, bool is_bf16);
void wait_for_copies(int pending);

}  // namespace ig::sim

namespace ig::ptx {

int thread_index();
int fresh_lane_index();
inline int fresh_thread_index() { return thread_index(); }
inline int64_t opaque(int64_t value) { return value; }
inline void forget_memory() {}
template <typename Variable>
Variable &in_local_memory(Variable &variable) {
  return variable;
}
int block_index();
int block_count();
uint32_t shared_address(const void *pointer);

template <typename Layout>
Layout &shared_memory() {
  return *static_cast<Layout *>(sim::shared_memory(sizeof(Layout)));
}

void sync_block();
void sync_warp();
void named_sync(int id, int threads);
void named_arrive(int id, int threads);
inline void release_next_kernel() {}
void wait_previous_kernel();
inline void prefetch_near(const void *global) { (void)*static_cast<const volatile char *>(global); }
void prefetch(const void *global, int bytes);

template <typename Word>
Word shuffle(Word value, int lane) {
  using Bits = std::conditional_t<sizeof(Word) == 4, uint32_t, uint64_t>;
  return with_bits_of<Word>(static_cast<Bits>(sim::shuffle(with_bits_of<Bits>(value), lane)));
}

template <typename Word>
Word shuffle_xor(Word value, int lane_mask) {
  return shuffle(value, fresh_lane_index() ^ lane_mask);
}

int uniform(int value);
uint32_t ballot(bool vote);
uint32_t match(uint32_t value);
inline bool any(bool vote) { return ballot(vote) != 0; }
bool elect_one();

uint32_t atomic_add(uint32_t *word, uint32_t value);
void atomic_or(uint32_t *word, uint32_t bits);
uint32_t atomic_claim(uint32_t *word, uint32_t value);
void store_release(uint32_t *word, uint32_t value);
inline void add_release(uint32_t *word, uint32_t value) { atomic_add(word, value); }
void wait_until_equal(const uint32_t *word, uint32_t value);

template <int kRegisters>
void shrink_registers() {
  sim::set_registers(kRegisters, false);
}

template <int kRegisters>
void grow_registers() {
  sim::set_registers(kRegisters, true);
}

void barrier_init(Barrier *barrier, int arrivals);
inline void fence_barrier_init() {}
void barrier_arrive(Barrier *barrier);
inline void barrier_arrive_warp(Barrier *barrier) {
  if (elect_one()) barrier_arrive(barrier);
}
void barrier_arrive_expecting(Barrier *barrier, int bytes);
void barrier_wait(Barrier *barrier, uint32_t parity);

inline void wait_in_warp_until_equal(const uint32_t *word, uint32_t value) {
  wait_until_equal(word, value);
  sync_warp();
}
inline void store_release_in_warp(uint32_t *word, uint32_t value) {
  if (elect_one()) store_release(word, value);
}

void fence_async_shared();
inline void fence_async_global() {}
void box_load(void *shared, const ig_tile_map *map, BoxCorner corner, Barrier *barrier);
inline void box_stream(void *shared, const ig_tile_map *map, BoxCorner corner, Barrier *barrier) {
  box_load(shared, map, corner, barrier);
}
void box_store(const ig_tile_map *map, BoxCorner corner, const void *shared);
inline void box_store_stream(const ig_tile_map *map, BoxCorner corner, const void *shared) {
  box_store(map, corner, shared);
}
inline void box_prefetch_stream(const ig_tile_map * /*map*/, BoxCorner /*corner*/) {}
inline void box_prefetch(const ig_tile_map * /*map*/, BoxCorner /*corner*/) {}
inline void map_prefetch(const ig_tile_map * /*map*/) {}
void discard_if(bool wanted, void *line);
void add_bf16s(Vector<uint32_t, 4> *global, const Vector<uint32_t, 4> &pairs);
void bulk_load(void *shared, const void *global, int bytes, Barrier *barrier);
void bulk_store(void *global, const void *shared, int bytes);
void bulk_add(float *global, const void *shared, int bytes);
void bulk_commit();
void bulk_wait_read();
void bulk_wait();

void copy_async(void *shared, const void *global, int bytes);
inline void copy_async_if(bool wanted, void *shared, const void *global, bool exists) {
  if (wanted) copy_async(shared, global, exists ? 16 : 0);
}
void copy_commit();

template <int kPending>
void copy_wait() {
  sim::wait_for_copies(kPending);
}

void store_matrices(void *row, const uint32_t (&words)[4]);
void load_matrices(uint32_t (&words)[4], const void *row);
void load_matrices_transposed(uint32_t (&words)[4], const void *row);

template <typename Element>
void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  sim::mma(d, a, b0, b1, IsBf16<Element>::value);
}

void mma_tf32(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

void wgmma_fence();
void wgmma_commit();

template <int kPending>
void wgmma_wait() {
  sim::wait_for_products(kPending);
}

template <typename Word, int kCount>
void pin(Word (&/*words*/)[kCount]) {}

template <typename Element, Major kA, Major kB, int kCount>
void wgmma(float (&d)[kCount], uint32_t a, uint32_t b, bool add) {
  sim::start_product({d, nullptr, a, b, 2 * kCount, IsBf16<Element>::value, add, kA, kB});
}

template <typename Element, Major kB, int kCount>
void wgmma(float (&d)[kCount], const uint32_t (&a)[4], uint32_t b, bool add) {
  sim::start_product({d, a, 0, b, 2 * kCount, IsBf16<Element>::value, add, Major::k, kB});
}

}  // namespace ig::ptx
#endif
