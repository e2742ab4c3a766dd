/* sm_90a: asynchronous 64 x N x 16 matrix products, issued by a whole warpgroup.
 * Order: wgmma_fence, the products, wgmma_commit, wgmma_wait. Their registers and shared memory
 * are not to be touched until the wait. */
#ifndef IG_CORE_DEVICE_WGMMA_CUH
#define IG_CORE_DEVICE_WGMMA_CUH

#include "core/device/common.cuh"

namespace ig::ptx {

IG_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
IG_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/* All but the newest kPending groups are complete. */
template <int kPending>
IG_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/* Keeps the compiler from moving uses of these registers across a fence or a wait. */
template <int kCount>
IG_DEVICE void pin(float (&values)[kCount]) {
  IG_UNROLL for (int i = 0; i < kCount; i++) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kCount>
IG_DEVICE void pin(uint32_t (&words)[kCount]) {
  IG_UNROLL for (int i = 0; i < kCount; i++) asm volatile("" : "+r"(words[i])::"memory");
}

// clang-format off
#define IG_ACCS_8(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), \
                     "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define IG_ACCS_32(i) IG_ACCS_8(i), IG_ACCS_8((i) + 8), IG_ACCS_8((i) + 16), IG_ACCS_8((i) + 24)
#define IG_ACCS_N64 IG_ACCS_32(0)
#define IG_ACCS_N96 IG_ACCS_N64, IG_ACCS_8(32), IG_ACCS_8(40)
#define IG_ACCS_N128 IG_ACCS_N64, IG_ACCS_32(32)
#define IG_ACCS_N160 IG_ACCS_N128, IG_ACCS_8(64), IG_ACCS_8(72)
#define IG_ACCS_N192 IG_ACCS_N128, IG_ACCS_32(64)
#define IG_ACCS_N256 IG_ACCS_N192, IG_ACCS_32(96)
#define IG_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4" \
                  ",%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define IG_NAMES_30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" IG_TEN(1) IG_TEN(2)
#define IG_NAMES_60 IG_NAMES_30 IG_TEN(3) IG_TEN(4) IG_TEN(5)
#define IG_NAMES_90 IG_NAMES_60 IG_TEN(6) IG_TEN(7) IG_TEN(8)
#define IG_NAMES_N64 IG_NAMES_30 ",%30,%31"
#define IG_NAMES_N96 IG_NAMES_30 IG_TEN(3) ",%40,%41,%42,%43,%44,%45,%46,%47"
#define IG_NAMES_N128 IG_NAMES_60 ",%60,%61,%62,%63"
#define IG_NAMES_N160 IG_NAMES_60 IG_TEN(6) IG_TEN(7)
#define IG_NAMES_N192 IG_NAMES_90 ",%90,%91,%92,%93,%94,%95"
#define IG_NAMES_N256 IG_NAMES_90 IG_TEN(9) IG_TEN(10) IG_TEN(11) \
                      ",%120,%121,%122,%123,%124,%125,%126,%127"

/* The high word of every descriptor: 128-byte swizzle, and 1024 bytes between groups of 8 rows. */
#define IG_OPEN(b, add) "{.reg .pred p; .reg .b64 a, b; setp.ne.b32 p, %" #add ", 0;" \
                        "mov.b64 b, {%" #b ", 0x40000040};"
#define IG_PRODUCT(n, type) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." #type "." #type \
                            " {" IG_NAMES_N##n "}, "

#define IG_FROM_SHARED(n, type, i0, i1, i2, i3, i4)                                            \
  asm volatile(IG_OPEN(i0, i1) "mov.b64 a, {%" #i2 ", 0x40000040};"                            \
               IG_PRODUCT(n, type) "a, b, p, 1, 1, %" #i3 ", %" #i4 ";}"                       \
               : IG_ACCS_N##n                                                                  \
               : "r"(b), "r"(int{add}), "r"(a), "n"(int{kA == Major::mn}),                     \
                 "n"(int{kB == Major::mn}))

#define IG_FROM_REGISTERS(n, type, i0, i1, i2, i3, i4, i5, i6)                                 \
  asm volatile(IG_OPEN(i0, i1) IG_PRODUCT(n, type)                                             \
               "{%" #i2 ", %" #i3 ", %" #i4 ", %" #i5 "}, b, p, 1, 1, %" #i6 ";}"              \
               : IG_ACCS_N##n                                                                  \
               : "r"(b), "r"(int{add}), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),            \
                 "n"(int{kB == Major::mn}))

/* d = A B, plus d if `add`. A shared operand is the low word of its descriptor. The numbers are
 * those of the assembly operands that follow the accumulator. */
#define IG_WGMMA_SHAPE(n, i0, i1, i2, i3, i4, i5, i6)                                          \
  template <typename Element, Major kA, Major kB>                                              \
  IG_DEVICE void wgmma(float (&d)[(n) / 2], uint32_t a, uint32_t b, bool add) {                \
    if constexpr (IsBf16<Element>::value) IG_FROM_SHARED(n, bf16, i0, i1, i2, i3, i4);         \
    else IG_FROM_SHARED(n, f16, i0, i1, i2, i3, i4);                                           \
  }                                                                                            \
  template <typename Element, Major kB>                                                        \
  IG_DEVICE void wgmma(float (&d)[(n) / 2], const uint32_t (&a)[4], uint32_t b, bool add) {    \
    if constexpr (IsBf16<Element>::value)                                                      \
      IG_FROM_REGISTERS(n, bf16, i0, i1, i2, i3, i4, i5, i6);                                  \
    else IG_FROM_REGISTERS(n, f16, i0, i1, i2, i3, i4, i5, i6);                                \
  }

IG_WGMMA_SHAPE(64, 32, 33, 34, 35, 36, 37, 38)
IG_WGMMA_SHAPE(96, 48, 49, 50, 51, 52, 53, 54)
IG_WGMMA_SHAPE(128, 64, 65, 66, 67, 68, 69, 70)
IG_WGMMA_SHAPE(160, 80, 81, 82, 83, 84, 85, 86)
IG_WGMMA_SHAPE(192, 96, 97, 98, 99, 100, 101, 102)
IG_WGMMA_SHAPE(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace ig::ptx
#endif
