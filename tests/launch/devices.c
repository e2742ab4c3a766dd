/* core/device/launch_cuda.c on pairs of a build and a GPU or driver that no one machine has. Each
 * test is a process of its own, so it starts with nothing remembered. */
#include <criterion/criterion.h>
#include <string.h>

#include "core/base/backend.h"
#include "core/device/launch.h"
#include "tests/launch/mock_cuda.h"

static igt_mock_entry common_entry, hopper_entry = {.compiled_for = 90};
static ig_kernel common = {&common_entry, "common", 128};
static ig_kernel hopper = {&hopper_entry, "hopper", 32, .isa = IG_ISA_sm90a};

static void enlist(void) {
  common.next = ig_kernel_enlist(&common);
  hopper.next = ig_kernel_enlist(&hopper);
}

TestSuite(devices, .init = enlist);

/* The layer remembers one GPU, so each new machine takes the other ordinal. */
static void use(igt_mock_gpu gpu) {
  igt_mock.current = 1 - igt_mock.current;
  igt_mock.gpus[igt_mock.current] = gpu;
}

static ig_status try_open(ig_device *device) {
  return ig_device_open(&(ig_context){.size = sizeof(ig_context)}, device);
}

static ig_device open_device(void) {
  ig_device device = {0};
  cr_assert_eq(try_open(&device), IG_OK, "%s", ig_last_error());
  return device;
}

static bool overlaps(const ig_kernel *kernel, ig_launch_order order) {
  const ig_device device = open_device();
  const int before = igt_mock.launches;
  cr_assert_eq(ig_launch(&device, kernel, 1, &before, order), IG_OK, "%s", ig_last_error());
  cr_assert_eq(igt_mock.launches, before + 1);
  return igt_mock.overlapped;
}

static void expect_refused(ig_status status, const char *reason) {
  for (int attempt = 0; attempt < 2; attempt++) {
    ig_device device = {0};
    cr_expect_eq(try_open(&device), status, "%s", reason);
    cr_expect(strstr(ig_last_error(), reason), "wanted '%s' in: %s", reason, ig_last_error());
  }
  cr_expect_eq(ig_device_preload(), status);
}

Test(devices, code_without_the_wait_never_overlaps_on_hopper) {
  use((igt_mock_gpu){.arch = 90, .compiled_for = 80});
  for (int round = 0; round < 2; round++) {
    cr_expect_not(overlaps(&common, IG_OVERLAP_PREVIOUS));
    cr_expect(overlaps(&hopper, IG_OVERLAP_PREVIOUS));
  }
  use((igt_mock_gpu){.arch = 90, .compiled_for = 89});
  cr_expect_not(overlaps(&common, IG_OVERLAP_PREVIOUS));
}

Test(devices, code_with_the_wait_overlaps_when_asked) {
  use((igt_mock_gpu){.arch = 90, .compiled_for = 90});
  for (int round = 0; round < 2; round++) {
    cr_expect(overlaps(&common, IG_OVERLAP_PREVIOUS));
    cr_expect_not(overlaps(&common, IG_AFTER_PREVIOUS));
  }
}

Test(devices, each_gpu_of_a_thread_is_judged_by_its_own_code) {
  use((igt_mock_gpu){.arch = 90, .compiled_for = 90});
  use((igt_mock_gpu){.arch = 90, .compiled_for = 80});
  for (int round = 0; round < 4; round++) {
    igt_mock.current = round % 2;
    cr_expect_eq(overlaps(&common, IG_OVERLAP_PREVIOUS), round % 2 == 1);
  }
}

Test(devices, other_gpus_get_no_overlap_and_none_of_hoppers_kernels) {
  static const int archs[] = {80, 86, 89, 100, 120};
  for (size_t i = 0; i < sizeof archs / sizeof *archs; i++) {
    use((igt_mock_gpu){.arch = archs[i], .compiled_for = archs[i]});
    cr_expect_not(open_device().runs[IG_ISA_sm90a]);
    cr_expect_not(overlaps(&common, IG_OVERLAP_PREVIOUS));
    cr_expect_eq(ig_device_preload(), IG_OK);
  }
  cr_expect_eq(hopper_entry.loads, 0);
  cr_expect_eq(igt_mock.maps, 0);
}

Test(devices, a_gpu_that_the_build_cannot_serve_is_refused_before_any_launch) {
  expect_refused(IG_NO_DEVICE, "CUDA finds none");
  use((igt_mock_gpu){.arch = 75});
  expect_refused(IG_UNSUPPORTED, "the GPU is sm_75; the kernels need sm_80");
  /* Hopper's own kernels would load here, and a call would fail halfway. */
  use((igt_mock_gpu){.arch = 90, .load_error = cudaErrorNoKernelImageForDevice});
  expect_refused(IG_UNSUPPORTED, "sm_90, and this build has no code for it; build with 90 in");
  cr_expect_eq(hopper_entry.loads, 0);
  use((igt_mock_gpu){.arch = 86, .load_error = cudaErrorInvalidDeviceFunction});
  expect_refused(IG_UNSUPPORTED, "sm_86, and this build has no code for it");
  use((igt_mock_gpu){.arch = 120, .load_error = cudaErrorUnsupportedPtxVersion});
  expect_refused(IG_UNSUPPORTED, "update the driver, or build with 120 in IG_CUDA_ARCHITECTURES");
  use((igt_mock_gpu){.arch = 100, .load_error = cudaErrorJitCompilerNotFound});
  expect_refused(IG_UNSUPPORTED, "sm_100, for which this build has only PTX");
  use((igt_mock_gpu){.arch = 90, .load_error = cudaErrorMemoryAllocation});
  expect_refused(IG_CUDA_ERROR, "common: the mock's error");
}

Test(devices, a_refused_gpu_leaves_the_others_usable) {
  use((igt_mock_gpu){.arch = 90, .compiled_for = 90});
  open_device();
  use((igt_mock_gpu){.arch = 120, .load_error = cudaErrorNoKernelImageForDevice});
  expect_refused(IG_UNSUPPORTED, "sm_120");
  igt_mock.current = 1 - igt_mock.current;
  const ig_device device = open_device();
  cr_expect(device.arch == 90 && device.runs[IG_ISA_sm90a]);
}

Test(devices, an_old_driver_is_named) {
  igt_mock.missing_function = "cuTensorMapEncodeTiled";
  use((igt_mock_gpu){.arch = 90, .compiled_for = 90});
  expect_refused(IG_CUDA_ERROR, "the NVIDIA driver lacks functions of CUDA 12.0");
}

Test(devices, a_driver_that_takes_the_maps_is_asked_once) {
  use((igt_mock_gpu){.arch = 90, .compiled_for = 90});
  cr_expect(open_device().runs[IG_ISA_sm90a]);
  const int asked = igt_mock.maps + common_entry.loads;
  cr_expect(open_device().runs[IG_ISA_sm90a]);
  cr_expect_eq(igt_mock.maps + common_entry.loads, asked);
  cr_expect_eq(ig_device_preload(), IG_OK);
  cr_expect_eq(hopper_entry.loads, 1);
}

Test(devices, a_driver_that_checks_a_maps_base_gets_none_of_hoppers_kernels) {
  const uintptr_t top = (uintptr_t)1 << 47;
  /* These want a base in an allocation, one not below 0, and one not in the first page. */
  const uintptr_t ranges[][2] = {{top / 2, top}, {0, top}, {4096, UINTPTR_MAX}};
  for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++) {
    use((igt_mock_gpu){.arch = 90,
                       .compiled_for = 90,
                       .map_error = i == 1 ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_VALUE,
                       .first_base = ranges[i][0],
                       .last_base = ranges[i][1]});
    cr_expect_not(open_device().runs[IG_ISA_sm90a], "range %zu", i);
    cr_expect_str_empty(ig_last_error());
    cr_expect(overlaps(&common, IG_OVERLAP_PREVIOUS));
    cr_expect_eq(ig_device_preload(), IG_OK);
  }
  cr_expect_eq(hopper_entry.loads, 0);
}

Test(devices, a_passing_failure_of_the_driver_does_not_change_the_kernels) {
  use((igt_mock_gpu){.arch = 90, .compiled_for = 90, .map_error = CUDA_ERROR_INVALID_CONTEXT});
  expect_refused(IG_CUDA_ERROR, "cuTensorMapEncodeTiled");
  igt_mock.gpus[igt_mock.current].map_error = CUDA_SUCCESS;
  cr_expect(open_device().runs[IG_ISA_sm90a]);
}
