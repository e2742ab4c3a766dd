/* Which tiles pass a wide kernel's item, and what each consumer does with them. */
#ifndef IG_CORE_SM90_WIDE_STEPS_CUH
#define IG_CORE_SM90_WIDE_STEPS_CUH

#include "core/attention/visible_tiles.cuh"
#include "core/sm90_wide/items.cuh"

namespace ig::wide {

struct FoundStep {
  int head, tile; /* the head is a query head */
  int flags;      /* of a Step; 0: there are no more */
};

/* Heads ascend, and within each the tiles. It looks at 32 tiles at a time. */
class StepFinder {
 public:
  template <typename Job>
  IG_DEVICE void start(const ig_wide_params &params, const Item &item) {
    const ig_geometry &geometry = params.inputs.geometry;
    const Mask mask = Mask::of(geometry, item.sequence);
    IG_NO_UNROLL for (int consumer = 0; consumer < kConsumers; consumer++) {
      tiles_[consumer] = tiles_of<Job>(params, mask, item, consumer);
    }
    find_range<Job>(params, mask, item);
    head_ = Job::kOwnsKeys ? item.group.first_head : item.head;
    last_head_ = Job::kOwnsKeys ? head_ + item.group.heads - 1 : head_;
    word_ = range_.begin / IG_WORD_TILES - 1;
    left_ = 0;
    IG_UNROLL for (int &segment : segments_) segment = IG_MAX_SEQLEN;
  }

  /* `rows` are the sequence's on the side that the item owns. */
  IG_DEVICE FoundStep next(const ig_tile_table &table, const Rows &rows, int sequence) {
    IG_NO_UNROLL while (left_ == 0) {
      if (gap_.holds(++word_ * IG_WORD_TILES)) word_ = gap_.end / IG_WORD_TILES;
      if (word_ * IG_WORD_TILES >= range_.end) {
        if (head_ >= last_head_ || range_.size() == 0) return {};
        head_++;
        word_ = range_.begin / IG_WORD_TILES;
      }
      IG_UNROLL for (int consumer = 0; consumer < kConsumers; consumer++) {
        words_[consumer] = word_of(tiles_[consumer], table, rows, sequence);
      }
      left_ = words_[0].visible | words_[1].visible;
    }
    const int bit = count_trailing_zeros(left_);
    left_ &= left_ - 1;
    return {head_, word_ * IG_WORD_TILES + bit,
            words_[0].flags(bit) | words_[1].flags(bit) << Step::kConsumerBits};
  }

  /* For the forward. Marks a step for each consumer that it takes into a later segment. */
  IG_DEVICE void mark_borders(FoundStep &step, int segment_bits) {
    const int segment = step.tile * IG_WIDE_ROWS >> segment_bits;
    IG_UNROLL for (int consumer = 0; consumer < kConsumers; consumer++) {
      const int shift = consumer * Step::kConsumerBits;
      if ((step.flags >> shift & Step::is_visible) == 0) continue;
      if (segment > segments_[consumer])
        step.flags |= (Step::begins_segment | Step::is_masked) << shift;
      segments_[consumer] = segment;
    }
  }

 private:
  /* The passing tiles that the band shows to a consumer's rows, and those that it shows whole. */
  struct ConsumerTiles {
    int own_tile;
    BandTiles in_band;
    Span unmasked;
  };

  struct Word {
    uint32_t visible, masked, partial;

    IG_DEVICE int flags(int bit) const {
      return static_cast<int>((visible >> bit & 1U) * Step::is_visible +
                              (masked >> bit & 1U) * Step::is_masked +
                              (partial >> bit & 1U) * Step::is_partial);
    }
  };

  /* The queries among `count` rows of an item that owns queries. */
  static IG_DEVICE Span queries_in(const Item &item, int first, int count, int pack) {
    const int end = item.at(first + count - 1, pack).row + 1;
    return {item.at(first, pack).row, lesser(end, item.sequence.q.count)};
  }

  template <typename Job>
  static IG_DEVICE ConsumerTiles tiles_of(const ig_wide_params &params, const Mask &mask,
                                          const Item &item, int consumer) {
    const int row = Job::of(params).tall * consumer * IG_WIDE_ROWS;
    if (Job::summed_slabs(params, Job::summed_run(params, item, consumer)) <= 0) return {};
    if constexpr (Job::kOwnsKeys) {
      const int first = item.first_row + row;
      const int tile = first / IG_WIDE_ROWS;
      if (first >= mask.keys) return {};
      return {tile,
              {0, mask.query_tiles(tile, IG_WIDE_ROWS, IG_WIDE_ROWS)},
              mask.unmasked_query_tiles(first, IG_WIDE_ROWS, IG_WIDE_ROWS)};
    } else {
      const Span queries = queries_in(item, row, IG_WIDE_ROWS, Job::pack(params));
      if (queries.size() == 0) return {};
      return {queries.begin / IG_WIDE_ROWS,
              mask.key_tiles(queries.begin, queries.size(), IG_WIDE_ROWS),
              mask.unmasked_key_tiles(queries.begin, queries.size(), IG_WIDE_ROWS)};
    }
  }

  template <typename Job>
  IG_DEVICE void find_range(const ig_wide_params &params, const Mask &mask, const Item &item) {
    if constexpr (Job::kOwnsKeys) {
      const Span first = tiles_[0].in_band.band;
      const Span second = tiles_[1].in_band.band;
      range_ = {first.size() > 0 ? first.begin : second.begin, greater(first.end, second.end)};
      gap_ = {};
    } else {
      const Span queries =
          queries_in(item, 0, IG_WIDE_ROWS << Job::of(params).tall, Job::pack(params));
      const BandTiles in_band = mask.key_tiles(queries.begin, queries.size(), IG_WIDE_ROWS);
      const Span ranks =
          Job::kIsForward ? in_band.ranks_of(item.keys, IG_WIDE_ROWS) : Span{0, in_band.count()};
      range_ = in_band.range_of(ranks);
      gap_ = in_band.gap();
    }
  }

  IG_DEVICE Word word_of(const ConsumerTiles &own, const ig_tile_table &table, const Rows &rows,
                         int sequence) const {
    /* Only the tiles of keys have sinks, so VisibleKeys serves for either side. */
    const VisibleKeys tiles = {own.in_band,
                               TileRow::of(table, sequence, rows, head_, own.own_tile)};
    const TileBits bits = tiles.word(word_, range_);
    return {bits.visible, ~tile_bits(word_, own.unmasked) | bits.partial, bits.partial};
  }

  ConsumerTiles tiles_[kConsumers];
  Word words_[kConsumers];
  Span range_, gap_; /* the tiles outside which none passes, and those after the sink tokens */
  int head_, last_head_, word_;
  int segments_[kConsumers]; /* of their latest steps */
  uint32_t left_;            /* the word's tiles that have yet to pass */
};

}  // namespace ig::wide
#endif
