#include "fuzz/harness/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void igh_say(igh_text *text, const char *format, ...) {
  char *end = text->data + text->length;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(end, sizeof text->data - text->length, format, arguments);
  va_end(arguments);
  text->length += strlen(end);
}
