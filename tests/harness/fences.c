/* The fuzzers' memory and draws, on which their findings rest. */
#include <criterion/criterion.h>
#include <sanitizer/asan_interface.h>
#include <unistd.h>

#include "fuzz/targets/input.h"

static void fence(void) {
  if (!igh_has_device()) cr_skip_test("IG_NO_DEVICE: needs a GPU");
  igh_fence_device();
}

static char *address_of(const igh_tensor *tensor, int64_t index) {
  int64_t position[4];
  igh_tensor_position(&tensor->view, index, position);
  float *element = tensor->view.data;
  for (int axis = 0; axis < 4; axis++) element += position[axis] * tensor->view.strides[axis];
  return (char *)element;
}

Test(fences, elements_lie_where_the_strides_say_in_any_drawn_layout) {
  fence();
  const igh_memory *memory = igh_memory_of(IG_CUDA);
  const ig_tensor shape = ig_tensor4(NULL, IG_F32, 2, 3, 4, 5);
  igh_random random = {1};
  int far_layouts = 0;
  for (int trial = 0; trial < 100; trial++) {
    uint64_t bytes[8];
    for (int i = 0; i < 8; i++) bytes[i] = igh_random_bits(&random);
    igh_layout layout =
        igf_layout(&(igf_input){(uint8_t *)bytes, sizeof bytes}, &shape, IGF_DISTINCT);
    far_layouts += layout.far_bytes != 0;
    igh_tensor tensor = igh_tensor_new(IG_CUDA, shape, &layout);
    for (int i = 0; i < tensor.count; i++) igh_tensor_set(&tensor, i, i);
    igh_tensor_upload(&tensor);
    /* The device itself moves the last element to the front, and zeroes its place. */
    memory->enqueue_copy(NULL, address_of(&tensor, 0), address_of(&tensor, tensor.count - 1), 4);
    memory->enqueue_fill(NULL, address_of(&tensor, tensor.count - 1), 0, 4);
    cr_assert_null(memory->sync());
    cr_assert(igh_tensor_download(&tensor), "trial %d", trial);
    for (int i = 0; i < tensor.count; i++) {
      int64_t last = tensor.count - 1;
      double want = (double)(i == 0 || i == last ? last - i : i);
      cr_assert_eq(igh_tensor_get(&tensor, i), want, "trial %d, element %d", trial, i);
    }
    igh_tensor_free(&tensor);
  }
  cr_assert_gt(far_layouts, 0);
}

Test(fences, a_gap_between_rows_is_watched) {
  fence();
  igh_tensor tensor =
      igh_tensor_new(IG_CUDA, ig_tensor2(NULL, IG_F32, 2, 4), &(igh_layout){.pad = {4}});
  char *gap = address_of(&tensor, 3) + sizeof(float);
#ifdef IGT_ADDRESS_SANITIZER
  cr_assert(__asan_address_is_poisoned(gap));
  cr_assert_not(__asan_address_is_poisoned(gap - 1));
  cr_assert(igh_tensor_download(&tensor));
  cr_assert(__asan_address_is_poisoned(gap));
#else
  igh_memory_of(IG_CUDA)->enqueue_fill(NULL, gap, 0, 1);
  cr_assert_null(igh_memory_of(IG_CUDA)->sync());
  cr_assert_not(igh_tensor_download(&tensor));
#endif
  igh_tensor_free(&tensor);
}

Test(fences, the_chosen_end_meets_a_page_boundary) {
  fence();
  size_t page = igh_fences_of(IG_CUDA)->page_bytes;
  for (int at_start = 0; at_start < 2; at_start++) {
    igh_tensor tensor = igh_tensor_new(IG_CUDA, ig_tensor1(NULL, IG_F32, 12),
                                       &(igh_layout){.flush_start = at_start});
    char *edge = at_start ? address_of(&tensor, 0) : address_of(&tensor, 11) + sizeof(float);
    cr_assert_eq((uintptr_t)edge % page, 0);
#ifdef IG_SIMULATED
    /* The system tells what is unmapped, without a crash. */
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    cr_assert_eq(write(ends[1], edge - !at_start, 1), 1);
    cr_assert_eq(write(ends[1], edge - at_start, 1), -1);
#endif
    igh_tensor_free(&tensor);
  }
}

Test(draws, stay_in_range_and_give_the_least_once_empty) {
  igh_random random = {2};
  int edges = 0;
  for (int trial = 0; trial < 1000; trial++) {
    uint64_t bytes = igh_random_bits(&random);
    igf_input input = {(uint8_t *)&bytes, sizeof bytes};
    int64_t extent = igf_extent(&input, 3, 400);
    int64_t value = igf_between(&input, -5, 70000);
    cr_assert(extent >= 3 && extent <= 400 && value >= -5 && value <= 70000);
    edges += (extent + 1) % 64 <= 2;
    cr_assert_eq(input.size, 0);
    cr_assert_eq(igf_extent(&input, 3, 400), 3);
    cr_assert_eq(igf_between(&input, INT64_MIN, INT64_MAX), INT64_MIN);
    cr_assert_not(igf_one_in(&input, 2));
  }
  cr_assert_gt(edges, 300);
}
