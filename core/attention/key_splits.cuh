/* Which keys an item of the forward takes: all that its queries see, or one segment of them. */
#ifndef IG_CORE_ATTENTION_KEY_SPLITS_CUH
#define IG_CORE_ATTENTION_KEY_SPLITS_CUH

#include "core/attention/band.cuh"
#include "core/attention/key_splits.h"

namespace ig {

/* Where an item's results go. */
struct Parts {
  int first; /* of the sequence's first query */
  int count; /* for each query; 1: the item writes the outputs themselves */

  IG_DEVICE bool is_split() const { return count > 1; }

  /* The index of a row of the splits' `values` and `sums`. */
  IG_DEVICE int64_t index(const ig_geometry &geometry, int head, int row) const {
    return int64_t{first + row * count} * geometry.heads_q + head;
  }
};

IG_DEVICE BandTiles segments_seen(const ig_key_splits &splits, const Mask &mask) {
  return mask.key_tiles(0, mask.queries, 1 << splits.segment_bits);
}

/* How many splits a sequence would get, if there were room. */
IG_DEVICE int splits_wanted(const ig_key_splits &splits, const ig_geometry &geometry,
                            const Sequence &sequence) {
  if (splits.most == 1 || sequence.q.count > splits.most_queries) return 1;
  return greater(segments_seen(splits, Mask::of(geometry, sequence)).count(), 1);
}

/* The parts of a sequence's first split. */
IG_DEVICE Parts parts_of(const ig_key_splits &splits, const ig_geometry &geometry,
                         const Sequence &sequence) {
  const int count = splits_wanted(splits, geometry, sequence);
  if (count == 1) return {0, 1};
  if (splits.first_parts == nullptr) return {sequence.index * geometry.max_q * splits.most, count};
  const int first = splits.first_parts[sequence.index];
  return {first, first < 0 ? 1 : count};
}

/* One of a head set's items: each tile of queries for the first split, then for the next. */
struct SplitTile {
  int tile;
  Parts parts;
  Span keys;

  /* False if the sequence, whose queries fill `tiles`, has no such item. */
  IG_DEVICE bool find(const ig_key_splits &splits, const ig_geometry &geometry,
                      const Sequence &sequence, int tiles, int index) {
    parts = parts_of(splits, geometry, sequence);
    if (index >= tiles * parts.count) return false;
    tile = index;
    keys = {0, IG_MAX_SEQLEN};
    if (!parts.is_split()) return true;
    const auto split = static_cast<int>(static_cast<uint32_t>(index) / tiles);
    const int segment = segments_seen(splits, Mask::of(geometry, sequence)).at(split);
    tile -= split * tiles;
    parts.first += split;
    keys = {segment << splits.segment_bits, (segment + 1) << splits.segment_bits};
    return true;
  }
};

}  // namespace ig
#endif
