/* Memory and streams for any backend: host memory for IG_CPU, the build's device for the others.
 * A failure here is the program's own, not a result, so it prints a reason and aborts. */
#ifndef IGH_MEMORY_H
#define IGH_MEMORY_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IGH_ALIGNMENT = 256 };

/* The operations of one kind of memory. Copies and fills are complete when they return, and do not
 * wait for streams made by stream_new. */
typedef struct {
  void *(*alloc)(size_t bytes); /* aligned to IGH_ALIGNMENT; never NULL */
  void (*free)(void *data);
  void (*upload)(void *to, const void *host, size_t bytes);
  void (*download)(void *host, const void *from, size_t bytes);
  void (*fill)(void *to, int byte, size_t bytes);
  /* Waits for every stream. NULL, or the error that a kernel met. */
  const char *(*sync)(void);

  void *(*stream_new)(void); /* not ordered against the default stream */
  void (*stream_free)(void *stream);
  void (*enqueue_copy)(void *stream, void *to, const void *from, size_t bytes);
  void (*enqueue_fill)(void *stream, void *to, int byte, size_t bytes);

  /* Graphs. These are NULL for memory whose calls run at once. */
  void (*capture_begin)(void *stream);
  void *(*capture_end)(void *stream);
  void (*graph_launch)(void *graph, void *stream);
  void (*graph_free)(void *graph);
  void (*reset)(void); /* destroys the device's context, and all that it holds; NULL likewise */
} igh_memory;

const igh_memory *igh_memory_of(ig_backend backend);
/* Makes igh_memory_of give `memory` for the device's backends. It must last. */
void igh_replace_device_memory(const igh_memory *memory);

/* Whether IG_CUDA can run here. This touches CUDA, so a forking runner calls it in the child. */
bool igh_has_device(void);
typedef struct {
  int arch; /* 10 * major + minor compute capability */
  size_t memory_bytes;
} igh_gpu;
/* Of the current device; all zeros in a build that is not for a GPU. */
igh_gpu igh_gpu_facts(void);
/* Defined by device_cuda.c or device_host.c, whichever the build chose. */
const igh_memory *igh_device_memory(void);

/* Zeroed host memory, to be given to free(); never NULL. */
void *igh_calloc(int64_t count, size_t size);
/* The same without the zeros. */
void *igh_malloc(int64_t count, size_t size);
__attribute__((noreturn)) void igh_die(const char *what, const char *why);

#ifdef __cplusplus
}
#endif
#endif
