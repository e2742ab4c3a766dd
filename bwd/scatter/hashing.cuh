/* Brings together the entries of each row, for a few thousand ids and within one block.
 * Blocks: each reads all the ids, and keeps the members of one class, by a hash of the id.
 * Order:  a row's members are ranked by their place in the ids. Timing decides only where rows lie
 *         in the hash table and in the list, which no result depends on. */
#ifndef IG_BWD_SCATTER_HASHING_CUH
#define IG_BWD_SCATTER_HASHING_CUH

#include "bwd/scatter/keys.cuh"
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

constexpr uint32_t kHashSlots = IG_ONE_LAUNCH_IDS * 5 / 4;

template <int kThreads>
struct HashShared {
  uint16_t positions[IG_ONE_LAUNCH_IDS]; /* of the members, in the ids */
  /* A row's slot has its number of members, and beside that first the position of one of them,
   * plus 1, and later where they start in the list. With few members, it has their ids. */
  alignas(IG_VECTOR_BYTES) TwoNumbers slots[kHashSlots];
  BlockScan<kThreads> scan;
  uint32_t listed;
};

template <int kThreads>
class ClassHasher {
 public:
  IG_DEVICE ClassHasher(const ig_rows_problem &problem, uint32_t classes,
                        HashShared<kThreads> &shared, TwoNumbers *list)
      : problem_(problem), classes_(classes), shared_(shared), list_(list) {}

  /* By the whole block. It lists each member's position and Mark, row by row, and returns where the
   * class would lie if all classes were listed in order. It calls met(position, id) early on. */
  template <typename Met>
  IG_DEVICE Run list_class(uint32_t own_class, uint32_t *faults, const Met &met) const {
    const Run run = id_count() <= kFewRounds * kThreads ? find_members<kFewRounds>(own_class)
                                                        : find_members<kRounds>(own_class);
    if (run.length() <= kFewMembers) {
      list_by_comparing(run.length(), met);
    } else {
      list_by_hashing(run.length(), met);
    }
    /* The last warps have the least to do. */
    if (ptx::thread_index() >= kThreads / 2) {
      check_ids(problem_, faults, ptx::thread_index() - kThreads / 2, kThreads / 2);
    }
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
  static constexpr int kFewRounds = kRounds / 4;
  static constexpr int kTeam = 4; /* threads that compare one member with all */
  static constexpr int kFewMembers = kThreads / kTeam;

  /* Among the lanes of a warp that have one id. */
  struct Peers {
    uint32_t word;

    static IG_DEVICE Peers of(uint32_t lanes) {
      const uint32_t ahead = ptx::count_ones(lanes & earlier_lanes());
      return {first_lane(lanes) | ahead << 5 | static_cast<uint32_t>(ptx::count_ones(lanes)) << 10};
    }
    IG_DEVICE int leader() const { return static_cast<int>(word % kWarpSize); }
    IG_DEVICE uint32_t ahead() const { return (word >> 5) % kWarpSize; }
    IG_DEVICE uint32_t count() const { return word >> 10; }
  };

  IG_DEVICE uint32_t id_count() const { return static_cast<uint32_t>(problem_.count); }
  static IG_DEVICE uint32_t slots_for(uint32_t members) { return lesser(4 * members, kHashSlots); }

  /* The high word is the class, and the low word spreads a class over the slots. Multiples of the
   * golden ratio spread runs of ids evenly. */
  IG_DEVICE uint64_t hash(uint32_t id) const {
    const uint32_t mixed = id * 0x9e3779b1U;
    return uint64_t{mixed} * classes_;
  }

  template <int kMostRounds>
  IG_DEVICE Run find_members(uint32_t own_class) const {
    const Deal deal = Deal::of<kThreads>(0, id_count());
    uint32_t keys[kMostRounds];
    load_keys(problem_, deal, keys);
    uint32_t members = 0; /* lane k has the lanes that met one in round k */
    uint32_t lower = 0;
    IG_UNROLL for (int k = 0; k < kMostRounds; k++) {
      const uint32_t its_class = keys[k] != kNoKey ? hash(keys[k]) >> 32 : UINT32_MAX;
      const uint32_t lanes = ptx::ballot(its_class == own_class);
      if (k == thread_lane()) members = lanes;
      lower += its_class < own_class ? 1 : 0;
    }
    const auto sums =
        shared_.scan.over_threads(TwoNumbers::of(ptx::count_ones(members), lower).word);
    const uint32_t round_begin = deal.warp_begin() + thread_lane() * kWarpSize;
    IG_NO_UNROLL
    for (uint32_t member = TwoNumbers{sums.before}.low(); members != 0; members &= members - 1) {
      shared_.positions[member++] = static_cast<uint16_t>(round_begin + first_lane(members));
    }
    const TwoNumbers totals{sums.total};
    return {totals.high(), totals.high() + totals.low()};
  }

  /* The rows ascend in the list, so a member's place is the number of those that come before it. */
  template <typename Met>
  IG_DEVICE void list_by_comparing(uint32_t count, const Met &met) const {
    using Ids = Vector<uint32_t, 4>;
    ptx::sync_block();
    const uint32_t member = ptx::thread_index() / kTeam;
    const uint32_t lane = ptx::thread_index() % kTeam;
    const uint32_t position = member < count ? shared_.positions[member] : 0;
    const uint32_t id = member < count ? id_at(position) : kNoKey;
    if (lane == 0) shared_.slots[member].word = id;
    if (lane == 0 && member < count) met(position, id);
    ptx::sync_block();
    if (member - thread_lane() / kTeam >= count) return;
    uint32_t tallies = 0; /* a byte each for lower ids, equal ones, and equal ones ahead */
    IG_NO_UNROLL for (uint32_t first = 4 * lane; first < count; first += 4 * kTeam) {
      const Ids others = *reinterpret_cast<const Ids *>(&shared_.slots[first]);
      IG_UNROLL for (int k = 0; k < 4; k++) {
        if (others.at[k] < id) tallies += 1;
        if (others.at[k] == id) tallies += first + k < member ? 0x10100 : 0x100;
      }
    }
    IG_UNROLL for (int gap = 1; gap < kTeam; gap *= 2) tallies += ptx::shuffle_xor(tallies, gap);
    const uint32_t rank = tallies >> 16;
    const Mark mark = Mark::of(rank, rank + 1 == (tallies >> 8 & 0xff));
    if (lane == 0 && member < count)
      list_[(tallies & 0xff) + rank] = TwoNumbers::of(position, mark.word);
  }

  template <typename Met>
  IG_DEVICE void list_by_hashing(uint32_t count, const Met &met) const {
    IG_NO_UNROLL for (uint32_t slot = ptx::thread_index(); slot < slots_for(count);
                      slot += kThreads) {
      shared_.slots[slot] = {};
    }
    if (ptx::thread_index() == 0) shared_.listed = 0;
    ptx::sync_block();
    find_slots(count, met);
    ptx::sync_block();
    if (warp_index() == 0) rank_members(count);
    ptx::sync_block();
    allot_rows(count);
    ptx::sync_block();
    move_members(count);
  }

  IG_DEVICE uint32_t claim_slot(uint32_t position, uint32_t id, uint32_t slots) const {
    auto slot = static_cast<uint32_t>((hash(id) & UINT32_MAX) * slots >> 32);
    for (;; slot = slot + 1 < slots ? slot + 1 : 0) {
      const uint32_t holder = ptx::atomic_claim(&shared_.slots[slot].word, position + 1);
      if (holder == 0 || id_at(holder - 1) == id) return slot;
    }
  }

  /* The list gets each member's slot and Peers. */
  template <typename Met>
  IG_DEVICE void find_slots(uint32_t count, const Met &met) const {
    IG_NO_UNROLL
    for (uint32_t member = ptx::thread_index(); member - thread_lane() < count;
         member += kThreads) {
      const bool present = member < count;
      const uint32_t position = present ? shared_.positions[member] : 0;
      const uint32_t id = present ? id_at(position) : UINT32_MAX;
      if (present) met(position, id);
      const Peers peers = Peers::of(ptx::match(id));
      const uint32_t slot =
          present && peers.ahead() == 0 ? claim_slot(position, id, slots_for(count)) : 0;
      const TwoNumbers found = TwoNumbers::of(ptx::shuffle(slot, peers.leader()), peers.word);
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
        const uint32_t rank = ptx::shuffle(before[k].high(), peers.leader()) + peers.ahead();
        if (member(k) < count) list_[member(k)] = TwoNumbers::of(found[k].low(), rank);
      }
    }
  }

  /* A row's first member finds room in the list for them all. */
  IG_DEVICE void allot_rows(uint32_t count) const {
    IG_NO_UNROLL
    for (uint32_t member = ptx::thread_index(); member - thread_lane() < count;
         member += kThreads) {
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
      listed[k] =
          TwoNumbers::of(shared_.positions[member], Mark::of(rank, rank + 1 == row.high()).word);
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
