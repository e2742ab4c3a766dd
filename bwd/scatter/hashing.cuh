/* Brings together the entries of each row, for a few thousand ids and within one block.
 * Blocks: each reads all the ids, and keeps the members of one class, by a hash of the id.
 * Order:  a row's members are ranked by their place in the ids. Timing decides only where rows lie
 *         in the hash table and in the list, which no result depends on. */
#ifndef IG_BWD_SCATTER_HASHING_CUH
#define IG_BWD_SCATTER_HASHING_CUH

#include "core/rows/tree.cuh"

namespace ig::rows {

/* Two numbers up to IG_ONE_LAUNCH_IDS and its double, in a word. */
struct TwoNumbers {
  static constexpr int kLowBits = 14;
  static_assert(IG_ONE_LAUNCH_IDS * 5 / 4 < 1 << kLowBits);
  uint32_t word;

  static IG_DEVICE TwoNumbers of(uint32_t low, uint32_t high) { return {low | high << kLowBits}; }
  IG_DEVICE uint32_t low() const { return word % (1U << kLowBits); }
  IG_DEVICE uint32_t high() const { return word >> kLowBits; }
};

template <int kThreads>
struct HashShared {
  uint16_t positions[IG_ONE_LAUNCH_IDS]; /* of the members, in the ids */
  /* A row's slot has its number of members, and beside that first the position of one of them,
   * plus 1, and later where they start in the list. */
  TwoNumbers slots[IG_ONE_LAUNCH_IDS * 5 / 4];
  BlockScan<kThreads> scan;
  uint32_t listed;
};

template <int kThreads>
class ClassHasher {
 public:
  IG_DEVICE ClassHasher(const ig_rows_problem &problem, uint32_t classes, HashShared<kThreads> &shared,
                        TwoNumbers *list)
      : problem_(problem), classes_(classes), shared_(shared), list_(list) {}

  /* By the whole block. It lists each member's position and Mark, row by row, and returns where the
   * class would lie if all classes were listed in order. It calls met(position, id) early on. */
  template <typename Met>
  IG_DEVICE Run list_class(uint32_t own_class, uint32_t *faults, const Met &met) const {
    for (uint32_t slot = ptx::thread_index(); slot < slot_count(); slot += kThreads) {
      shared_.slots[slot] = {};
    }
    if (ptx::thread_index() == 0) shared_.listed = 0;
    const Run run = find_members(own_class, faults);
    ptx::sync_block();
    find_slots(run.length(), met);
    ptx::sync_block();
    if (warp_index() == 0) rank_members(run.length());
    ptx::sync_block();
    allot_rows(run.length());
    ptx::sync_block();
    move_members(run.length());
    ptx::sync_block();
    return run;
  }

  /* Of a member, whose id fits its low word. */
  IG_DEVICE uint32_t id_at(uint32_t position) const {
    const ig_tensor &ids = problem_.args.ids;
    const int64_t stride = ids.strides[0] * (ids.dtype == IG_I64 ? 2 : 1);
    return static_cast<const uint32_t *>(ids.data)[position * stride];
  }

 private:
  static constexpr int kRounds = IG_ONE_LAUNCH_IDS / kThreads;

  /* Among the lanes of a warp that have one id. */
  struct Peers {
    uint32_t word;

    static IG_DEVICE Peers of(uint32_t lanes) {
      const uint32_t first = ptx::count_ones(~lanes & (lanes - 1));
      const uint32_t ahead = ptx::count_ones(lanes & earlier_lanes());
      return {first | ahead << 5 | static_cast<uint32_t>(ptx::count_ones(lanes)) << 10};
    }
    IG_DEVICE int first_lane() const { return static_cast<int>(word % kWarpSize); }
    IG_DEVICE uint32_t ahead() const { return (word >> 5) % kWarpSize; }
    IG_DEVICE uint32_t count() const { return word >> 10; }
  };

  IG_DEVICE uint32_t id_count() const { return static_cast<uint32_t>(problem_.count); }
  IG_DEVICE uint32_t slot_count() const { return id_count() + id_count() / 4; }

  /* The high word is the class, and the low word spreads a class over the slots. Multiples of the
   * golden ratio spread runs of ids evenly. */
  IG_DEVICE uint64_t hash(uint32_t id) const { return uint64_t{id * 0x9e3779b1U} * classes_; }

  IG_DEVICE Run find_members(uint32_t own_class, uint32_t *faults) const {
    const Deal deal = Deal::of<kThreads>(0, id_count());
    const uint32_t end = lesser(deal.warp_end(), id_count());
    int64_t places[kRounds];
    int64_t ids[kRounds];
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      places[k] = lesser(deal.index(k), id_count() - 1) * problem_.args.ids.strides[0];
    }
    load_ids(problem_.args.ids, places, ids);
    uint32_t members[kRounds] = {};
    uint32_t tallies = 0;
    bool saw_bad_id = false;
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      if (deal.index(k) - thread_lane() >= end) break;
      saw_bad_id |= is_bad(problem_, ids[k]);
      const bool kept = deal.index(k) < end && is_summed(problem_, ids[k]);
      const uint32_t its_class = kept ? hash(static_cast<uint32_t>(ids[k])) >> 32 : UINT32_MAX;
      members[k] = ptx::ballot(its_class == own_class);
      const uint32_t lower = ptx::count_ones(ptx::ballot(its_class < own_class));
      tallies += TwoNumbers::of(ptx::count_ones(members[k]), lower).word;
    }
    if (ptx::block_index() == 0) report_bad_ids(faults, saw_bad_id);
    const auto sums = shared_.scan.over_warps(tallies);
    uint32_t member = TwoNumbers{sums.before}.low();
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      if ((members[k] >> thread_lane() & 1) != 0) {
        shared_.positions[member + ptx::count_ones(members[k] & earlier_lanes())] =
            static_cast<uint16_t>(deal.index(k));
      }
      member += ptx::count_ones(members[k]);
    }
    const TwoNumbers totals{sums.total};
    return {totals.high(), totals.high() + totals.low()};
  }

  IG_DEVICE uint32_t claim_slot(uint32_t position, uint32_t id) const {
    auto slot = static_cast<uint32_t>((hash(id) & UINT32_MAX) * slot_count() >> 32);
    for (;; slot = slot + 1 < slot_count() ? slot + 1 : 0) {
      const uint32_t holder = ptx::atomic_claim(&shared_.slots[slot].word, position + 1);
      if (holder == 0 || id_at(holder - 1) == id) return slot;
    }
  }

  /* The list gets each member's slot and Peers. */
  template <typename Met>
  IG_DEVICE void find_slots(uint32_t count, const Met &met) const {
    IG_NO_UNROLL
    for (uint32_t member = ptx::thread_index(); member - thread_lane() < count; member += kThreads) {
      const bool present = member < count;
      const uint32_t position = present ? shared_.positions[member] : 0;
      const uint32_t id = present ? id_at(position) : UINT32_MAX;
      if (present) met(position, id);
      const Peers peers = Peers::of(ptx::match(id));
      const uint32_t slot = present && peers.ahead() == 0 ? claim_slot(position, id) : 0;
      const TwoNumbers found = TwoNumbers::of(ptx::shuffle(slot, peers.first_lane()), peers.word);
      if (present) list_[member] = found;
    }
  }

  /* By one warp, so that it counts the members in order. The list gets their slots and ranks. */
  IG_DEVICE void rank_members(uint32_t count) const {
    constexpr int kBatch = 4;
    IG_NO_UNROLL for (uint32_t first = 0; first < count; first += kBatch * kWarpSize) {
      const auto member = [&](int k) { return first + k * kWarpSize + thread_lane(); };
      TwoNumbers found[kBatch] = {};
      TwoNumbers before[kBatch] = {};
      IG_UNROLL for (int k = 0; k < kBatch; k++) {
        if (member(k) < count) found[k] = list_[member(k)];
      }
      IG_UNROLL for (int k = 0; k < kBatch; k++) {
        const Peers peers{found[k].high()};
        if (member(k) < count && peers.ahead() == 0) {
          before[k].word = ptx::atomic_add(&shared_.slots[found[k].low()].word,
                                           TwoNumbers::of(0, peers.count()).word);
        }
        ptx::sync_warp();
      }
      IG_UNROLL for (int k = 0; k < kBatch; k++) {
        const Peers peers{found[k].high()};
        const uint32_t rank = ptx::shuffle(before[k].high(), peers.first_lane()) + peers.ahead();
        if (member(k) < count) list_[member(k)] = TwoNumbers::of(found[k].low(), rank);
      }
    }
  }

  /* A row's first member finds room in the list for them all. */
  IG_DEVICE void allot_rows(uint32_t count) const {
    IG_NO_UNROLL
    for (uint32_t member = ptx::thread_index(); member - thread_lane() < count; member += kThreads) {
      const bool leads = member < count && list_[member].high() == 0;
      TwoNumbers &slot = shared_.slots[leads ? list_[member].low() : 0];
      const uint32_t total = leads ? slot.high() : 0;
      const uint32_t through = sum_through_lane(total);
      const bool asks = thread_lane() == kWarpSize - 1;
      const uint32_t room =
          ptx::shuffle(asks ? ptx::atomic_add(&shared_.listed, through) : 0, kWarpSize - 1);
      if (leads) slot = TwoNumbers::of(room + through - total, total);
    }
  }

  IG_DEVICE void move_members(uint32_t count) const {
    uint32_t places[kRounds];
    TwoNumbers listed[kRounds];
    IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
      const uint32_t member = ptx::thread_index() + k * kThreads;
      if (member >= count) break;
      const uint32_t rank = list_[member].high();
      const TwoNumbers row = shared_.slots[list_[member].low()];
      places[k] = row.low() + rank;
      listed[k] = TwoNumbers::of(shared_.positions[member], Mark::of(rank, rank + 1 == row.high()).word);
    }
    ptx::sync_block();
    IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
      if (ptx::thread_index() + k * kThreads >= count) break;
      list_[places[k]] = listed[k];
    }
  }

  const ig_rows_problem &problem_;
  const uint32_t classes_;
  HashShared<kThreads> &shared_;
  TwoNumbers *const list_;
};

}  // namespace ig::rows
#endif
