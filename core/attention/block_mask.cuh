/* The scores of a warp's fragment that the block mask shows. With kTransposed its rows are keys. */
#ifndef IG_CORE_ATTENTION_BLOCK_MASK_CUH
#define IG_CORE_ATTENTION_BLOCK_MASK_CUH

#include "core/attention/fragment.cuh"
#include "core/attention/masks.h"
#include "core/attention/sequence.cuh"

namespace ig {

IG_DEVICE const uint8_t *bytes_of(const ig_blocks &blocks, SequenceHead head) {
  return static_cast<const uint8_t *>(blocks.mask.data) + head.offset_in(blocks.mask);
}

/* A row of the group of packed bits that holds a column. */
IG_DEVICE uint32_t *bits_of(const ig_blocks &blocks, int side, SequenceHead head, uint32_t block,
                            uint32_t column) {
  const ig_block_bits &bits = blocks.bits[side];
  const int64_t plane =
      int64_t{head.sequence} * blocks.sequence_planes + int64_t{head.head} * blocks.head_planes;
  return bits.words + plane * bits.plane_words +
         (int64_t{column / IG_BITS_COLUMNS} * bits.blocks + block) * IG_BITS_WORDS;
}

IG_DEVICE uint32_t block_of(const ig_blocks &blocks, int side, uint32_t row) {
  return blocks.size[side] == 1 ? row : row / blocks.size[side];
}

/* One bit for each of a lane's columns that the mask shows to `row`. The row and the columns lie
 * within a sequence, and the columns within one group of packed bits. */
template <bool kTransposed>
IG_DEVICE uint32_t columns_in_blocks(const ig_blocks &blocks, SequenceHead head, int row,
                                     Span columns) {
  constexpr int kSide = kTransposed ? IG_KEYS : IG_QUERIES;
  const uint32_t block = block_of(blocks, kSide, row);
  const int lane = lane_index();
  if (blocks.bits[kSide].words != nullptr) {
    return bits_of(blocks, kSide, head, block, columns.begin)[lane % 4] >>
           (columns.begin & (IG_BITS_COLUMNS - 1)) / IG_BITS_WORDS;
  }
  const int width = blocks.size[kTransposed ? IG_QUERIES : IG_KEYS];
  const int64_t stride = blocks.mask.strides[kTransposed ? 2 : 3];
  const auto first = static_cast<int>(static_cast<uint32_t>(columns.begin) / width);
  const uint8_t *bytes = bytes_of(blocks, head);
  int64_t offset = block * blocks.mask.strides[kTransposed ? 3 : 2] + first * stride;
  uint32_t shown = 0;
  IG_NO_UNROLL for (int at = first * width; at < columns.end; at += width, offset += stride) {
    if (bytes[offset] != 0) shown |= columns_in(lane, {at, at + width}, columns.begin);
  }
  return shown;
}

}  // namespace ig
#endif
