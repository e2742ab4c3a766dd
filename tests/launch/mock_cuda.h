/* As much of CUDA's runtime and driver as core/device/launch_cuda.c calls, on made-up GPUs. */
#ifndef TESTS_LAUNCH_MOCK_CUDA_H
#define TESTS_LAUNCH_MOCK_CUDA_H

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

/* What a kernel's entry points to. */
typedef struct {
  int compiled_for; /* the architecture in its source's __CUDA_ARCH__; 0: as the GPU's code */
  int loads;        /* counted by the mock */
} igt_mock_entry;

typedef struct {
  int arch;
  int compiled_for;       /* of the code that the driver picks for this GPU */
  cudaError_t load_error; /* for every kernel */
  /* The driver's answer to a tile map whose base is not in this range. */
  CUresult map_error;
  uintptr_t first_base, last_base;
} igt_mock_gpu;

typedef struct {
  igt_mock_gpu gpus[2];
  int current;
  const char *missing_function;
  /* Written by the mock. */
  int launches, maps;
  bool overlapped; /* the last launch */
} igt_mock_machine;

extern igt_mock_machine igt_mock;

#endif
