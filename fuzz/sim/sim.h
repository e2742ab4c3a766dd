/* Controls the simulator, in builds where IG_CUDA runs on it. docs/internals/simulator.md describes
 * it. */
#ifndef IG_FUZZ_SIM_SIM_H
#define IG_FUZZ_SIM_SIM_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct {
  uint64_t seed;          /* each launch draws a new schedule from it */
  int sms;                /* 0: three */
  int arch;               /* 10 * major + minor compute capability; 0: 90 */
  bool refuses_tile_maps; /* as a driver might that checks their bases */
} ig_sim_machine;

/* Holds for the whole process, and restarts the schedules. */
void ig_sim_configure(const ig_sim_machine *machine);

/* Kernels run so far. */
uint64_t ig_sim_launches(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
