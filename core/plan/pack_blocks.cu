/* The first pre-pass of a mask with narrow blocks: packs it into bits, and sums it up in cells.
 * Rows are blocks of one side, and columns are single queries or keys of the other. Warps: a warp
 * takes the rows of one cell by a group of 128 columns. Its lanes lie along the axis whose bytes
 * are neighbours. */
#include "core/attention/block_mask.cuh"
#include "core/attention/planes.cuh"
#include "core/attention/row_blocks.cuh"
#include "core/plan/cells.h"

namespace ig {
namespace {

/* The column of a bit in one of a row's words. */
IG_DEVICE int column_of(int word, int bit) { return bit / 2 * 8 + 2 * word + bit % 2; }

class Unit {
 public:
  IG_DEVICE Unit(const ig_pack_blocks_params &params, int64_t unit) : params_(params) {
    const int size = params.cells.size[side()];
    const int cells = tiles_for(params.lengths[side()], size);
    const int groups = tiles_for(params.lengths[1 - side()], IG_BITS_COLUMNS);
    const int64_t plane = unit / (int64_t{cells} * groups);
    const int64_t within = unit - plane * cells * groups;
    const bool along_rows = params.along_rows != 0;
    const auto slow = static_cast<int>(within / (along_rows ? cells : groups));
    const auto fast = static_cast<int>(within - int64_t{slow} * (along_rows ? cells : groups));
    head_ = {static_cast<int>(plane / params.heads), static_cast<int>(plane % params.heads)};
    cell_ = along_rows ? fast : slow;
    first_column_ = (along_rows ? slow : fast) * IG_BITS_COLUMNS;
    columns_ = lesser<int>(params.lengths[1 - side()] - first_column_, IG_BITS_COLUMNS);
    const int height = params.blocks.size[side()];
    rows_ = {cell_ * size / height,
             tiles_for(lesser((cell_ + 1) * size, params.lengths[side()]), height)};
    first_written_ = tiles_for(cell_ * size, height);
  }

  IG_DEVICE void run() {
    if (params_.along_rows != 0) {
      pack_along_rows();
    } else {
      pack_along_columns();
    }
    if (params_.cells.bytes != nullptr) store_cells();
  }

 private:
  /* The loads of more rows would not fit in the registers. */
  static constexpr int kRowsAtOnce = 4;
  static constexpr int kWords = kRowsAtOnce * IG_BITS_WORDS;

  IG_DEVICE int side() const { return params_.cells.side; }
  IG_DEVICE int64_t row_stride() const { return params_.blocks.mask.strides[2 + side()]; }
  IG_DEVICE int64_t column_stride() const { return params_.blocks.mask.strides[3 - side()]; }

  /* A column past the last repeats that one, so that no load needs a test. */
  IG_DEVICE int64_t column_offset(int column) const {
    return block_of(params_.blocks, 1 - side(), first_column_ + lesser(column, columns_ - 1)) *
           column_stride();
  }

  /* A lane reads four columns, and a ballot is a word. */
  IG_DEVICE void pack_along_columns() {
    const int lane = lane_index();
    int64_t offsets[IG_BITS_WORDS];
    IG_UNROLL for (int word = 0; word < IG_BITS_WORDS; word++) {
      offsets[word] = column_offset(column_of(word, lane));
    }
    IG_NO_UNROLL for (int first = rows_.begin; first < rows_.end; first += kRowsAtOnce) {
      uint8_t bytes[kRowsAtOnce][IG_BITS_WORDS];
      IG_UNROLL for (int i = 0; i < kRowsAtOnce; i++) {
        const uint8_t *row =
            bytes_of(params_.blocks, head_) + lesser(first + i, rows_.end - 1) * row_stride();
        IG_UNROLL for (int word = 0; word < IG_BITS_WORDS; word++) {
          bytes[i][word] = row[offsets[word]];
        }
      }
      uint32_t own = 0;
      IG_UNROLL for (int i = 0; i < kWords; i++) {
        const uint32_t bits = ptx::ballot(bytes[i / IG_BITS_WORDS][i % IG_BITS_WORDS] != 0);
        if (i == lane) own = bits;
      }
      if (lane < kWords) take(first + lane / IG_BITS_WORDS, lane % IG_BITS_WORDS, own);
    }
  }

  /* A lane reads a row, and gathers its own words. */
  IG_DEVICE void pack_along_rows() {
    IG_NO_UNROLL for (int row = rows_.begin + lane_index(); row < rows_.end; row += kWarpSize) {
      const uint8_t *bytes = bytes_of(params_.blocks, head_) + row * row_stride();
      const bool is_plain = params_.blocks.size[1 - side()] == 1 && columns_ == IG_BITS_COLUMNS;
      IG_NO_UNROLL for (int word = 0; word < IG_BITS_WORDS; word++) {
        uint32_t bits = 0;
        if (is_plain) {
          const uint8_t *first = bytes + (first_column_ + column_of(word, 0)) * column_stride();
          IG_UNROLL for (int bit = 0; bit < kWarpSize; bit++) {
            if (first[column_of(0, bit) * column_stride()] != 0) bits |= 1U << bit;
          }
        } else {
          IG_NO_UNROLL for (int bit = 0; bit < kWarpSize; bit++) {
            if (bytes[column_offset(column_of(word, bit))] != 0) bits |= 1U << bit;
          }
        }
        take(row, word, bits);
      }
    }
  }

  /* A block that lies in two cells is written by the one in which it starts. */
  IG_DEVICE void take(int row, int word, uint32_t bits) {
    shows_ |= bits;
    hides_ |= ~bits;
    if (params_.blocks.bits[side()].words == nullptr || !Span{first_written_, rows_.end}.holds(row))
      return;
    bits_of(params_.blocks, side(), head_, row, first_column_)[word] = bits;
  }

  /* Each half of a word lies in one cell. */
  IG_DEVICE void store_cells() const {
    static_assert(IG_BITS_COLUMNS == 2 * IG_CELL);
    const uint32_t shows = warp_or(shows_);
    const uint32_t hides = warp_or(hides_);
    const int half = lane_index();
    if (half * IG_CELL >= columns_) return;
    const uint32_t own = 0xffffU << (16 * half);
    const ig_cells &cells = params_.cells;
    cells.bytes[row_offset(cells.planes, head_.sequence, head_.head, cell_) +
                first_column_ / IG_CELL + half] =
        ((shows & own) != 0 ? IG_CELL_SHOWS : 0) | ((hides & own) != 0 ? IG_CELL_HIDES : 0);
  }

  const ig_pack_blocks_params &params_;
  SequenceHead head_;
  int cell_, first_column_, columns_;
  Span rows_;
  int first_written_;
  uint32_t shows_ = 0, hides_ = 0;
};

IG_DEVICE void pack_blocks(const ig_pack_blocks_params &params) {
  follow_previous_kernel();
  for_warp_units(params.units, [&](int64_t unit) { Unit(params, unit).run(); });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_pack_blocks, ig_pack_blocks_params, IG_ROW_KERNEL_THREADS, 1, 0, ig::pack_blocks);
