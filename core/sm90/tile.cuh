/* Swizzled tiles in shared memory: their TMA copies, and their wgmma products. */
#ifndef IG_CORE_SM90_TILE_CUH
#define IG_CORE_SM90_TILE_CUH

#include "core/attention/fragment.cuh"

namespace ig {

constexpr int kWarpgroupRows = 64;
constexpr int kWarpgroupWarps = kWarpgroupSize / kWarpSize;

/* The columns of the slabs that hold so many. */
template <int kColumns>
constexpr int kInSlabs = (kColumns + IG_SLAB - 1) / IG_SLAB *IG_SLAB;

/* 16-bit elements in slabs of 64 columns. The 16-byte chunk c of row r is stored at c ^ (r % 8). */
template <int kRows, int kColumns>
struct alignas(1024) Tile {
  static constexpr int kSlabs = kColumns / IG_SLAB;
  static constexpr int kRowBytes = 2 * IG_SLAB;
  static constexpr int kSlabBytes = kRows * kRowBytes;
  static constexpr int kBytes = kSlabs * kSlabBytes;
  static_assert(kRows % 8 == 0 && kColumns % IG_SLAB == 0);

  Vector<uint32_t, 4> chunks[kSlabs][kRows][8];

  /* The map's box has kRows rows, and its columns fill `slabs`. The other slabs are left alone. */
  IG_DEVICE void load(const ig_tile_map &map, BoxCorner corner, int slabs, Barrier *barrier) {
    load_rows(map, corner, 0, slabs, barrier);
  }

  /* The same for a box of fewer rows, which go to `row` and on. With `streams`, nobody reads the
   * box again. */
  IG_DEVICE void load_rows(const ig_tile_map &map, BoxCorner corner, int row, int slabs,
                           Barrier *barrier, bool streams = false) {
    IG_UNROLL for (int slab = 0; slab < kSlabs; slab++, corner.at[0] += IG_SLAB) {
      if (slab > 0 && slab >= slabs) continue;
      if (streams) {
        ptx::box_stream(chunks[slab][row], &map, corner, barrier);
      } else {
        ptx::box_load(chunks[slab][row], &map, corner, barrier);
      }
    }
  }

  static IG_DEVICE int bytes(int slabs) { return kSlabs == 1 ? kBytes : slabs * kSlabBytes; }

  /* Zeroes the slabs after the first `slabs`. By a whole block, which then fences and syncs. */
  IG_DEVICE void clear_from(int slabs, int threads) {
    IG_NO_UNROLL for (int i = slabs * kSlabBytes / 16 + ptx::thread_index(); i < kBytes / 16;
                      i += threads) {
      reinterpret_cast<Vector<uint32_t, 4> *>(chunks)[i] = {};
    }
  }

  /* Zeroes the columns from `first` on. `threads` share out the rows, and then fence and sync. */
  IG_DEVICE void clear_columns(int first, int thread, int threads) {
    IG_NO_UNROLL for (int row = thread; row < kRows; row += threads) {
      IG_NO_UNROLL for (int column = first; column < kColumns; column += column % 8 == 0 ? 8 : 1) {
        auto &chunk = chunks[column / IG_SLAB][row][column / 8 % 8 ^ row % 8];
        if (column % 8 == 0) {
          chunk = {};
        } else {
          reinterpret_cast<uint16_t *>(&chunk)[column % 8] = 0;
        }
      }
    }
  }

  static IG_DEVICE void prefetch(const ig_tile_map &map, BoxCorner corner, bool streams = false) {
    IG_UNROLL for (int slab = 0; slab < kSlabs; slab++, corner.at[0] += IG_SLAB) {
      if (streams) {
        ptx::box_prefetch_stream(&map, corner);
      } else {
        ptx::box_prefetch(&map, corner);
      }
    }
  }

  /* The box starts at `row`, a multiple of 8. */
  IG_DEVICE void store(const ig_tile_map &map, BoxCorner corner, int row = 0,
                       bool streams = false) const {
    IG_UNROLL for (int slab = 0; slab < kSlabs; slab++, corner.at[0] += IG_SLAB) {
      if (streams) {
        ptx::box_store_stream(&map, corner, chunks[slab][row]);
      } else {
        ptx::box_store(&map, corner, chunks[slab][row]);
      }
    }
  }

  /* A warp reads 16 rows, from a multiple of 16, and the columns 16 * step and on. */
  IG_DEVICE void read(int first_row, int step, uint32_t (&words)[4]) const {
    const int lane = lane_index();
    const int chunk = (lane / 16 ^ lane % 8) ^ (2 * (step % 4));
    ptx::load_matrices(words, &chunks[step / 4][first_row + lane % 16][chunk]);
  }

  /* The same for their first kFirst columns. */
  template <int kFirst>
  IG_DEVICE void read(int first_row, Packed<kFirst> &packed) const {
    IG_UNROLL for (int step = 0; step < kFirst / 16; step++)
        read(first_row, step, packed.words[step]);
  }

  /* A warp reads 16 columns, from a multiple of 16, as the rows of a left operand. */
  IG_DEVICE void read_transposed(int first_column, Packed<kRows> &packed) const {
    const int lane = lane_index();
    const int chunk = (first_column % IG_SLAB / 8 + lane / 8 % 2) ^ lane % 8;
    IG_UNROLL for (int step = 0; step < kRows / 16; step++) {
      const int row = 16 * step + lane / 16 * 8 + lane % 8;
      ptx::load_matrices_transposed(packed.words[step],
                                    &chunks[first_column / IG_SLAB][row][chunk]);
    }
  }

  /* Where a lane starts, in a warp's write of the 16 rows from a multiple of 16. */
  struct Place {
    uint32_t bytes;
  };

  static IG_DEVICE Place place_of(int first_row) {
    const auto lane = static_cast<uint32_t>(lane_index());
    return {(first_row + lane % 16) * kRowBytes + (lane / 16 ^ lane % 8) * 16};
  }

  /* A warp writes the first columns of those rows. */
  template <int kFirst>
  IG_DEVICE void write(Place place, const Packed<kFirst> &packed) {
    IG_UNROLL for (int step = 0; step < kFirst / 16; step++) {
      char *slab = reinterpret_cast<char *>(chunks[step / 4]);
      ptx::store_matrices(slab + (place.bytes ^ step % 4 * 32), packed.words[step]);
    }
  }

  template <int kFirst>
  IG_DEVICE void write(int first_row, const Packed<kFirst> &packed) {
    write(place_of(first_row), packed);
  }
};

/* A tile as one side of a product. With Major::k the sum runs along its columns; with Major::mn,
 * down its rows. */
template <Major kMajor, int kSlabBytes>
struct Operand {
  uint32_t descriptor;

  /* The descriptor of the sum's terms 16 * step and on. */
  IG_DEVICE uint32_t at(int step) const {
    const int bytes = kMajor == Major::k ? kSlabBytes * (step / 4) + 32 * (step % 4) : 2048 * step;
    return descriptor + bytes / 16;
  }
};

/* Starts at a slab, and at a row that is a multiple of 8. */
template <Major kMajor, int kRows, int kColumns>
IG_DEVICE auto operand(const Tile<kRows, kColumns> &tile, int slab = 0, int row = 0) {
  constexpr int kSlabBytes = Tile<kRows, kColumns>::kSlabBytes;
  constexpr uint32_t kLeadingOffset = kMajor == Major::k ? 1 : kSlabBytes / 16;
  const uint32_t start = ptx::shared_address(tile.chunks[slab][row]) / 16;
  return Operand<kMajor, kSlabBytes>{start + (kLeadingOffset << 16)};
}

/* Starts accumulator = a b, or += with `add`, over kDepth terms, as one wgmma group. */
template <typename Element, int kDepth, int kCount, Major kA, int kBytesA, Major kB, int kBytesB>
IG_DEVICE void start_product(float (&accumulator)[kCount], Operand<kA, kBytesA> a,
                             Operand<kB, kBytesB> b, bool add = false) {
  if (add) ptx::pin(accumulator);
  ptx::wgmma_fence();
  IG_UNROLL for (int step = 0; step < kDepth / 16; step++) {
    ptx::wgmma<Element, kA, kB>(accumulator, a.at(step), b.at(step), add || step > 0);
  }
  ptx::wgmma_commit();
}

/* The same with `a` in registers. */
template <typename Element, int kCount, int kDepth, Major kB, int kBytesB>
IG_DEVICE void start_product(float (&accumulator)[kCount], Packed<kDepth> &a,
                             Operand<kB, kBytesB> b, bool add) {
  ptx::pin(accumulator);
  IG_UNROLL for (auto &words : a.words) ptx::pin(words);
  ptx::wgmma_fence();
  IG_UNROLL for (int step = 0; step < kDepth / 16; step++) {
    ptx::wgmma<Element, kB>(accumulator, a.words[step], b.at(step), add || step > 0);
  }
  ptx::wgmma_commit();
}

/* Starts accumulator = a b over kDepth terms, where a's first terms are `held` in registers and
 * the others are in `rest`, which lacks the slabs that are held whole. */
template <typename Element, int kDepth, int kCount, int kHeld, int kBytesA, int kBytesB>
IG_DEVICE void start_product(float (&accumulator)[kCount], Packed<kHeld> &held,
                             Operand<Major::k, kBytesA> rest, Operand<Major::k, kBytesB> b) {
  IG_UNROLL for (auto &words : held.words) ptx::pin(words);
  ptx::wgmma_fence();
  IG_UNROLL for (int step = 0; step < kHeld / 16; step++) {
    ptx::wgmma<Element, Major::k>(accumulator, held.words[step], b.at(step), step > 0);
  }
  IG_UNROLL for (int step = kHeld / 16; step < kDepth / 16; step++) {
    ptx::wgmma<Element, Major::k, Major::k>(
        accumulator, rest.at(step - kHeld / IG_SLAB * (IG_SLAB / 16)), b.at(step), true);
  }
  ptx::wgmma_commit();
}

/* Adds the terms 16 * step and on of a b^T, for one warp's 16 rows. */
template <typename Element, int kRowsB, int kDepth>
IG_DEVICE void add_in_warp(float (&accumulator)[kRowsB / 2], const uint32_t (&a)[4],
                           const Tile<kRowsB, kDepth> &b, int step) {
  IG_UNROLL for (int row = 0; row < kRowsB; row += 16) {
    uint32_t right[4];
    b.read(row, step, right);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      ptx::mma<Element>(reinterpret_cast<float(&)[4]>(accumulator[row / 2 + 4 * half]), a,
                        right[half], right[half + 2]);
    }
  }
}

/* One warp's 16 rows of a b^T, without the rest of its warpgroup. Slower than wgmma. */
template <typename Element, int kRowsA, int kRowsB, int kDepth>
IG_DEVICE void multiply_in_warp(float (&accumulator)[kRowsB / 2], const Tile<kRowsA, kDepth> &a,
                                int first_row, const Tile<kRowsB, kDepth> &b) {
  fill(accumulator, 0);
  IG_NO_UNROLL for (int step = 0; step < kDepth / 16; step++) {
    uint32_t left[4];
    a.read(first_row, step, left);
    add_in_warp<Element>(accumulator, left, b, step);
  }
}

/* The same with `a` in registers. */
template <typename Element, int kRowsB, int kDepth>
IG_DEVICE void multiply_in_warp(float (&accumulator)[kRowsB / 2], const Packed<kDepth> &a,
                                const Tile<kRowsB, kInSlabs<kDepth>> &b) {
  fill(accumulator, 0);
  IG_UNROLL for (int step = 0; step < kDepth / 16; step++) {
    add_in_warp<Element>(accumulator, a.words[step], b, step);
    ptx::sync_warp(); /* or it would load far ahead, and spill */
  }
}

/* Waits for the product into `accumulator`, after which kLater others were started. */
template <int kLater, int kCount>
IG_DEVICE void finish_product(float (&accumulator)[kCount]) {
  ptx::wgmma_wait<kLater>();
  ptx::pin(accumulator);
}

}  // namespace ig
#endif
