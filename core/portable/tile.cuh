/* Rows of an operand in shared memory, and the copies that bring them there. */
#ifndef IG_CORE_PORTABLE_TILE_CUH
#define IG_CORE_PORTABLE_TILE_CUH

#include "core/attention/fragment.cuh"
#include "core/attention/pages.cuh"
#include "core/device/element.cuh"
#include "core/portable/params.h"

namespace ig::portable {

constexpr int kWarps = IG_PORTABLE_THREADS / kWarpSize;
constexpr int kVectorBytes = 16;

/* Where a tile starts in one head of one sequence. */
struct TileOrigin {
  Rows rows;
  int head, first_row;
};

/* Rows that are eight apart lie together, and each such group is padded by 16 bytes. So eight
 * neighbouring rows fall in different banks, and all of a lane's reads are constant offsets from
 * one address. */
template <typename Element, int kRows, int kWidth>
class Tile {
 public:
  IG_DEVICE const Element *at(uint32_t row, uint32_t column) const {
    return elements_ + index(row, column);
  }

  IG_DEVICE Element *at(uint32_t row, uint32_t column) { return elements_ + index(row, column); }

  /* From any element to the one that many rows, a multiple of 8, and columns further. */
  static constexpr IG_DEVICE int further(int rows, int columns) {
    return rows / 8 * kWidth + columns;
  }

  /* By the whole block. What lies past the sequence or the head becomes 0, and is not read. */
  IG_DEVICE void load(const ig_tensor &tensor, const TileOrigin &place, int first_column) {
    share(tensor, place, first_column).load();
  }

  /* One thread's part of a load, in which the threads take kAtOnce rows at once, of kCount. */
  template <int kCount, int kAtOnce>
  struct Share {
    Element *target;
    int64_t source, pass_bytes;
    int rows, columns; /* that exist, from this thread's first on */
    bool is_whole;     /* the whole load has all its rows and columns */

    IG_DEVICE void load() {
      if (is_whole) {
        IG_UNROLL for (int down = 0; down < kCount; down += kAtOnce, source += pass_bytes) {
          IG_UNROLL for (int across = 0; across < kWidth; across += kPassColumns) {
            ptx::copy_async(target_at(down, across), source_at(across), kVectorBytes);
          }
        }
        return;
      }
      IG_NO_UNROLL for (int down = 0; down < kCount; down += kAtOnce, source += pass_bytes) {
        const int left = down < rows ? columns : 0;
        IG_UNROLL for (int across = 0; across < kWidth; across += kPassColumns) {
          ptx::copy_async(target_at(down, across), source_at(across),
                          clamp(left - across, 0, kVector) * kBytes);
        }
      }
    }

    /* For a dim of whole vectors. With no branch, its arithmetic can go among that of a product. */
    IG_DEVICE void load_vectors_if(bool wanted) {
      IG_UNROLL for (int down = 0; down < kCount; down += kAtOnce, source += pass_bytes) {
        IG_UNROLL for (int across = 0; across < kWidth; across += kPassColumns) {
          ptx::copy_async_if(wanted, target_at(down, across), source_at(across),
                             down < rows && across < columns);
        }
      }
    }

   private:
    IG_DEVICE Element *target_at(int down, int across) const {
      return target + (kAtOnce % 8 == 0 ? 0 : down % 8 * kGroup) + further(down, across);
    }

    IG_DEVICE const void *source_at(int across) const {
      return reinterpret_cast<const void *>(source + int64_t{across} * kBytes);
    }
  };

  /* In a load by the whole block. */
  IG_DEVICE auto share(const ig_tensor &tensor, const TileOrigin &place, int first_column) {
    /* With a fresh index, no address stays in registers while the products run. */
    return share_of<kRows, kPassRows>(tensor, place, first_column, 0, ptx::fresh_thread_index());
  }

  /* In one by a warp, of kCount of the tile's rows from `first` on. */
  template <int kCount>
  IG_DEVICE auto share_in_warp(const ig_tensor &tensor, const TileOrigin &place, int first) {
    return share_of<kCount, kWarpSize / kRowThreads>(tensor, place, 0, first, lane_index());
  }

  static IG_DEVICE bool has_whole_vectors(const ig_tensor &tensor) {
    return (tensor.shape[IG_AXIS_DIM] & (kVector - 1)) == 0;
  }

  /* As `load`, from a paged cache. The keys that the band shows to no query become 0 too. */
  IG_DEVICE void load_pages(const ig_tensor &tensor, const ig_pages &pages,
                            const ig_geometry &geometry, const Sequence &sequence,
                            const TileOrigin &place, int first_column) {
    const int thread = (ptx::thread_index() & -kWarpSize) + lane_index();
    const auto row = static_cast<int>(thread / kRowThreads);
    const int column = static_cast<int>(thread % kRowThreads) * kVector;
    const int columns = static_cast<int>(tensor.shape[IG_AXIS_DIM]) - first_column - column;
    const ShownKeys shown = ShownKeys::of(Mask::of(geometry, sequence));
    IG_NO_UNROLL for (int down = 0; down < kRows; down += kPassRows) {
      const int key = place.first_row + row + down;
      const Element *source = static_cast<const Element *>(tensor.data) + first_column + column;
      if (shown.holds(key)) {
        const int slot = slot_of(pages, sequence.k, key);
        const Rows page = {static_cast<int>(page_at(pages, sequence.index, slot)),
                           sequence.k.start - slot * pages.rows, 0};
        source += row_offset(tensor, page, place.head, key);
      }
      const int left = shown.holds(key) ? columns : 0;
      IG_UNROLL for (int across = 0; across < kWidth; across += kPassColumns) {
        ptx::copy_async(elements_ + index(row, column) + further(down, across), source + across,
                        clamp(left - across, 0, kVector) * kBytes);
      }
    }
  }

 private:
  static constexpr int kBytes = sizeof(Element);
  static constexpr int kVector = kVectorBytes / kBytes;
  static constexpr int kGroup = kRows / 8 * kWidth + kVector;
  static constexpr uint32_t kRowThreads = 128 / kVectorBytes;
  static constexpr int kPassRows = IG_PORTABLE_THREADS / kRowThreads;
  static constexpr int kPassColumns = kRowThreads * kVector;

  static IG_DEVICE uint32_t index(uint32_t row, uint32_t column) {
    return row % 8 * kGroup + row / 8 * kWidth + column;
  }

  template <int kCount, int kAtOnce>
  IG_DEVICE Share<kCount, kAtOnce> share_of(const ig_tensor &tensor, const TileOrigin &place,
                                            int first_column, int first, int thread) {
    const int row = first + static_cast<int>(thread / kRowThreads);
    const int column = static_cast<int>(thread % kRowThreads) * kVector;
    const int rows = place.rows.count - place.first_row;
    const int columns = static_cast<int>(tensor.shape[IG_AXIS_DIM]) - first_column;
    const int64_t row_bytes = tensor.strides[IG_AXIS_ROW] * kBytes;
    const uint32_t tensor_row = place.rows.start + place.first_row + row;
    const int64_t source =
        reinterpret_cast<int64_t>(tensor.data) + tensor_row * row_bytes +
        int64_t{first_column + column} * kBytes +
        static_cast<uint32_t>(place.rows.batch) * (tensor.strides[IG_AXIS_BATCH] * kBytes) +
        static_cast<uint32_t>(place.head) * (tensor.strides[IG_AXIS_HEAD] * kBytes);
    return {at(row, column), source,           row_bytes * kAtOnce,
            rows - row,      columns - column, rows >= first + kCount && columns >= kWidth};
  }

  alignas(kVectorBytes) Element elements_[8 * kGroup];
};

/* By the whole block: every copy has arrived, and every warp has done with what it read before. */
IG_DEVICE void finish_loads() {
  ptx::copy_commit();
  ptx::copy_wait<0>();
  ptx::sync_block();
}

}  // namespace ig::portable
#endif
