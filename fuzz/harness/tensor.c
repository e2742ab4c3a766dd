#include "fuzz/harness/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "support/element.h"
#include "support/memory.h"

enum { PARALLEL_FROM = 1 << 18 };

struct igh_storage {
  igh_region region;
  ig_tensor whole; /* the tensors together */
  int users;
};

static int64_t element_count(const ig_tensor *view) {
  int64_t count = view->ndim > 0;
  for (int axis = 0; axis < view->ndim; axis++) count *= view->shape[axis];
  return count;
}

size_t igh_tensor_bytes(const igh_tensor *tensor) {
  return (size_t)tensor->count * igh_dtype_bytes(tensor->view.dtype);
}

void igh_tensor_position(const ig_tensor *view, int64_t index, int64_t position[4]) {
  for (int axis = 3; axis >= 0; axis--) {
    int64_t extent = axis < view->ndim ? view->shape[axis] : 1;
    position[axis] = 0;
    /* Divisions are slow, and most would change nothing. */
    if (extent == 1 || index == 0) continue;
    position[axis] = index % extent;
    index /= extent;
  }
}

/* Sets the strides and the region's shape, and gives the bytes from its data to element 0. */
static int64_t lay_out(ig_tensor *view, const igh_layout *layout, igh_region *region) {
  bool permuted = layout->order[0] != layout->order[1];
  int64_t size = (int64_t)igh_dtype_bytes(view->dtype);
  int64_t step = 1;
  int64_t span = 1;
  int64_t origin = 0;
  for (int rank = 3; rank >= 0; rank--) {
    int axis = permuted ? layout->order[rank] : rank;
    if (axis >= view->ndim) continue;
    view->strides[axis] = 0;
    if (layout->broadcast >> axis & 1) continue;
    int64_t extent = view->shape[axis] > 0 ? view->shape[axis] : 1;
    int64_t stride = step + layout->pad[axis];
    if (layout->far_bytes && axis == layout->far_axis) {
      stride = layout->far_bytes / size;
      region->pieces = extent;
      region->pitch = (size_t)layout->far_bytes;
    } else {
      span += stride * (extent - 1);
      step = stride * extent;
    }
    view->strides[axis] = layout->flip >> axis & 1 ? -stride : stride;
    if (view->strides[axis] < 0) origin += stride * (extent - 1);
  }
  region->bytes = (size_t)(span * size);
  region->misalign = (size_t)(layout->misalign * size);
  region->flush_start = layout->flush_start;
  return origin * size;
}

typedef enum { TO_IMAGE, FROM_IMAGE, POISON_IMAGE, ALLOW } transfer;

static inline void move(transfer how, char *stored, char *mirror, size_t at, size_t bytes) {
  if (how == TO_IMAGE) memcpy(stored, mirror + at, bytes);
  if (how == FROM_IMAGE) memcpy(mirror + at, stored, bytes);
  if (how == POISON_IMAGE) memset(stored, IGH_POISON, bytes);
}

/* Moves `count` elements that lie `step` bytes apart in the image, from the last to the first. */
static inline void move_apart(transfer how, char *stored, int64_t step, char *mirror, size_t at,
                              int64_t count, size_t size) {
  for (int64_t i = count - 1; i >= 0; i--) {
    move(how, stored + i * step, mirror, at + (size_t)i * size, size);
  }
}

static bool is_broadcast(const ig_tensor *view) {
  for (int axis = 0; axis < view->ndim; axis++) {
    if (!view->strides[axis]) return true;
  }
  return false;
}

/* Visits a view's elements in `image`, a host copy of the storage, from the last to the first. */
static void visit(const igh_storage *storage, const ig_tensor *view, char *image, char *mirror,
                  transfer how) {
  int64_t count = element_count(view);
  if (!count) return;
  int64_t size = (int64_t)igh_dtype_bytes(view->dtype);
  int64_t width = view->shape[view->ndim - 1];
  int64_t step = view->strides[view->ndim - 1];
  int64_t run = step == 1 ? width : 1;
  const bool is_far = storage->region.pitch && (size_t)llabs(step * size) >= storage->region.pitch;
  const bool moves_apart = step != 1 && !is_far && how != ALLOW && (size == 2 || size == 4);
#pragma omp parallel for if (count >= PARALLEL_FROM && !is_broadcast(view) && how != ALLOW)
  for (int64_t first = count - width; first >= 0; first -= width) {
    int64_t position[4];
    igh_tensor_position(view, first, position);
    int64_t offset = 0;
    for (int axis = 0; axis < view->ndim; axis++) offset += position[axis] * view->strides[axis];
    if (moves_apart) {
      /* With a constant size, each element takes one instruction instead of a call. */
      char *stored =
          image + igh_region_image_offset(&storage->region, (char *)view->data + offset * size);
      if (size == 2) move_apart(how, stored, 2 * step, mirror, (size_t)first * 2, width, 2);
      if (size == 4) move_apart(how, stored, 4 * step, mirror, (size_t)first * 4, width, 4);
      continue;
    }
    for (int64_t i = width - run; i >= 0; i -= run) {
      const char *address = (char *)view->data + (offset + i * step) * size;
      if (how == ALLOW) {
        igh_region_allow(&storage->region, address, (size_t)(run * size));
      } else {
        move(how, image + igh_region_image_offset(&storage->region, address), mirror,
             (size_t)((first + i) * size), (size_t)(run * size));
      }
    }
  }
}

/* Forbids all but the elements, where the memory can. */
static void fence(const igh_storage *storage) {
  if (!storage->region.fences->set_access) return;
  igh_region_forbid(&storage->region);
  visit(storage, &storage->whole, NULL, NULL, ALLOW);
}

static igh_storage *storage_new(ig_backend backend, ig_tensor whole, const igh_layout *layout) {
  igh_storage *storage = igh_calloc(1, sizeof *storage);
  int64_t origin = lay_out(&whole, layout, &storage->region);
  igh_region_open(backend, &storage->region);
  igh_region_fill(&storage->region, IGH_POISON);
  storage->whole = whole;
  storage->whole.data = igh_region_data(&storage->region) + origin;
  fence(storage);
  return storage;
}

void igh_tensor_new_interleaved(ig_backend backend, const ig_tensor *like, int count, int axis,
                                const igh_layout *layout, igh_tensor *tensors) {
  ig_tensor whole = like[0];
  for (int i = 1; i < count; i++) whole.shape[axis] += like[i].shape[axis];
  igh_storage *storage = storage_new(backend, whole, layout ? layout : &(igh_layout){0});
  storage->users = count;
  size_t size = igh_dtype_bytes(whole.dtype);
  int64_t start = 0;
  for (int i = 0; i < count; i++) {
    ig_tensor view = storage->whole;
    view.shape[axis] = like[i].shape[axis];
    if (view.shape[axis])
      view.data = (char *)view.data + start * view.strides[axis] * (int64_t)size;
    start += view.shape[axis];
    tensors[i] = (igh_tensor){.view = view, .count = element_count(&view), .storage = storage};
    tensors[i].host = igh_malloc(tensors[i].count, size);
    memset(tensors[i].host, IGH_POISON, igh_tensor_bytes(&tensors[i]));
  }
}

igh_tensor igh_tensor_new(ig_backend backend, ig_tensor like, const igh_layout *layout) {
  igh_tensor tensor = {0};
  if (like.ndim) igh_tensor_new_interleaved(backend, &like, 1, 0, layout, &tensor);
  return tensor;
}

void igh_tensor_free(igh_tensor *tensor) {
  if (tensor->storage && --tensor->storage->users == 0) {
    igh_region_close(&tensor->storage->region);
    free(tensor->storage);
  }
  free(tensor->host);
  *tensor = (igh_tensor){0};
}

double igh_tensor_get(const igh_tensor *tensor, int64_t index) {
  return igh_load(tensor->view.dtype, tensor->host, index);
}

void igh_tensor_set(igh_tensor *tensor, int64_t index, double value) {
  igh_store(tensor->view.dtype, tensor->host, index, value);
}

void igh_tensor_randomise(igh_tensor *tensor, igh_random random, double mean, double spread) {
  if (!tensor->count) return;
  int last = tensor->view.ndim - 1;
  int64_t width = tensor->view.shape[last];
#pragma omp parallel for if (tensor->count >= PARALLEL_FROM)
  for (int64_t first = 0; first < tensor->count; first += width) {
    int64_t position[4];
    igh_tensor_position(&tensor->view, first, position);
    igh_random row = random;
    for (int axis = 0; axis < last; axis++) row = igh_random_fork(row, (uint64_t)position[axis]);
    for (int64_t i = 0; i < width; i++) {
      igh_tensor_set(tensor, first + i, mean + spread * igh_random_normal(&row));
    }
  }
}

static bool all_poison(const void *data, size_t bytes) {
  const unsigned char *first = data;
  return !bytes || (*first == IGH_POISON && !memcmp(first, first + 1, bytes - 1));
}

/* Whether the storage is the mirror with guards round it, so that no image is needed. */
static bool is_dense(const igh_tensor *tensor) {
  int64_t step = 1;
  for (int axis = tensor->view.ndim - 1; axis >= 0; axis--) {
    if (tensor->view.strides[axis] != step) return false;
    step *= tensor->view.shape[axis];
  }
  return igh_tensor_bytes(tensor) == tensor->storage->region.bytes &&
         tensor->storage->region.pieces == 1;
}

void igh_tensor_upload(igh_tensor *tensor) {
  const igh_storage *storage = tensor->storage;
  if (!tensor->count) return;
  if (is_dense(tensor)) {
    storage->region.memory->upload(tensor->view.data, tensor->host, igh_tensor_bytes(tensor));
    return;
  }
  char *image = igh_region_download(&storage->region);
  visit(storage, &tensor->view, image, tensor->host, TO_IMAGE);
  if (is_broadcast(&tensor->view)) visit(storage, &tensor->view, image, tensor->host, FROM_IMAGE);
  igh_region_upload(&storage->region, image);
  fence(storage);
  free(image);
}

void igh_tensor_poison(igh_tensor *tensor) {
  if (!tensor->count) return;
  memset(tensor->host, IGH_POISON, igh_tensor_bytes(tensor));
  if (is_dense(tensor)) {
    tensor->storage->region.memory->fill(tensor->view.data, IGH_POISON, igh_tensor_bytes(tensor));
  } else {
    igh_tensor_upload(tensor);
  }
}

bool igh_tensor_download(igh_tensor *tensor) {
  const igh_storage *storage = tensor->storage;
  if (!storage) return true;
  if (is_dense(tensor)) {
    storage->region.memory->download(tensor->host, tensor->view.data, igh_tensor_bytes(tensor));
    bool intact = igh_region_margins_hold(&storage->region, IGH_POISON);
    fence(storage);
    return intact;
  }
  char *image = igh_region_download(&storage->region);
  visit(storage, &tensor->view, image, tensor->host, FROM_IMAGE);
  visit(storage, &storage->whole, image, NULL, POISON_IMAGE);
  bool intact = all_poison(image, igh_region_image_bytes(&storage->region));
  fence(storage);
  free(image);
  return intact;
}

bool igh_tensor_download_input(igh_tensor *tensor, bool *unchanged) {
  const size_t bytes = igh_tensor_bytes(tensor);
  igh_tensor found = *tensor;
  found.host = igh_malloc((int64_t)bytes, 1);
  const bool intact = igh_tensor_download(&found);
  *unchanged = !bytes || !memcmp(found.host, tensor->host, bytes);
  if (!*unchanged) memcpy(tensor->host, found.host, bytes);
  free(found.host);
  return intact;
}

bool igh_tensor_is_poison(const igh_tensor *tensor) {
  return all_poison(tensor->host, igh_tensor_bytes(tensor));
}

int64_t igh_tensor_first_difference(const igh_tensor *a, const igh_tensor *b) {
  if (!a->count || !memcmp(a->host, b->host, igh_tensor_bytes(a))) return -1;
  size_t at = 0;
  while (((const char *)a->host)[at] == ((const char *)b->host)[at]) at++;
  return (int64_t)(at / igh_dtype_bytes(a->view.dtype));
}
