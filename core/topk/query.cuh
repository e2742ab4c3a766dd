/* A query of top-k attention with one KV head, and the keys that its slots name. */
#ifndef IG_CORE_TOPK_QUERY_CUH
#define IG_CORE_TOPK_QUERY_CUH

#include "core/attention/pages.cuh"
#include "core/topk/params.h"

namespace ig::topk {

constexpr int kNoKey = -1;

/* Along the first two axes of K and V. */
struct KeyPlace {
  int batch, row;
};

struct Query {
  Sequence sequence;
  int row; /* within the sequence */
  int key_head;

  /* By its index among a wave's planes and rows. False if the wave has none there. */
  IG_DEVICE bool find(const ig_topk_inputs &inputs, uint32_t index) {
    const ig_wave &wave = inputs.wave;
    const uint32_t plane = wave.first_plane + index / wave.rows;
    const auto batch = static_cast<int>(plane / inputs.geometry.heads_k);
    key_head = static_cast<int>(plane % inputs.geometry.heads_k);
    const auto place = static_cast<int>(index % wave.rows);
    /* Indices order a key's sum, so they must ascend with a block's queries. The block that
     * overhangs has the row after the wave's, and counts from its own first query. */
    const uint32_t at =
        static_cast<uint32_t>(wave.first_row) + (wave.overhangs != 0 ? wave.block_rows : place);
    if (!find_row(inputs.geometry, batch, at) || !is_in(wave)) return false;
    if (wave.overhangs != 0) row += place - row % wave.block_rows;
    return row < sequence.q.count;
  }

  /* Where the group's head `member` starts in a tensor like Q, and in one like LSE. */
  IG_DEVICE int64_t offset_in(const ig_tensor &tensor, int group, int member) const {
    return row_offset(tensor, sequence.q, key_head * group + member, row);
  }

  IG_DEVICE float &statistic(const ig_tensor &tensor, int group, int member) const {
    return static_cast<float *>(
        tensor.data)[statistic_offset(tensor, sequence.q, key_head * group + member, row)];
  }

  /* In a tensor like key_ids. */
  IG_DEVICE int64_t slot_offset(const ig_tensor &tensor, int slot) const {
    return row_offset(tensor, sequence.q, key_head, row) + slot * tensor.strides[3];
  }

  /* Of a key that it sees. */
  IG_DEVICE KeyPlace place_of(const ig_pages &pages, int key) const {
    const Rows &keys = sequence.k;
    if (pages.rows == 0) return {keys.batch, keys.start + key};
    const int slot = slot_of(pages, keys, key);
    return {static_cast<int>(page_at(pages, sequence.index, slot)),
            keys.start + key - slot * pages.rows};
  }

  IG_DEVICE int64_t key_offset(const ig_tensor &tensor, KeyPlace place) const {
    return row_offset(tensor, {place.batch, 0, 0}, key_head, place.row);
  }

 private:
  IG_DEVICE bool find_row(const ig_geometry &geometry, int batch, uint32_t at) {
    if (at >= static_cast<uint32_t>(geometry.rows[IG_QUERIES]) || geometry.sequences == 0) {
      return false;
    }
    const auto tensor_row = static_cast<int>(at);
    const auto has_begun = [&](int index) {
      return geometry.table[index].start[IG_QUERIES] <= tensor_row;
    };
    sequence =
        Sequence::find(geometry, geometry.packed != 0 ? last_sequence(geometry, has_begun) : batch);
    row = tensor_row - sequence.q.start;
    return Span{0, sequence.q.count}.holds(row);
  }

  IG_DEVICE bool is_in(const ig_wave &wave) const {
    if (wave.block_rows == 0) return true;
    const int first = row - row % wave.block_rows;
    const int begin = sequence.q.start + first - wave.first_row;
    const int end = begin + lesser(sequence.q.count - first, wave.block_rows);
    return Span{0, wave.block_rows}.holds(begin) &&
           (end > wave.block_rows) == (wave.overhangs != 0);
  }
};

/* A query's slots. It keeps all that it needs in registers. */
class Slots {
 public:
  IG_DEVICE Slots(const ig_topk_inputs &inputs, const Query &query)
      : inputs_(inputs), first_(query.slot_offset(inputs.ids, 0)), keys_(query.sequence.k.count) {
    const Mask mask = Mask::of(inputs.geometry, query.sequence);
    band_ = mask.band_keys(query.row);
    sink_end_ = mask.sink_end(query.row);
  }

  /* Any negative id, and any slot past the last, gives a negative one. */
  IG_DEVICE int id_in(int slot) const {
    if (slot >= inputs_.slots) return kNoKey;
    const ig_tensor &ids = inputs_.ids;
    const int64_t offset = first_ + slot * ids.strides[3];
    if (ids.dtype == IG_I32) return static_cast<const int32_t *>(ids.data)[offset];
    const int64_t id = static_cast<const int64_t *>(ids.data)[offset];
    return id < 0 ? kNoKey : static_cast<int>(lesser<int64_t>(id, INT32_MAX));
  }

  IG_DEVICE bool is_bad(int id) const { return id >= keys_; }
  IG_DEVICE bool sees(int id) const { return band_.holds(id) || Span{0, sink_end_}.holds(id); }

  /* By a warp: the tiles up to the last in which it sees a key. A short sequence leaves most slots
   * empty. `saw_bad_id` learns of the tiles after those. */
  IG_DEVICE int count_tiles(bool &saw_bad_id) const {
    constexpr int kInFlight = 4;
    IG_NO_UNROLL for (int end = tiles_for(inputs_.slots, kWarpSize); end > 0; end -= kInFlight) {
      int ids[kInFlight];
      IG_UNROLL for (int i = 0; i < kInFlight; i++) {
        ids[i] = id_in(greater(end - 1 - i, 0) * kWarpSize + lane_index());
      }
      IG_UNROLL for (int i = 0; i < kInFlight; i++) {
        saw_bad_id |= is_bad(ids[i]);
        if (ptx::any(sees(ids[i]))) return tiles_for((end - i) * kWarpSize, IG_SLOT_TILE);
      }
    }
    return 0;
  }

 private:
  const ig_topk_inputs &inputs_;
  const int64_t first_;
  const int keys_;
  Span band_;
  int sink_end_;
};

/* By a warp. */
IG_DEVICE void report_bad_ids(const ig_topk_inputs &inputs, bool saw_bad_id) {
  if (ptx::any(saw_bad_id) && inputs.faults != nullptr && lane_index() == 0) {
    ptx::atomic_or(inputs.faults, IG_FAULT_BAD_ID);
  }
  ptx::sync_warp();
}

/* What an item takes: a query, and some heads of its GQA group. */
struct Item {
  Query query;
  uint32_t index;
  int first_member;
  int tiles;

  /* By a warp, for items of so many heads. False if the wave has none at that index. */
  IG_DEVICE bool find(const ig_topk_inputs &inputs, int heads, uint32_t at, bool &saw_bad_id) {
    const uint32_t each = items_of_query(inputs, heads);
    index = at;
    first_member = static_cast<int>(at % each) * heads;
    if (!query.find(inputs, at / each)) return false;
    tiles = Slots(inputs, query).count_tiles(saw_bad_id);
    return true;
  }

  static IG_DEVICE uint32_t items_of_query(const ig_topk_inputs &inputs, int heads) {
    return static_cast<uint32_t>(inputs.group + int64_t{heads - 1}) / heads;
  }

  static IG_DEVICE uint32_t count(const ig_topk_inputs &inputs, int heads) {
    return inputs.wave.planes * inputs.wave.rows * items_of_query(inputs, heads);
  }
};

}  // namespace ig::topk
#endif
