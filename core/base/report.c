#include "core/base/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char error_text[384];
static _Thread_local char kernel_text[256];

void ig_report_reset(void) {
  error_text[0] = '\0';
  kernel_text[0] = '\0';
}

/* NOLINTBEGIN(clang-analyzer-valist.Uninitialized): misfires on a file that is built twice */
ig_status ig_fail(ig_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  (void)vsnprintf(error_text, sizeof error_text, format, values);
  va_end(values);
  return status;
}

void ig_note_kernels(const char *format, ...) {
  size_t used = strlen(kernel_text);
  if (used > 0 && used + 2 < sizeof kernel_text) {
    kernel_text[used++] = ',';
    kernel_text[used++] = ' ';
  }
  va_list values;
  va_start(values, format);
  (void)vsnprintf(kernel_text + used, sizeof kernel_text - used, format, values);
  va_end(values);
}
/* NOLINTEND(clang-analyzer-valist.Uninitialized) */

size_t ig_count_notes(void) { return strlen(kernel_text); }

void ig_keep_notes(size_t count) { kernel_text[count] = '\0'; }

const char *ig_last_error(void) { return error_text; }

const char *ig_last_kernels(void) { return kernel_text; }
