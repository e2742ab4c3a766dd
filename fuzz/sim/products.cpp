/* Matrix products. Terms are exact, and are added one by one in f32, to nearest even. A GPU adds
 * them together and truncates, so its last bits differ. A group of wgmmas reads its operands and
 * writes its sums at one moment, some time after the whole warpgroup has committed it. */
#include <algorithm>

#include "fuzz/sim/machine.h"

#ifdef __x86_64__
#define IG_WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define IG_WIDEST_VECTORS
#endif

namespace ig::sim {

constexpr int kDepth = 16;
constexpr int kRows = 64;
constexpr int kMostColumns = 256;
/* Rows that lay a power of two apart would all share a few sets of the cache. */
constexpr int kPitch = kMostColumns + 16;

using Eight = float __attribute__((vector_size(32), aligned(4), may_alias));

/* Both sides are stored by term: at[k][row of A] and at[k][column of B]. */
struct Side {
  alignas(32) float at[kDepth][kPitch];
};

struct Sums {
  alignas(32) float at[kRows][kPitch];
};

/* `rows` is a multiple of 8, and so is `columns`. */
IG_WIDEST_VECTORS void multiply(Sums &sums, const Side &a, const Side &b, int rows, int columns) {
  for (int first = 0; first < rows; first += 8) {
    for (int column = 0; column < columns; column += 8) {
      Eight totals[8];
      for (int i = 0; i < 8; i++) {
        totals[i] = *reinterpret_cast<Eight *>(&sums.at[first + i][column]);
      }
      for (int k = 0; k < kDepth; k++) {
        const Eight term = *reinterpret_cast<const Eight *>(&b.at[k][column]);
        for (int i = 0; i < 8; i++) totals[i] += a.at[k][first + i] * term;
      }
      for (int i = 0; i < 8; i++) {
        *reinterpret_cast<Eight *>(&sums.at[first + i][column]) = totals[i];
      }
    }
  }
}

namespace {

Side left, right;
Sums result;

/* Filled when the library loads, since a test for that at each use would keep `widen` a call. */
const struct Halves {
  float at[UINT16_MAX + 1];
  Halves() noexcept {
    for (int i = 0; i <= UINT16_MAX; i++) at[i] = ptx::to_float(F16{static_cast<uint16_t>(i)});
  }
} halves;

inline float widen(uint32_t bits, bool is_bf16) {
  const auto low = static_cast<uint16_t>(bits);
  return is_bf16 ? ptx::to_float(Bf16{low}) : halves.at[low];
}

int row_of(int thread, int half) { return thread / 32 * 16 + thread % 32 / 4 + 8 * half; }

/* A word holds terms k and k + 1. */
inline void put_pair(Side &side, int k, int index, uint32_t word, bool is_bf16) {
  side.at[k][index] = widen(word, is_bf16);
  side.at[k + 1][index] = widen(word >> 16, is_bf16);
}

inline void put_a_words(int thread, const uint32_t *words, bool is_bf16) {
  for (int i = 0; i < 4; i++) {
    put_pair(left, i / 2 * 8 + thread % 4 * 2, row_of(thread, i % 2), words[i], is_bf16);
  }
}

enum class Way { into_result, into_registers };

inline void move_sums(Way way, int thread, float *values, int columns) {
  for (int i = 0; i < columns / 2; i += 2) {
    float *pair = &result.at[row_of(thread, i / 2 % 2)][i / 4 * 8 + thread % 4 * 2];
    std::memcpy(way == Way::into_result ? pair : &values[i],
                way == Way::into_result ? &values[i] : pair, 2 * sizeof(float));
  }
}

/* Reads `count` rows of A or columns of B through a descriptor with the 128-byte swizzle. */
void read_operand(Side &side, const Block &block, uint32_t descriptor, Major major, int count,
                  bool is_bf16) {
  const uint32_t start = (descriptor & 0x3fffU) * kChunkBytes - kSharedStart;
  const uint32_t leading = (descriptor >> 16 & 0x3fffU) * kChunkBytes;
  for (int chunk = 0; chunk < 2 * count; chunk++) {
    const bool by_k = major == Major::k;
    const int k = by_k ? chunk % 2 * 8 : chunk % kDepth;
    const int index = by_k ? chunk / 2 : chunk / kDepth * 8;
    const uint32_t offset =
        by_k ? 128 * index + 2 * k : 128 * k + index / 64 * leading + index % 64 * 2;
    uint16_t elements[8];
    std::memcpy(elements, async_view(block, swizzled(start + offset)), kChunkBytes);
    for (int i = 0; i < 8; i++) {
      (by_k ? side.at[k + i][index] : side.at[k][index + i]) = widen(elements[i], is_bf16);
    }
  }
}

void run_product(const Block &block, const GroupProduct &product, bool opens, bool closes) {
  const Product &shape = product.shape;
  for (int row = 0; row < kRows && !shape.add; row++) std::fill_n(result.at[row], shape.columns, 0);
  for (int thread = 0; thread < kWarpgroupSize; thread++) {
    if (opens && shape.add)
      move_sums(Way::into_result, thread, product.sums[thread], shape.columns);
    if (shape.a_words != nullptr) put_a_words(thread, product.a_words[thread], shape.is_bf16);
  }
  if (shape.a_words == nullptr) {
    read_operand(left, block, shape.a, shape.a_major, kRows, shape.is_bf16);
  }
  read_operand(right, block, shape.b, shape.b_major, shape.columns, shape.is_bf16);
  multiply(result, left, right, kRows, shape.columns);
  for (int thread = 0; thread < kWarpgroupSize && closes; thread++) {
    move_sums(Way::into_registers, thread, product.sums[thread], shape.columns);
  }
}

void run_oldest_group(Block &block, Warpgroup &group) {
  std::vector<GroupProduct> &products = group.products;
  size_t count = 0;
  while (count < products.size() && products[count].group == group.groups_done) count++;
  const auto chained = [&](size_t i) {
    return i > 0 && i < count && products[i].shape.columns == products[i - 1].shape.columns &&
           products[i].sums[0] == products[i - 1].sums[0];
  };
  for (size_t i = 0; i < count; i++) run_product(block, products[i], !chained(i), !chained(i + 1));
  products.erase(products.begin(), products.begin() + static_cast<ptrdiff_t>(count));
  group.products_done += static_cast<int>(count);
  group.groups_done++;
  group.commits.erase(group.commits.begin());
  wake(block, &group);
}

Warpgroup &own_group() { return current_block().warpgroups[ptx::thread_index() / kWarpgroupSize]; }

enum class Terms { f16, bf16, tf32 };

using Four = float __attribute__((vector_size(16), aligned(4), may_alias));

/* The terms in the low and the high halves of some words. A TF32 term takes a whole word. */
template <Terms kTerms, int kCount>
[[gnu::always_inline]] inline void widen_words(const uint32_t *words, float (&terms)[2][kCount]) {
  for (int i = 0; i < kCount; i++) {
    if constexpr (kTerms == Terms::tf32) {
      terms[0][i] = ptx::float_from_bits(words[i] & ~0x1fffU);
    } else {
      terms[0][i] = widen(words[i], kTerms == Terms::bf16);
      terms[1][i] = widen(words[i] >> 16, kTerms == Terms::bf16);
    }
  }
}

/* Four lanes in a row hold two rows of A and of the sums, and one column of B. */
template <Terms kTerms>
[[gnu::always_inline]] inline void multiply_fragments(Warp &warp) {
  constexpr int kInWord = kTerms == Terms::tf32 ? 1 : 2;
  constexpr int kWords = 8; /* along a row of A */
  alignas(32) float a[2][kWarpSize * 4];
  alignas(32) float b[2][kWarpSize * 2];
  widen_words<kTerms>(reinterpret_cast<const uint32_t *>(warp.fragments.a), a);
  widen_words<kTerms>(reinterpret_cast<const uint32_t *>(warp.fragments.b), b);
  Eight b_rows[kWords][kInWord];
  for (int word = 0; word < kWords; word++) {
    for (int half = 0; half < kInWord; half++) {
      const float *at = &b[half][word % 4 * 2 + word / 4];
      b_rows[word][half] = Eight{at[0], at[8], at[16], at[24], at[32], at[40], at[48], at[56]};
    }
  }
  for (int first = 0; first < kWarpSize; first += 4) {
    Four *sums[4];
    for (int i = 0; i < 4; i++) sums[i] = static_cast<Four *>(warp.offers[first + i]);
    const Eight even = __builtin_shufflevector(*sums[0], *sums[2], 0, 1, 2, 3, 4, 5, 6, 7);
    const Eight odd = __builtin_shufflevector(*sums[1], *sums[3], 0, 1, 2, 3, 4, 5, 6, 7);
    Eight upper = __builtin_shufflevector(even, odd, 0, 1, 8, 9, 4, 5, 12, 13);
    Eight lower = __builtin_shufflevector(even, odd, 2, 3, 10, 11, 6, 7, 14, 15);
    for (int word = 0; word < kWords; word++) {
      for (int half = 0; half < kInWord; half++) {
        const float *pair = &a[half][(first + word % 4) * 4 + word / 4 * 2];
        upper += pair[0] * b_rows[word][half];
        lower += pair[1] * b_rows[word][half];
      }
    }
    *sums[0] = __builtin_shufflevector(upper, lower, 0, 1, 8, 9);
    *sums[1] = __builtin_shufflevector(upper, lower, 2, 3, 10, 11);
    *sums[2] = __builtin_shufflevector(upper, lower, 4, 5, 12, 13);
    *sums[3] = __builtin_shufflevector(upper, lower, 6, 7, 14, 15);
  }
}

}  // namespace

IG_WIDEST_VECTORS void multiply_fragments(Warp &warp, Terms terms) {
  if (terms == Terms::f16) multiply_fragments<Terms::f16>(warp);
  if (terms == Terms::bf16) multiply_fragments<Terms::bf16>(warp);
  if (terms == Terms::tf32) multiply_fragments<Terms::tf32>(warp);
}

namespace {

template <Terms kTerms>
void finish_mma(Warp &warp) {
  if (warp.alive != UINT32_MAX) finding("mma needs all 32 lanes");
  multiply_fragments(warp, kTerms);
  resume(warp);
}

inline void offer_fragments(const uint32_t *a, uint32_t b0, uint32_t b1) {
  Fragments &fragments = current->warp->fragments;
  const int lane = current->lane;
  std::memcpy(fragments.a[lane], a, sizeof fragments.a[lane]);
  fragments.b[lane][0] = b0;
  fragments.b[lane][1] = b1;
}

}  // namespace

void start_product(const Product &product) {
  if (!current->products_fenced) finding("wgmma without a wgmma_fence since the last wait");
  Warpgroup &group = own_group();
  const size_t place = current->products_started++ - group.products_done;
  if (place == group.products.size()) {
    group.products.push_back({product, current->product_groups, {}, {}});
  }
  GroupProduct &whole = group.products[place];
  if (whole.shape.a != product.a || whole.shape.b != product.b || whole.shape.add != product.add ||
      whole.shape.columns != product.columns || whole.group != current->product_groups) {
    finding("the threads of a warpgroup disagree on a wgmma");
  }
  const int thread = ptx::thread_index() % kWarpgroupSize;
  whole.sums[thread] = product.sums;
  whole.a_words[thread] = product.a_words;
}

void wait_for_products(int pending) {
  const Warpgroup &group = own_group();
  while (group.groups_done < current->product_groups - pending) sleep_on(&group, "wgmma_wait");
  current->products_fenced = false;
}

void mma(float *sums, const uint32_t *a, uint32_t b0, uint32_t b1, bool is_bf16) {
  offer_fragments(a, b0, b1);
  meet(is_bf16 ? finish_mma<Terms::bf16> : finish_mma<Terms::f16>, sums, "mma");
}

}  // namespace ig::sim

namespace ig::ptx {

void mma_tf32(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  sim::offer_fragments(a, b0, b1);
  sim::meet(sim::finish_mma<sim::Terms::tf32>, d, "mma_tf32");
}

void wgmma_fence() { sim::current->products_fenced = true; }

void wgmma_commit() {
  sim::Block &block = sim::current_block();
  sim::Warpgroup &group = sim::own_group();
  const size_t place = sim::current->product_groups++ - group.groups_done;
  if (place == group.commits.size()) group.commits.push_back(0);
  if (++group.commits[place] < kWarpgroupSize) return;
  group.busy_until =
      std::max(group.busy_until, sim::now()) + sim::draw_latency(sim::kProductLatency);
  sim::at_time(group.busy_until, block, [&] { sim::run_oldest_group(block, group); });
}

}  // namespace ig::ptx
