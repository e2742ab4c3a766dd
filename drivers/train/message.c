#include "message.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

/* The length of the printable character at `bytes`, or 0. */
static size_t printable_length(const char *bytes, size_t count) {
  mbstate_t state = {0};
  wchar_t character = 0;
  const size_t length = mbrtowc(&character, bytes, count, &state);
  return length <= count && iswprint((wint_t)character) ? length : 0;
}

static size_t layout_length(const char *bytes, size_t count) {
  if (bytes[0] == '\n' || bytes[0] == '\t') return 1;
  return count >= 2 && bytes[0] == '\r' && bytes[1] == '\n' ? 2 : 0;
}

void train_print_escaped(FILE *out, const char *bytes, size_t count, bool keep_layout) {
  for (size_t at = 0; at < count;) {
    size_t length = printable_length(bytes + at, count - at);
    if (length == 0 && keep_layout) length = layout_length(bytes + at, count - at);
    if (length == 0) (void)fprintf(out, "\\x%02x", (unsigned char)bytes[at++]);
    at += fwrite(bytes + at, 1, length, out) == length ? length : count;
  }
}

void train_print_error(const char *line) {
  (void)fflush(stdout);
  (void)fputs("isograd-train: ", stderr);
  train_print_escaped(stderr, line, strlen(line), false);
  (void)fputc('\n', stderr);
}

static void (*failure_handler)(const char *line) = train_print_error;

void train_handle_failures(void (*handler)(const char *line)) { failure_handler = handler; }

void train_fail(const char *format, ...) {
  char line[8192];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  failure_handler(line);
  exit(EXIT_FAILURE);
}

void *train_calloc(size_t count, size_t size) {
  void *data = calloc(count ? count : 1, size);
  if (!data) train_fail("out of memory for %zu elements of %zu bytes", count, size);
  return data;
}
