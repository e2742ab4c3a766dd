#include "fuzz/harness/fences.h"

static igh_fences on_device;

void igh_fence_device(void) {
  static igh_memory fenced;
  fenced = *igh_device_memory();
  on_device = igh_add_fences(&fenced);
  igh_replace_device_memory(&fenced);
}

const igh_fences *igh_fences_of(ig_backend backend) {
  static const igh_fences none;
  return backend != IG_CPU && on_device.map ? &on_device : &none;
}
