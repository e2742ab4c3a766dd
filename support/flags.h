/* Numbers on a command line. Leading blanks and a sign are allowed, and nothing may follow. */
#ifndef IGH_FLAGS_H
#define IGH_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

/* A program's own way to print one line, as printf would, and end. It must not return. */
typedef void igh_refuse(const char *format, ...);

/* A decimal number from `least` to `most`. False if the text is anything else. */
bool igh_read_whole(const char *text, uint64_t least, uint64_t most, uint64_t *value);

/* These refuse a bad text with a line that gives the name, the range and the text. */

uint64_t igh_whole_flag(igh_refuse *refuse, const char *name, const char *text, uint64_t least,
                        uint64_t most);

typedef struct {
  double low, high;
  bool without_low, without_high;
} igh_interval;

/* It takes any spelling that strtod does. */
double igh_real_flag(igh_refuse *refuse, const char *name, const char *text, igh_interval range);

#endif
