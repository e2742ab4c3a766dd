/* Types that the PTX layer's functions take. */
#ifndef IG_CORE_DEVICE_TYPES_CUH
#define IG_CORE_DEVICE_TYPES_CUH

#include <cstdint>
#include <type_traits>

#include "core/base/dtypes.h"
#include "core/device/launch.h"

namespace ig {

struct Bf16 {
  uint16_t bits;
};

struct F16 {
  uint16_t bits;
};

/* For an instruction that exists for these two types alone. */
template <typename Element>
struct IsBf16 : std::is_same<Element, Bf16> {
  static_assert(std::is_same_v<Element, Bf16> || std::is_same_v<Element, F16>,
                "a dtype is not handled here");
};

/* N elements that move as one aligned access, of at most 16 bytes. */
template <typename Element, int N>
struct alignas(sizeof(Element) * N) Vector {
  Element at[N];
};

/* An mbarrier, in shared memory. */
struct alignas(8) Barrier {
  uint64_t state;
};

/* The corner of a box in an ig_tile_map. */
struct BoxCorner {
  int at[IG_TILE_MAP_RANK];
};

/* Whether a wgmma sums along an operand's contiguous axis, or across its rows. */
enum class Major { k, mn };

constexpr int kWarpSize = 32;
constexpr int kWarpgroupSize = 128;
constexpr int kLineBytes = 128; /* in L2 */

}  // namespace ig
#endif
