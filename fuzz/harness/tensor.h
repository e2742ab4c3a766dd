/* A test tensor: strided storage in a backend's memory, and a row-major mirror on the host.
 *
 * Every byte of new storage and of a new mirror is IGH_POISON, which reads as NaN in each float
 * type and as -1 in an id. Bytes before, between and after the elements must keep that value. */
#ifndef IGH_TENSOR_H
#define IGH_TENSOR_H

#include "fuzz/harness/region.h"
#include "support/random.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IGH_POISON = 0xff };

/* All zeros is row-major, aligned and without gaps. */
typedef struct {
  int order[4];       /* the axes, outermost first: {0, 2, 1, 3} stores [B,S,H,D] as [B,H,S,D] */
  int64_t pad[4];     /* elements added to each axis's stride */
  unsigned flip;      /* bit a: axis a has a negative stride */
  unsigned broadcast; /* bit a: axis a has stride 0 */
  int64_t misalign;   /* elements from an aligned address to the lowest one */
  bool flush_start;   /* in fenced memory, the start meets an unmapped page, not the end */
  /* If not 0, far_axis has a stride of this many bytes, a multiple of IGH_PITCH_UNIT. Fenced memory
   * maps only what the elements need, so this can be many gigabytes. */
  int64_t far_bytes;
  int far_axis;
} igh_layout;

typedef struct igh_storage igh_storage;

/* All zeros is an absent tensor, which every function below accepts. */
typedef struct {
  ig_tensor view; /* what the library is given */
  void *host;     /* `count` elements of view.dtype */
  int64_t count;
  igh_storage *storage;
} igh_tensor;

/* Takes the dtype and shape of `like`, such as ig_tensor2(NULL, IG_F32, 4, 8). A NULL layout is all
 * zeros. */
igh_tensor igh_tensor_new(ig_backend backend, ig_tensor like, const igh_layout *layout);
/* Makes `count` tensors as consecutive slices along `axis` of one, as in a packed QKV. They agree
 * in dtype and on the other axes. */
void igh_tensor_new_interleaved(ig_backend backend, const ig_tensor *like, int count, int axis,
                                const igh_layout *layout, igh_tensor *tensors);
void igh_tensor_free(igh_tensor *tensor);

size_t igh_tensor_bytes(const igh_tensor *tensor); /* of the mirror */
/* The mirror, by row-major index. */
double igh_tensor_get(const igh_tensor *tensor, int64_t index);
void igh_tensor_set(igh_tensor *tensor, int64_t index, double value);
/* mean + spread * normal, a function of `random` and the position, whatever the shape. */
void igh_tensor_randomise(igh_tensor *tensor, igh_random random, double mean, double spread);
/* The position of a row-major index; axes past ndim get 0. */
void igh_tensor_position(const ig_tensor *view, int64_t index, int64_t position[4]);

/* Mirror to storage. Where elements share an address the first wins, in the mirror too. */
void igh_tensor_upload(igh_tensor *tensor);
/* Makes the elements and the mirror IGH_POISON again. */
void igh_tensor_poison(igh_tensor *tensor);
/* Storage to mirror; sync first. False if a byte outside the elements has changed. */
bool igh_tensor_download(igh_tensor *tensor);
/* The same, and tells whether the mirror held those elements already. */
bool igh_tensor_download_input(igh_tensor *tensor, bool *unchanged);
/* Whether the mirror holds nothing but IGH_POISON. */
bool igh_tensor_is_poison(const igh_tensor *tensor);
/* The first index at which two mirrors of one shape and dtype differ in bits, or -1. */
int64_t igh_tensor_first_difference(const igh_tensor *a, const igh_tensor *b);

#ifdef __cplusplus
}
#endif
#endif
