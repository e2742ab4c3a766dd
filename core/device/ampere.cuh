/* From sm_80 on: a warp's matrix products, and the copies that feed them. */
#ifndef IG_CORE_DEVICE_AMPERE_CUH
#define IG_CORE_DEVICE_AMPERE_CUH

#include "core/device/common.cuh"

namespace ig::ptx {

#define IG_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* d += A B, of 16 x 16 by 16 x 8. d and A lie as in core/attention/fragment.cuh. Lane l holds
 * column l / 4 of B: rows 2 * (l % 4) and the next in b0, and those eight further on in b1. */
template <typename Element>
IG_DEVICE void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (IsBf16<Element>::value) {
    IG_MMA(bf16);
  } else {
    IG_MMA(f16);
  }
}

#undef IG_MMA

/* d += A B, of 16 x 8 by 8 x 8 floats, whose low 13 bits are ignored. Word i of lane l is in row
 * l / 4 + 8 * (i % 2) and column l % 4 + 4 * (i / 2) of A. The lane holds column l / 4 of B: row
 * l % 4 in b0, and the one four further on in b1. */
IG_DEVICE void mma_tf32(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* The nearest float whose low 13 bits are 0, for a value that is no NaN. Ties go to even on Hopper
 * and away from zero elsewhere, so cmake/Architectures.cmake never leaves Hopper to older PTX. */
IG_DEVICE uint32_t round_to_tf32(float value) {
#if __CUDA_ARCH__ == 900
  uint32_t bits;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
#else
  return (float_bits(value) + 0x1000U) & ~0x1fffU;
#endif
}

/* The inverse of store_matrices (core/device/hopper.cuh). */
IG_DEVICE void load_matrices(uint32_t (&words)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

/* The same, of each matrix's transpose. */
IG_DEVICE void load_matrices_transposed(uint32_t (&words)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

/* Fills 16 aligned bytes: the first `bytes` from `global`, which is aligned too, and the rest with
 * zeros. They are readable after a commit and a wait, and by other threads after a barrier. */
IG_DEVICE void copy_async(void *shared, const void *global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(bytes)
               : "memory");
}

/* The same if `wanted`, without a branch. It copies all 16 bytes if they exist, and else none. */
IG_DEVICE void copy_async_if(bool wanted, void *shared, const void *global, bool exists) {
  asm volatile(
      "{ .reg .pred wanted, absent;\n"
      "setp.ne.u32 wanted, %2, 0;\n"
      "setp.eq.u32 absent, %3, 0;\n"
      "@wanted cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(shared_address(shared)),
      "l"(global), "r"(uint32_t{wanted}), "r"(uint32_t{exists})
      : "memory");
}

IG_DEVICE void copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* All but this thread's newest kPending groups are complete. */
template <int kPending>
IG_DEVICE void copy_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace ig::ptx
#endif
