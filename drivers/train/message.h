/* The trainer's errors, and text from outside made safe for a terminal. */
#ifndef TRAIN_MESSAGE_H
#define TRAIN_MESSAGE_H

#include <stdbool.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes what the locale can print as it is, and every other byte as \xHH. With `keep_layout`, tabs
 * and line ends pass too. */
void train_print_escaped(FILE *out, const char *bytes, size_t count, bool keep_layout);

/* Prints one line on stderr and exits with status 1. */
__attribute__((noreturn, format(printf, 1, 2))) void train_fail(const char *format, ...);

/* Gives train_fail's line to `handler` instead of train_print_error. */
void train_handle_failures(void (*handler)(const char *line));
void train_print_error(const char *line);

/* Zeroed host memory for free(); never NULL. */
void *train_calloc(size_t count, size_t size);

#ifdef __cplusplus
}
#endif
#endif
