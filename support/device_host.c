/* The device of a build whose kernels, if it has any, take host pointers. */
#include "support/memory.h"

bool igh_has_device(void) { return ig_preload() == IG_OK; }

igh_gpu igh_gpu_facts(void) { return (igh_gpu){0}; }

const igh_memory *igh_device_memory(void) { return igh_memory_of(IG_CPU); }
