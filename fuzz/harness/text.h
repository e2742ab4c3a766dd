/* A report of bounded size: what does not fit is dropped. All zeros is empty. */
#ifndef IGH_TEXT_H
#define IGH_TEXT_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { IGH_TEXT_BYTES = 4096 };

typedef struct {
  size_t length;
  char data[IGH_TEXT_BYTES];
} igh_text;

__attribute__((format(printf, 2, 3))) void igh_say(igh_text *text, const char *format, ...);

#ifdef __cplusplus
}
#endif
#endif
