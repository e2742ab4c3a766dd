/* What a call leaves for ig_last_error and ig_last_kernels, per thread. */
#ifndef IG_CORE_BASE_REPORT_H
#define IG_CORE_BASE_REPORT_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Starts a public call: empties both texts. */
void ig_report_reset(void);
/* Sets the error text and returns `status`. */
ig_status ig_fail(ig_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Appends one entry to the kernel text. */
void ig_note_kernels(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Take back what was appended to it between the two. */
size_t ig_count_notes(void);
void ig_keep_notes(size_t count);

#define IG_TRY(call)                                  \
  do {                                                \
    const ig_status ig_try_status = (call);           \
    if (ig_try_status != IG_OK) return ig_try_status; \
  } while (0)

#ifdef __cplusplus
}
#endif
#endif
