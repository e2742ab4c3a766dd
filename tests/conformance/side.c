/* A module's one export, named IGT_SIDE: its own kernels and its own core/device/launch.h. */
#include "tests/conformance/probes.h"

#define DECLARE(name) extern const ig_kernel igt_probe_##name;
IGT_PROBES(DECLARE)

#define ADDRESS(name) &igt_probe_##name,
const igt_side IGT_SIDE = {.kernels = {IGT_PROBES(ADDRESS)},
                           .open = ig_device_open,
                           .launch = ig_launch,
                           .encode = ig_tile_map_encode,
                           .last_error = ig_last_error};
