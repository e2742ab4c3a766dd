/* Where a paged sequence's keys lie, and which of its pages may be followed. A sequence's rows
 * count along its row of the table, so key j is row `k.start + j` of those. */
#ifndef IG_CORE_ATTENTION_PAGES_CUH
#define IG_CORE_ATTENTION_PAGES_CUH

#include "core/attention/band.cuh"
#include "core/attention/pages.h"
#include "core/device/warp.cuh"

namespace ig {

/* The keys that the band shows to some query: the first `sinks`, and `band`. */
struct ShownKeys {
  int sinks;
  Span band;

  static IG_DEVICE ShownKeys of(const Mask &mask) {
    if (mask.queries == 0) return {};
    const BandTiles keys = mask.key_tiles(0, mask.queries, 1);
    return {keys.sinks, keys.band};
  }

  IG_DEVICE bool holds(int key) const { return key < sinks || band.holds(key); }
  IG_DEVICE int end() const { return band.size() > 0 ? band.end : sinks; }
};

/* The entry of the table, unchecked. */
IG_DEVICE int64_t page_at(const ig_pages &pages, int sequence, int slot) {
  const int64_t offset = sequence * pages.strides[0] + slot * pages.strides[1];
  if (pages.is_i64 != 0) return static_cast<const int64_t *>(pages.table)[offset];
  return static_cast<const int32_t *>(pages.table)[offset];
}

IG_DEVICE int slot_of(const ig_pages &pages, const Rows &rows, int key) {
  return static_cast<int>(static_cast<uint32_t>(rows.start + key) /
                          static_cast<uint32_t>(pages.rows));
}

/* The slots of the table that hold these keys. */
IG_DEVICE Span slots_of(const ig_pages &pages, const Rows &rows, Span keys) {
  if (keys.size() == 0) return {0, 0};
  return {slot_of(pages, rows, keys.begin), slot_of(pages, rows, keys.end - 1) + 1};
}

/* Whether one thread's share of the pages in use has a bad one. `threads` share them out. */
IG_DEVICE bool finds_bad_page(const ig_pages &pages, const ig_geometry &geometry,
                              const Sequence &sequence, int thread, int threads) {
  constexpr int kInFlight = 8;
  const ShownKeys shown = ShownKeys::of(Mask::of(geometry, sequence));
  bool bad = false;
  IG_NO_UNROLL for (int part = 0; part < 2; part++) {
    const Span slots = slots_of(pages, sequence.k, part == 0 ? Span{0, shown.sinks} : shown.band);
    /* It counts from 0, since the slots may end near the largest int. */
    IG_NO_UNROLL for (int first = thread; first < slots.size(); first += kInFlight * threads) {
      IG_UNROLL for (int i = 0; i < kInFlight; i++) {
        const int slot = slots.begin + lesser(first + i * threads, slots.size() - 1);
        bad |= static_cast<uint64_t>(page_at(pages, sequence.index, slot)) >=
               static_cast<uint64_t>(pages.count);
      }
    }
  }
  return bad;
}

/* Where a box of `box_rows` keys lies in a map of the cache from ig_map_rows. It lies in one page.
 * If the band shows none of its keys, that page may not be followed, and one that is shown stands
 * in. */
IG_DEVICE BoxCorner page_corner(const ig_pages &pages, const Sequence &sequence,
                                const ShownKeys &shown, int head, int key, int box_rows) {
  if (key >= shown.sinks && (key + box_rows <= shown.band.begin || key >= shown.band.end)) {
    key = shown.sinks > 0 ? 0 : shown.band.begin & -box_rows;
  }
  const int slot = slot_of(pages, sequence.k, key);
  const int first = sequence.k.start - slot * pages.rows; /* the row of key 0, within this page */
  const Rows page = {static_cast<int>(page_at(pages, sequence.index, slot)), 0,
                     lesser(first + sequence.k.count, pages.rows)};
  return page.corner(pages.rows, head, first + key);
}

}  // namespace ig
#endif
