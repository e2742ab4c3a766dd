/* sm_90a: mbarriers, the bulk copy engine (TMA), stmatrix and register hand-over. */
#ifndef IG_CORE_DEVICE_HOPPER_CUH
#define IG_CORE_DEVICE_HOPPER_CUH

#include "core/device/common.cuh"

namespace ig::ptx {

/* True in one lane of the warp, the same one each time. */
IG_DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/* By a whole warpgroup; multiples of 8. Growing waits until others have shrunk enough. */
template <int kRegisters>
IG_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
IG_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/* ---- mbarriers. A phase ends when its arrivals and its expected bytes have all come. ---- */

IG_DEVICE void barrier_init(Barrier *barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

/* After barrier_init, and before the block's sync. */
IG_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

IG_DEVICE void barrier_arrive(Barrier *barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

/* One arrival, by a whole warp. As a branch it could make ptxas take the warp for divergent. */
IG_DEVICE void barrier_arrive_warp(Barrier *barrier) {
  asm volatile(
      "{.reg .pred p; elect.sync _|p, 0xffffffff; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::
          "r"(shared_address(barrier))
      : "memory");
}

IG_DEVICE void barrier_arrive_expecting(Barrier *barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

/* Returns once the current phase's parity differs from `parity`. */
IG_DEVICE void barrier_wait(Barrier *barrier, uint32_t parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra "
      "again;}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/* ---- Semaphores, by a whole warp. As branches they could make ptxas take it for divergent. ----
 */

/* As wait_until_equal. Every lane acquires. */
IG_DEVICE void wait_in_warp_until_equal(const uint32_t *word, uint32_t value) {
  uint32_t seen;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
  } while (any(seen != value));
}

/* One lane stores. After sync_warp, that releases what all have written. */
IG_DEVICE void store_release_in_warp(uint32_t *word, uint32_t value) {
  asm volatile(
      "{.reg .pred p; elect.sync _|p, 0xffffffff; @p st.release.gpu.global.u32 [%0], %1;}" ::"l"(
          word),
      "r"(value)
      : "memory");
}

/* ---- Proxy fences ---- */

/* By each thread whose ordinary shared stores a wgmma or a bulk copy will read. */
IG_DEVICE void fence_async_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/* Between a bulk copy in global memory and the acquire or release that orders it. */
IG_DEVICE void fence_async_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

/* ---- Boxes of a tile map. Their shared memory is aligned to 1024 bytes. ---- */

#define IG_CORNER(corner)                                                             \
  "r"((corner).at[0]), "r"((corner).at[1]), "r"((corner).at[2]), "r"((corner).at[3]), \
      "r"((corner).at[4])

#define IG_EVICT_FIRST ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"

/* Counts the whole box's bytes on the barrier. Some of the box must lie inside the map: otherwise
 * an H100 reads the map's base address, which need not be mapped. */
IG_DEVICE void box_load(void *shared, const ig_tile_map *map, BoxCorner corner, Barrier *barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(shared)),
      "l"(map), "r"(shared_address(barrier)), IG_CORNER(corner)
      : "memory");
}

/* The same for a box that nobody reads again. It leaves L2 first, and so displaces little. */
IG_DEVICE void box_stream(void *shared, const ig_tile_map *map, BoxCorner corner,
                          Barrier *barrier) {
  asm volatile(
      "{" IG_EVICT_FIRST
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], policy;}" ::"r"(shared_address(shared)),
      "l"(map), "r"(shared_address(barrier)), IG_CORNER(corner)
      : "memory");
}

/* A hint: brings the box into L2. */
IG_DEVICE void box_prefetch(const ig_tile_map *map, BoxCorner corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(map),
               IG_CORNER(corner));
}

/* The same before box_stream. */
IG_DEVICE void box_prefetch_stream(const ig_tile_map *map, BoxCorner corner) {
  asm volatile("{" IG_EVICT_FIRST
               "cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint "
               "[%0, {%1, %2, %3, %4, %5}], policy;}" ::"l"(map),
               IG_CORNER(corner));
}

/* Joins this thread's open bulk group. The corner is not negative. */
IG_DEVICE void box_store(const ig_tile_map *map, BoxCorner corner, const void *shared) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::
          "l"(map),
      "r"(shared_address(shared)), IG_CORNER(corner)
      : "memory");
}

/* The same for a box that should leave L2 first. */
IG_DEVICE void box_store_stream(const ig_tile_map *map, BoxCorner corner, const void *shared) {
  asm volatile("{" IG_EVICT_FIRST
               "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group.L2::cache_hint "
               "[%0, {%2, %3, %4, %5, %6}], [%1], policy;}" ::"l"(map),
               "r"(shared_address(shared)), IG_CORNER(corner)
               : "memory");
}

#undef IG_EVICT_FIRST
#undef IG_CORNER

/* A hint: fetches the descriptor itself. */
IG_DEVICE void map_prefetch(const ig_tile_map *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

/* ---- Flat bulk copies. Addresses and sizes are multiples of 16. ---- */

IG_DEVICE void bulk_load(void *shared, const void *global, int bytes, Barrier *barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

IG_DEVICE void bulk_store(void *global, const void *shared, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(global),
               "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

/* Adds floats into global memory, as + does. PTX ISA 9.4 says that it keeps subnormals, as an H100
 * does; earlier editions say that it flushes them. */
IG_DEVICE void bulk_add(float *global, const void *shared, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

IG_DEVICE void bulk_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/* This thread's committed groups have read their sources; their writes may be pending. */
IG_DEVICE void bulk_wait_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/* This thread's committed groups are complete. */
IG_DEVICE void bulk_wait() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

/* ---- L2 ---- */

/* Makes an aligned line of kLineBytes indeterminate, so that L2 need not write it back. */
IG_DEVICE void discard_if(bool wanted, void *line) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p discard.global.L2 [%0], 128;}" ::"l"(line),
               "r"(uint32_t{wanted})
               : "memory");
}

/* Adds eight Bf16 to those in global memory, to nearest even, and does not wait. Subnormals stay.
 */
IG_DEVICE void add_bf16s(Vector<uint32_t, 4> *global, const Vector<uint32_t, 4> &pairs) {
  asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1, %2, %3, %4};" ::"l"(global),
               "r"(pairs.at[0]), "r"(pairs.at[1]), "r"(pairs.at[2]), "r"(pairs.at[3])
               : "memory");
}

/* ---- stmatrix ---- */

/* Four 8 x 8 matrices of 16-bit elements. Lane l gives the 16-byte row l % 8 of matrix l / 8, and
 * its word i holds row l / 4, columns 2 * (l % 4) and the next, of matrix i. */
IG_DEVICE void store_matrices(void *row, const uint32_t (&words)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

}  // namespace ig::ptx
#endif
