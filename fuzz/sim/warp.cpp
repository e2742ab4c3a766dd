/* Instructions that move values among a warp's lanes. */
#include "fuzz/sim/machine.h"

namespace ig::sim {
namespace {

struct Shuffle {
  uint64_t value;
  int lane;
  uint64_t result;
};

void finish_shuffle(Warp &warp) {
  for_lanes(warp.alive, [&](int lane) {
    auto &offer = warp.offer<Shuffle>(lane);
    const bool exists = (warp.alive >> offer.lane & 1U) != 0;
    offer.result = exists ? warp.offer<Shuffle>(offer.lane).value : UINT64_MAX;
  });
  resume(warp);
}

void finish_uniform(Warp &warp) {
  const int first = warp.offer<int>(__builtin_ctz(warp.alive));
  for_lanes(warp.alive, [&](int lane) {
    if (warp.offer<int>(lane) == first) return;
    finding("uniform: lane %d has %d, and another has %d", lane, warp.offer<int>(lane), first);
  });
  resume(warp);
}

void finish_ballot(Warp &warp) {
  uint32_t votes = 0;
  for_lanes(warp.alive, [&](int lane) { votes |= warp.offer<uint32_t>(lane) << lane; });
  for_lanes(warp.alive, [&](int lane) { warp.offer<uint32_t>(lane) = votes; });
  resume(warp);
}

void finish_match(Warp &warp) {
  uint32_t alike[kWarpSize] = {};
  for_lanes(warp.alive, [&](int lane) {
    for_lanes(warp.alive, [&](int other) {
      if (warp.offer<uint32_t>(other) == warp.offer<uint32_t>(lane)) alike[lane] |= 1U << other;
    });
  });
  for_lanes(warp.alive, [&](int lane) { warp.offer<uint32_t>(lane) = alike[lane]; });
  resume(warp);
}

void finish_election(Warp &warp) {
  warp.offer<bool>(__builtin_ctz(warp.alive)) = true;
  resume(warp);
}

enum class Move { store, load, load_transposed };

template <Move kMove>
void finish_matrices(Warp &warp) {
  if (warp.alive != UINT32_MAX) finding("ldmatrix and stmatrix need all 32 lanes");
  Block &block = *warp.block;
  uint16_t rows[kWarpSize][8];
  for (int lane = 0; lane < kWarpSize && kMove != Move::store; lane++) {
    std::memcpy(rows[lane], block.shared + warp.fragments.rows[lane], kChunkBytes);
  }
  for (int lane = 0; lane < kWarpSize; lane++) {
    uint32_t *words = &warp.offer<uint32_t>(lane);
    const int row = lane / 4;
    const int column = lane % 4 * 2;
    for (int first = 0; first < kWarpSize; first += 8, words++) {
      if (kMove == Move::store) std::memcpy(&rows[first + row][column], words, sizeof *words);
      if (kMove == Move::load) std::memcpy(words, &rows[first + row][column], sizeof *words);
      if (kMove == Move::load_transposed) {
        *words = rows[first + column][row] | uint32_t{rows[first + column + 1][row]} << 16;
      }
    }
  }
  for (int lane = 0; lane < kWarpSize && kMove == Move::store; lane++) {
    const uint32_t offset = warp.fragments.rows[lane];
    std::memcpy(block.shared + offset, rows[lane], kChunkBytes);
    block.unfenced[offset / kChunkBytes] = true;
    warp.threads[lane].unfenced.push_back(offset / kChunkBytes);
  }
  resume(warp);
}

template <Move kMove>
void move_matrices(const void *row, const uint32_t *words, const char *instruction) {
  current->warp->fragments.rows[current->lane] =
      shared_offset(row, kChunkBytes, kChunkBytes, instruction);
  meet(finish_matrices<kMove>, const_cast<uint32_t *>(words), instruction);
}

}  // namespace

uint64_t shuffle(uint64_t value, int lane) {
  Shuffle offer = {value, lane & (kWarpSize - 1), 0};
  meet(finish_shuffle, &offer, "shuffle");
  return offer.result;
}

}  // namespace ig::sim

namespace ig::ptx {

void sync_warp() { sim::meet(sim::resume, nullptr, "sync_warp"); }

int uniform(int value) {
  sim::meet(sim::finish_uniform, &value, "uniform");
  return value;
}

uint32_t ballot(bool vote) {
  uint32_t votes = vote ? 1 : 0;
  sim::meet(sim::finish_ballot, &votes, "ballot");
  return votes;
}

uint32_t match(uint32_t value) {
  sim::meet(sim::finish_match, &value, "match");
  return value;
}

bool elect_one() {
  bool elected = false;
  sim::meet(sim::finish_election, &elected, "elect_one");
  return elected;
}

void store_matrices(void *row, const uint32_t (&words)[4]) {
  sim::move_matrices<sim::Move::store>(row, words, "store_matrices");
}

void load_matrices(uint32_t (&words)[4], const void *row) {
  sim::move_matrices<sim::Move::load>(row, words, "load_matrices");
}

void load_matrices_transposed(uint32_t (&words)[4], const void *row) {
  sim::move_matrices<sim::Move::load_transposed>(row, words, "load_matrices_transposed");
}

}  // namespace ig::ptx
