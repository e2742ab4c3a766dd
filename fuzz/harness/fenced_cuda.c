/* Fenced memory on a GPU, for the default stream. Each thread has its own regions.
 *
 * Mapping is slow, so mappings are reused. So is waiting, when processes share a GPU: each region
 * has an image in pinned memory, uploads go through it without a wait, a sync refreshes all the
 * images at once, and downloads only read them. */
#include <cudaTypedefs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "fuzz/harness/region.h"
#include "support/require_cuda.h"

enum { MOAT_BYTES = 8 * IGH_PITCH_UNIT, MOST_IDLE_BYTES = 1 << 30, LEAST_IMAGE_BYTES = 1 << 18 };

typedef struct mapping {
  igh_region region;
  char *image;
  size_t image_capacity;
  TAILQ_ENTRY(mapping) link;
} mapping;

TAILQ_HEAD(mappings, mapping);
static _Thread_local struct mappings live, idle; /* the latest first */
static _Thread_local size_t idle_bytes;
static igh_memory plain;
static CUmemAllocationProp on_device;

/* Asking the runtime for the driver's functions spares the programs a link to libcuda. */
static void *driver_function(const char *name) {
  void *function = NULL;
#if CUDART_VERSION >= 12050
  REQUIRE(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, NULL));
#else
  REQUIRE(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL));
#endif
  if (!function) igh_die(name, "the driver lacks it");
  return function;
}

static void require_driver(CUresult result, const char *name) {
  if (result == CUDA_SUCCESS) return;
  const char *why = "unknown error";
  ((PFN_cuGetErrorString_v6000)driver_function("cuGetErrorString"))(result, &why);
  igh_die(name, why);
}
#define DRIVER(name, ...) \
  require_driver(((PFN_##name##_v10020)driver_function(#name))(__VA_ARGS__), #name)

static size_t reserved_bytes(const igh_region *region) {
  return (size_t)region->pieces * region->pitch + region->mapped + (size_t)2 * MOAT_BYTES;
}

static size_t mapped_bytes(const igh_region *region) {
  return (size_t)region->pieces * region->mapped;
}

static CUdeviceptr piece_address(const igh_region *region, int64_t piece) {
  return (CUdeviceptr)region->base + (size_t)piece * region->pitch;
}

static mapping *mapping_new(const igh_region *like) {
  REQUIRE(cudaSetDevice(on_device.location.id)); /* the driver's functions need its context */
  mapping *m = igh_calloc(1, sizeof *m);
  CUdeviceptr reserved = 0;
  DRIVER(cuMemAddressReserve, &reserved, reserved_bytes(like), IGH_PITCH_UNIT, 0, 0);
  m->region = *like;
  m->region.base = (char *)(reserved + MOAT_BYTES);
  const CUmemAccessDesc access = {on_device.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  for (int64_t piece = 0; piece < like->pieces; piece++) {
    CUmemGenericAllocationHandle pages = 0;
    DRIVER(cuMemCreate, &pages, like->mapped, &on_device, 0);
    DRIVER(cuMemMap, piece_address(&m->region, piece), like->mapped, 0, pages, 0);
    DRIVER(cuMemSetAccess, piece_address(&m->region, piece), like->mapped, &access, 1);
    DRIVER(cuMemRelease, pages); /* they last until they are unmapped */
  }
  return m;
}

static void mapping_free(mapping *m) {
  REQUIRE(cudaDeviceSynchronize());
  for (int64_t piece = 0; piece < m->region.pieces; piece++) {
    DRIVER(cuMemUnmap, piece_address(&m->region, piece), m->region.mapped);
  }
  DRIVER(cuMemAddressFree, piece_address(&m->region, 0) - MOAT_BYTES, reserved_bytes(&m->region));
  REQUIRE(cudaFreeHost(m->image));
  free(m);
}

static mapping *wake(mapping *m) {
  TAILQ_REMOVE(&idle, m, link);
  idle_bytes -= mapped_bytes(&m->region);
  return m;
}

static mapping *mapping_for(const igh_region *region) {
  mapping *m = NULL;
  TAILQ_FOREACH(m, &idle, link) {
    const igh_region *old = &m->region;
    if (old->mapped == region->mapped && old->pieces == region->pieces &&
        old->pitch == region->pitch) {
      return wake(m);
    }
  }
  if (idle_bytes > MOST_IDLE_BYTES) mapping_free(wake(TAILQ_LAST(&idle, mappings)));
  return mapping_new(region);
}

static char *map(const igh_region *region) {
  mapping *m = mapping_for(region);
  char *base = m->region.base;
  m->region = *region;
  m->region.base = base;
  if (!m->image || m->image_capacity < igh_region_image_bytes(region)) {
    REQUIRE(cudaDeviceSynchronize());
    if (m->image) REQUIRE(cudaFreeHost(m->image));
    m->image_capacity = 2 * igh_region_image_bytes(region) + LEAST_IMAGE_BYTES;
    REQUIRE(cudaMallocHost((void **)&m->image, m->image_capacity));
  }
  TAILQ_INSERT_HEAD(&live, m, link);
  return base;
}

static mapping *owner_of(const void *address) {
  mapping *m = NULL;
  TAILQ_FOREACH(m, &live, link) {
    CUdeviceptr first = piece_address(&m->region, 0) - MOAT_BYTES;
    if ((CUdeviceptr)address - first < reserved_bytes(&m->region)) break;
  }
  return m;
}

static void unmap(const igh_region *region) {
  mapping *m = owner_of(region->base);
  if (!m) igh_die("unmap", "the region is not mapped");
  TAILQ_REMOVE(&live, m, link);
  TAILQ_INSERT_HEAD(&idle, m, link);
  idle_bytes += mapped_bytes(region);
}

/* NULL for memory that came from alloc. */
static char *in_image(const void *address) {
  const mapping *m = owner_of(address);
  return m ? m->image + igh_region_image_offset(&m->region, address) : NULL;
}

/* If the image changes again while this copy waits, the copy of that change follows it. */
static void send(void *to, const char *image, size_t bytes) {
  if (bytes) REQUIRE(cudaMemcpyAsync(to, image, bytes, cudaMemcpyHostToDevice, NULL));
}

static void upload(void *to, const void *host, size_t bytes) {
  char *image = in_image(to);
  if (image) send(to, memcpy(image, host, bytes), bytes);
  if (!image) plain.upload(to, host, bytes);
}

static void fill(void *to, int byte, size_t bytes) {
  char *image = in_image(to);
  if (image) send(to, memset(image, byte, bytes), bytes);
  if (!image) plain.fill(to, byte, bytes);
}

static void download(void *host, const void *from, size_t bytes) {
  const char *image = in_image(from);
  if (image) memcpy(host, image, bytes);
  if (!image) plain.download(host, from, bytes);
}

static const char *refresh_images(void) {
  const mapping *m = NULL;
  TAILQ_FOREACH(m, &live, link) {
    size_t window = igh_region_window_bytes(&m->region);
    for (int64_t piece = 0; piece < m->region.pieces; piece++) {
      cudaError_t error =
          cudaMemcpyAsync(m->image + (size_t)piece * window, igh_region_window(&m->region, piece),
                          window, cudaMemcpyDeviceToHost, NULL);
      if (error != cudaSuccess) return cudaGetErrorString(error);
    }
  }
  return plain.sync();
}

igh_fences igh_add_fences(igh_memory *memory) {
  int device = 0;
  REQUIRE(cudaGetDevice(&device));
  REQUIRE(cudaSetDevice(device));
  on_device =
      (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
  plain = *memory;
  igh_fences fences = {.map = map, .unmap = unmap};
  DRIVER(cuMemGetAllocationGranularity, &fences.page_bytes, &on_device,
         CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  memory->upload = upload;
  memory->fill = fill;
  memory->download = download;
  memory->sync = refresh_images;
  return fences;
}
