/* A user's file, built four ways. Its own names are ones that a careless header would take. */
#ifdef WITH_CUDA
#include <cuda.h>
#include <cuda_runtime.h>
#endif

#define CHECK(call) ((call) == IG_OK)

#include "isograd.h"
#include "isograd.h" /* NOLINT(readability-duplicate-include): it must bear that */

#if defined(TRY) || defined(MIN) || defined(MAX) || defined(min) || defined(max)
#error "the header defines a macro that users have too"
#endif

static const float wait[2] = {3, 5}; /* <sys/wait.h> has a function of this name */
static const int32_t signal = 1;     /* and <signal.h> of this one */

#ifdef __cplusplus
extern "C" float GUEST(void);
#endif

/* Gathers wait[signal]. */
float GUEST(void) {
  static ig_context context;
  static ig_rows rows;
  static float value;
  context.size = sizeof context;
  context.backend = IG_CPU;
  rows.size = sizeof rows;
  rows.table = ig_tensor2(wait, IG_F32, 2, 1);
  rows.ids = ig_tensor1(&signal, IG_I32, 1);
  rows.values = ig_tensor2(&value, IG_F32, 1, 1);
  return CHECK(ig_gather(&context, &rows)) ? value : 0;
}
