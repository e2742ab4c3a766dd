/* How a consumer of the sm90 forward by cells finds its cells, and their places in the pipeline. */
#ifndef IG_FWD_SM90_CELL_WALK_CUH
#define IG_FWD_SM90_CELL_WALK_CUH

#include "fwd/sm90/shared.cuh"

namespace ig::forward {

/* By a whole warp. Cells are bits of their segment's word of the table. */
template <int kStages>
class CellWalk {
 public:
  IG_DEVICE explicit CellWalk(int consumer) : consumer_(consumer) {}

  IG_DEVICE void start(const CellItem &item, int segment_cells) {
    size_ = segment_cells;
    first_ = ptx::uniform(item.cells.begin) - size_;
    segments_ = 0;
  }

  /* Goes to the first cell of the next segment that has one. False once the item has no more. */
  IG_DEVICE bool next_segment(const CellItem &item, bool masks_all) {
    const int end = ptx::uniform(item.cells.end);
    IG_NO_UNROLL do {
      stage_ = (stage_ + ptx::count_ones(ahead_)) % uint32_t{kStages};
      ahead_ = 0;
      first_ += size_;
      if (first_ >= end) return false;
      const int lane = static_cast<int>(segments_++ % kWarpSize);
      if (lane == 0) read_segments(item);
      own_ = uniform_bits(ptx::shuffle(read_.own, lane));
      others_ = uniform_bits(ptx::shuffle(read_.others, lane));
      masked_ = uniform_bits(ptx::shuffle(masks_all ? UINT32_MAX : read_.masked, lane));
      ahead_ = own_ | others_;
    }
    while (own_ == 0)
      ;
    pairs_ = own_ & own_ >> 1 & kFirstOfTile;
    advance();
    return true;
  }

  /* After the segment's last cell, it has none. */
  IG_DEVICE void advance() {
    const uint32_t own = own_ & ahead_;
    cell_ = own & (0 - own);
    const uint32_t passed = cell_ != 0 ? ahead_ & (cell_ ^ (cell_ - 1)) : 0;
    ahead_ ^= passed;
    passed_ = ptx::count_ones(passed);
    stage_ = (stage_ + passed_) % uint32_t{kStages};
    const int consumers = (others_ & cell_) != 0 ? 3 : (cell_ != 0 ? 1 + consumer_ : 0);
    place_ = counts_.take(static_cast<int>(stage_), consumers);
  }

  IG_DEVICE bool has_cell() const { return cell_ != 0; }
  IG_DEVICE int cell() const { return (first_ & -IG_WORD_TILES) + count_trailing_zeros(cell_); }
  IG_DEVICE CellPlace place() const { return place_; }

  /* The other consumer's cells since this one's last, within a segment. */
  IG_DEVICE int between() const { return passed_ - 1; }

  /* A step takes the cell, and the next if that is of the same tile. */
  IG_DEVICE uint32_t step() const { return cell_ | (cell_ & pairs_) << 1; }
  IG_DEVICE bool is_pair() const { return (cell_ & pairs_) != 0; }
  IG_DEVICE bool is_masked() const { return (step() & masked_) != 0; }
  IG_DEVICE bool is_plain() const { return (cell_ & ~(pairs_ | masked_)) != 0; }

 private:
  static constexpr uint32_t kFirstOfTile = 0x55555555U;

  /* Each lane reads one of the next 32. */
  IG_DEVICE void read_segments(const CellItem &item) {
    const int first = first_ + lane_index() * size_;
    const Span segment = {first, first + size_};
    const TileBits own = item.seen(consumer_, segment);
    read_ = {own.visible, item.seen(1 - consumer_, segment).visible,
             own.partial | ~tile_bits(first / IG_WORD_TILES, item.unmasked[consumer_])};
    ptx::sync_warp();
  }

  const int consumer_;
  int first_, size_; /* of the segment, in cells */
  uint32_t segments_;
  struct {
    uint32_t own, others, masked;
  } read_;
  uint32_t own_, others_, masked_;
  uint32_t pairs_;     /* the first cells of the tiles that it sees whole */
  uint32_t ahead_ = 0; /* the cells of either consumer that come after this one */
  uint32_t cell_;
  int passed_;                   /* by the latest advance */
  uint32_t stage_ = kStages - 1; /* of the last cell that is not ahead */
  CellCounts counts_;
  CellPlace place_;
};

}  // namespace ig::forward
#endif
