/* What the probe kernels share. */
#ifndef IGT_CONFORMANCE_PROBES_CUH
#define IGT_CONFORMANCE_PROBES_CUH

#include "core/device/ptx.cuh"
#include "tests/conformance/probes.h"

#define IGT_DEFINE_PROBE(name, threads, shared_bytes) \
  IG_KERNEL(igt_probe_##name, igt_params, threads, 1, shared_bytes, ig::probe_##name)

namespace ig {

using Chunk = Vector<uint32_t, 4>;

template <typename Element>
IG_DEVICE const Element *input(const igt_params &params) {
  return static_cast<const Element *>(params.input);
}

template <typename Element>
IG_DEVICE Element *output(const igt_params &params) {
  return static_cast<Element *>(params.output);
}

/* With ordinary loads and stores, by a block of IGT_THREADS. */
IG_DEVICE void copy_plainly(void *to, const void *from, int bytes) {
  for (int i = ptx::thread_index(); i < bytes / 16; i += IGT_THREADS) {
    static_cast<Chunk *>(to)[i] = static_cast<const Chunk *>(from)[i];
  }
}

}  // namespace ig
#endif
