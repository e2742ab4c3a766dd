/* Shared memory, and the checks on addresses. */
#include <cstdlib>
#include <map>

#include "fuzz/sim/machine.h"

namespace ig::sim {
namespace {

/* By exact size, so that AddressSanitizer guards both ends. Never freed, so never reported. */
std::vector<unsigned char *> &spare_shared(uint32_t bytes) {
  static auto *spares = new std::map<uint32_t, std::vector<unsigned char *>>;
  return (*spares)[bytes];
}

}  // namespace

unsigned char *take_shared(uint32_t bytes) {
  std::vector<unsigned char *> &spares = spare_shared(bytes);
  void *shared = nullptr;
  if (!spares.empty()) {
    shared = spares.back();
    spares.pop_back();
  } else if (posix_memalign(&shared, kSharedStart, bytes) != 0) {
    finding("no memory for a block");
  }
  return static_cast<unsigned char *>(std::memset(shared, kPoison, bytes));
}

void release_shared(unsigned char *shared, uint32_t bytes) {
  spare_shared(bytes).push_back(shared);
}

void *shared_memory(size_t bytes) {
  shared_offset(current_block().shared, bytes, 1, "shared_memory");
  return current_block().shared;
}

const void *async_view(const Block &block, uint32_t offset) {
  static constexpr uint64_t kPoisoned[2] = {UINT64_MAX, UINT64_MAX};
  if (offset / kChunkBytes >= block.unfenced.size()) {
    finding("an operand at %d lies outside the %u bytes of shared memory", static_cast<int>(offset),
            block.shared_bytes);
  }
  if (block.unfenced[offset / kChunkBytes]) return kPoisoned;
  return block.shared + offset;
}

void checked_copy(void *to, const void *from, size_t bytes) {
  const volatile size_t unknown_to_the_compiler = bytes;
  std::memcpy(to, from, unknown_to_the_compiler);
}

}  // namespace ig::sim

namespace ig::ptx {

uint32_t shared_address(const void *pointer) {
  return sim::kSharedStart + sim::shared_offset(pointer, 0, 1, "shared_address");
}

void fence_async_shared() {
  for (const uint32_t chunk : sim::current->unfenced) sim::current_block().unfenced[chunk] = false;
  sim::current->unfenced.clear();
}

}  // namespace ig::ptx
