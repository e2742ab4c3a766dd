#include "support/memory.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

void igh_die(const char *what, const char *why) {
  warnx("%s: %s", what, why);
  abort();
}

void *igh_calloc(int64_t count, size_t size) {
  void *data = calloc(count > 0 ? (size_t)count : 1, size);
  if (!data) igh_die("calloc", "out of memory");
  return data;
}

void *igh_malloc(int64_t count, size_t size) {
  void *data = reallocarray(NULL, count > 0 ? (size_t)count : 1, size);
  if (!data) igh_die("malloc", "out of memory");
  return data;
}

static void *host_alloc(size_t bytes) {
  void *data = NULL;
  /* Not aligned_alloc: rounding the size up would hide an overrun from the sanitizers. */
  if (posix_memalign(&data, IGH_ALIGNMENT, bytes ? bytes : 1)) igh_die("alloc", "out of memory");
  return data;
}

static void host_copy(void *to, const void *from, size_t bytes) {
  if (bytes) memcpy(to, from, bytes);
}

static void host_fill(void *to, int byte, size_t bytes) {
  if (bytes) memset(to, byte, bytes);
}

static const char *host_sync(void) { return NULL; }
static void *host_stream_new(void) { return NULL; }
static void host_stream_free(void *stream) { (void)stream; }

static void host_enqueue_copy(void *stream, void *to, const void *from, size_t bytes) {
  (void)stream;
  host_copy(to, from, bytes);
}

static void host_enqueue_fill(void *stream, void *to, int byte, size_t bytes) {
  (void)stream;
  host_fill(to, byte, bytes);
}

static const igh_memory *replacement;

void igh_replace_device_memory(const igh_memory *memory) { replacement = memory; }

const igh_memory *igh_memory_of(ig_backend backend) {
  static const igh_memory host = {.alloc = host_alloc,
                                  .free = free,
                                  .upload = host_copy,
                                  .download = host_copy,
                                  .fill = host_fill,
                                  .sync = host_sync,
                                  .stream_new = host_stream_new,
                                  .stream_free = host_stream_free,
                                  .enqueue_copy = host_enqueue_copy,
                                  .enqueue_fill = host_enqueue_fill};
  if (backend == IG_CPU) return &host;
  return replacement ? replacement : igh_device_memory();
}
