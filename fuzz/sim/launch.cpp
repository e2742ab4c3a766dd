/* core/device/launch.h on the simulator. A launch has ended when it returns; streams mean nothing.
 */
#include <algorithm>
#include <cstdio>
#include <mutex>
#include <random>

#include "core/base/backend.h"
#include "fuzz/sim/machine.h"
#include "fuzz/sim/sim.h"
#include "fuzz/sim/tile_map.h"

namespace {

constexpr int kMostParamBytes = 4096;

std::mutex one_launch_at_a_time;
ig_sim_machine configured;
uint64_t launches, launches_since_configured;

int arch() { return configured.arch != 0 ? configured.arch : IG_ARCH_HOPPER; }
int sms() { return configured.sms > 0 ? configured.sms : 3; }

/* What CUDA would refuse. */
ig_status refuse(const char *what, const char *why) {
  (void)std::fprintf(stderr, "isograd simulator: %s: %s\n", what, why);
  return IG_CUDA_ERROR;
}

const char *launch_fault(const ig_kernel &kernel, int blocks) {
  if (!ig_arch_has(arch(), kernel.isa)) return "this GPU lacks its instruction set";
  if (blocks < 1) return "the grid is empty";
  if (kernel.threads < 1 || kernel.threads > 1024) return "a block has 1 to 1024 threads";
  if (kernel.param_bytes > kMostParamBytes) return "its parameters are too large";
  const int kilobytes = arch() == IG_ARCH_HOPPER ? 227 : 99;
  return kernel.shared_bytes > kilobytes * 1024 ? "too much shared memory" : nullptr;
}

const char *map_fault(const ig_tile_map_shape &shape) {
  if (configured.refuses_tile_maps) return "this machine refuses them";
  if (shape.base % 16 != 0) return "the base is no multiple of 16";
  if (shape.base >= IG_TILE_MAP_BASES) return "the base is no address";
  if (shape.box_rows < 1 || shape.box_rows > 256) return "a box has 1 to 256 rows";
  if (shape.box_heads > 256) return "a box has 1 to 256 heads";
  for (const uint64_t extent : shape.extents) {
    if (extent < 1 || extent > uint64_t{1} << 32) return "an extent is not in 1 to 2^32";
  }
  for (const uint64_t stride : shape.byte_strides) {
    if (stride % 16 != 0 || stride >> 40 != 0) return "a stride is no multiple of 16 below 2^40";
  }
  return nullptr;
}

}  // namespace

void ig_sim_configure(const ig_sim_machine *machine) {
  const std::lock_guard lock(one_launch_at_a_time);
  configured = *machine;
  launches_since_configured = 0;
}

uint64_t ig_sim_launches() {
  const std::lock_guard lock(one_launch_at_a_time);
  return launches;
}

const ig_kernel *ig_kernel_enlist(const ig_kernel * /*kernel*/) { return nullptr; }

ig_status ig_device_preload() { return IG_OK; }

ig_status ig_device_open(const ig_context *context, ig_device *device) {
  const std::lock_guard lock(one_launch_at_a_time);
  *device = {arch(), context->max_sms > 0 ? std::min(context->max_sms, sms()) : sms(),
             context->stream};
  device->all_sms = sms();
  for (int isa = 0; isa < IG_ISAS; isa++)
    device->runs[isa] = ig_arch_has(arch(), static_cast<ig_isa>(isa));
  if (configured.refuses_tile_maps) device->runs[IG_ISA_sm90a] = false;
  return IG_OK;
}

ig_status ig_launch(const ig_device * /*device*/, const ig_kernel *kernel, int blocks,
                    const void *params, ig_launch_order order) {
  const std::lock_guard lock(one_launch_at_a_time);
  if (const char *fault = launch_fault(*kernel, blocks)) return refuse(kernel->name, fault);
  alignas(ig_tile_map) unsigned char copy[kMostParamBytes];
  std::memcpy(copy, params, kernel->param_bytes);
  launches++;
  const uint64_t seed = std::mt19937_64(configured.seed)() + launches_since_configured++;
  ig::sim::run_grid(*kernel, blocks, copy, sms(), seed, order == IG_OVERLAP_PREVIOUS);
  return IG_OK;
}

ig_status ig_launch_sized(const ig_device *device, const ig_kernel *kernel, int blocks,
                          ig_block_size size, const void *params, ig_launch_order order) {
  if (size.threads > kernel->threads || size.shared_bytes > kernel->shared_bytes) {
    return refuse(kernel->name, "its blocks are larger than it allows");
  }
  ig_kernel sized = *kernel;
  sized.threads = size.threads;
  sized.shared_bytes = size.shared_bytes;
  return ig_launch(device, &sized, blocks, params, order);
}

ig_status ig_tile_map_encode(const ig_tile_map_shape *shape, ig_tile_map *map) {
  if (const char *fault = map_fault(*shape)) return refuse("tile map", fault);
  const ig::sim::TileMap encoded = {ig::sim::TileMap::kMark, *shape};
  *map = {};
  std::memcpy(map, &encoded, sizeof encoded);
  return IG_OK;
}
