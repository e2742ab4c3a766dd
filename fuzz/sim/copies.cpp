/* Asynchronous copies. A load poisons its target when it starts and fills it some time later. A
 * store reads its source some time later, and writes later still. */
#include <algorithm>
#include <cstring>

#include "fuzz/sim/machine.h"
#include "fuzz/sim/tile_map.h"

namespace ig::sim {
namespace {

constexpr int kBoxColumns = 64;
constexpr int kElementBytes = 2;
constexpr int kBoxRowBytes = kBoxColumns * kElementBytes;

struct Box {
  ig_tile_map_shape shape;
  BoxCorner corner;

  Box(const ig_tile_map *map, BoxCorner at) : shape(), corner(at) {
    require_aligned(map, alignof(ig_tile_map), "a tile map");
    TileMap decoded = {};
    std::memcpy(&decoded, map, sizeof decoded);
    if (decoded.mark != TileMap::kMark) finding("a tile map was never encoded");
    if (corner.at[0] * kElementBytes % kChunkBytes != 0) finding("a box's column is misaligned");
    shape = decoded.shape;
    shape.box_heads = std::max(shape.box_heads, 1U);
    if (shape.base >= IG_TILE_MAP_BASES / 2) shape.base -= IG_TILE_MAP_BASES;
  }

  int bytes() const { return static_cast<int>(shape.box_rows * shape.box_heads) * kBoxRowBytes; }

  /* Calls visit(global, offset in the unswizzled box, bytes) for each row's part inside the map. */
  template <typename Visit>
  void for_rows(Visit visit) const {
    const int64_t first = std::max(corner.at[0], 0);
    const int64_t end = std::min(int64_t{corner.at[0]} + kBoxColumns, extent(0));
    uint64_t start = shape.base + first * kElementBytes;
    for (int axis = 3; axis < IG_TILE_MAP_RANK; axis++) {
      if (corner.at[axis] < 0 || corner.at[axis] >= extent(axis)) return;
      start += corner.at[axis] * shape.byte_strides[axis - 1];
    }
    for (int64_t row = 0; row < bytes() / kBoxRowBytes && first < end; row++) {
      const int64_t at = corner.at[1] + row % shape.box_rows;
      const int64_t head = corner.at[2] + row / shape.box_rows;
      if (at < 0 || at >= extent(1) || head < 0 || head >= extent(2)) continue;
      visit(reinterpret_cast<void *>(start + at * shape.byte_strides[0] +
                                     head * shape.byte_strides[1]),
            row * kBoxRowBytes + (first - corner.at[0]) * kElementBytes,
            (end - first) * kElementBytes);
    }
  }

  int64_t extent(int axis) const { return static_cast<int64_t>(shape.extents[axis]); }
};

using Bytes = std::vector<unsigned char>;

/* `fetch` fills the bytes in their plain order. */
template <typename Fetch>
void start_load(uint32_t offset, int bytes, bool swizzle, Barrier *barrier, Fetch fetch) {
  shared_offset(barrier, sizeof *barrier, sizeof *barrier, "a load's mbarrier");
  Block &block = current_block();
  std::memset(block.shared + offset, kPoison, bytes);
  block.copies_in_flight++;
  at_time(now() + draw_latency(kLoadLatency), block, [=, &block] {
    Bytes fetched(bytes);
    fetch(fetched.data());
    for (int at = 0; at < bytes; at += kChunkBytes) {
      const uint32_t target = swizzle ? swizzled(offset + at) : offset + at;
      std::memcpy(block.shared + target, &fetched[at], kChunkBytes);
      block.unfenced[target / kChunkBytes] = false;
    }
    block.copies_in_flight--;
    count_bytes(block, barrier, bytes);
  });
}

void finish_one(Block &block, std::vector<int> &groups, int group) {
  groups.erase(std::find(groups.begin(), groups.end(), group));
  wake(block, &groups);
}

template <typename Write>
void start_store(uint32_t offset, int bytes, bool swizzle, Write write) {
  Block &block = current_block();
  Thread &thread = *current;
  const int group = thread.bulk_groups;
  thread.unread.push_back(group);
  thread.unwritten.push_back(group);
  block.copies_in_flight++;
  at_time(now() + draw_latency(kReadLatency), block, [=, &block, &thread] {
    Bytes source(bytes);
    for (int at = 0; at < bytes; at += kChunkBytes) {
      std::memcpy(&source[at], async_view(block, swizzle ? swizzled(offset + at) : offset + at),
                  kChunkBytes);
    }
    block.copies_in_flight--;
    finish_one(block, thread.unread, group);
    at_time(now() + draw_latency(kWriteLatency), block,
            [=, &block, &thread, read = std::move(source)] {
              write(read.data());
              finish_one(block, thread.unwritten, group);
            });
  });
}

void wait_for_committed(const std::vector<int> &groups, const char *instruction) {
  while (!groups.empty() && groups.front() < current->bulk_groups) sleep_on(&groups, instruction);
}

uint32_t flat_offset(const void *shared, const void *global, int bytes, const char *instruction) {
  if (bytes % kChunkBytes != 0) finding("%s: %d bytes are no multiple of 16", instruction, bytes);
  require_aligned(global, kChunkBytes, instruction);
  return shared_offset(shared, bytes, kChunkBytes, instruction);
}

void complete(const SmallCopy &copy) {
  std::memset(copy.shared, 0, kChunkBytes);
  if (copy.bytes > 0) checked_copy(copy.shared, copy.global, copy.bytes);
}

}  // namespace

void wait_for_copies(int pending) {
  yield();
  std::vector<SmallCopy> &copies = current->copies;
  auto next = copies.begin();
  for (; next != copies.end() && next->group < current->copy_groups - pending; ++next) {
    complete(*next);
  }
  copies.erase(copies.begin(), next);
}

}  // namespace ig::sim

namespace ig::ptx {

void box_load(void *shared, const ig_tile_map *map, BoxCorner corner, Barrier *barrier) {
  const sim::Box box(map, corner);
  bool inside = false;
  box.for_rows([&](void * /*global*/, size_t /*at*/, size_t /*bytes*/) { inside = true; });
  if (!inside) sim::finding("box_load: the box lies wholly outside its map");
  const uint32_t offset = sim::shared_offset(shared, box.bytes(), sim::kBoxRowBytes, "box_load");
  sim::start_load(offset, box.bytes(), true, barrier, [box](unsigned char *to) {
    box.for_rows(
        [&](void *global, size_t at, size_t bytes) { sim::checked_copy(to + at, global, bytes); });
  });
}

void box_store(const ig_tile_map *map, BoxCorner corner, const void *shared) {
  sim::Box box(map, corner);
  box.shape.extents[0] += -box.shape.extents[0] % (sim::kChunkBytes / sim::kElementBytes);
  if (*std::min_element(corner.at, corner.at + IG_TILE_MAP_RANK) < 0) {
    sim::finding("box_store: the corner is negative");
  }
  const uint32_t offset = sim::shared_offset(shared, box.bytes(), 1024, "box_store");
  sim::start_store(offset, box.bytes(), true, [box](const unsigned char *from) {
    box.for_rows([&](void *global, size_t at, size_t bytes) {
      sim::checked_copy(global, from + at, bytes);
    });
  });
}

/* It reads nothing on a GPU, but has no business outside a tensor either. */
void prefetch(const void *global, int bytes) {
  sim::require_aligned(global, 16, "prefetch");
  if (bytes <= 0 || bytes % 16 != 0) sim::finding("prefetch: %d bytes are no whole chunks", bytes);
  std::vector<unsigned char> unused(bytes);
  sim::checked_copy(unused.data(), global, bytes);
}

void discard_if(bool wanted, void *line) {
  if (!wanted) return;
  sim::require_aligned(line, kLineBytes, "discard");
  sim::checked_copy(line, sim::Bytes(kLineBytes, sim::kPoison).data(), kLineBytes);
}

void add_bf16s(Vector<uint32_t, 4> *global, const Vector<uint32_t, 4> &pairs) {
  sim::require_aligned(global, sizeof pairs, "add_bf16s");
  Bf16 sums[8];
  Bf16 terms[8];
  sim::checked_copy(sums, global, sizeof sums);
  std::memcpy(terms, &pairs, sizeof terms);
  for (int i = 0; i < 8; i++) sums[i] = from_float<Bf16>(to_float(sums[i]) + to_float(terms[i]));
  sim::checked_copy(global, sums, sizeof sums);
}

void bulk_load(void *shared, const void *global, int bytes, Barrier *barrier) {
  sim::start_load(sim::flat_offset(shared, global, bytes, "bulk_load"), bytes, false, barrier,
                  [=](unsigned char *to) { sim::checked_copy(to, global, bytes); });
}

void bulk_store(void *global, const void *shared, int bytes) {
  sim::start_store(sim::flat_offset(shared, global, bytes, "bulk_store"), bytes, false,
                   [=](const unsigned char *from) { sim::checked_copy(global, from, bytes); });
}

void bulk_add(float *global, const void *shared, int bytes) {
  const uint32_t offset = sim::flat_offset(shared, global, bytes, "bulk_add");
  sim::start_store(offset, bytes, false, [=](const unsigned char *from) {
    std::vector<float> sums(bytes / sizeof(float));
    sim::checked_copy(sums.data(), global, bytes);
    for (float &sum : sums) {
      float term = 0;
      std::memcpy(&term, from, sizeof term);
      from += sizeof term;
      sum += term;
    }
    sim::checked_copy(global, sums.data(), bytes);
  });
}

void bulk_commit() { sim::current->bulk_groups++; }
void bulk_wait_read() { sim::wait_for_committed(sim::current->unread, "bulk_wait_read"); }
void bulk_wait() { sim::wait_for_committed(sim::current->unwritten, "bulk_wait"); }

/* Ends at once, or as late as its wait allows. */
void copy_async(void *shared, const void *global, int bytes) {
  sim::flat_offset(shared, global, sim::kChunkBytes, "copy_async");
  if (bytes < 0 || bytes > sim::kChunkBytes) sim::finding("copy_async of %d bytes", bytes);
  const sim::SmallCopy copy = {shared, global, bytes, sim::current->copy_groups};
  if (sim::coin()) return sim::complete(copy);
  std::memset(shared, sim::kPoison, sim::kChunkBytes);
  sim::current->copies.push_back(copy);
}

void copy_commit() { sim::current->copy_groups++; }

}  // namespace ig::ptx
