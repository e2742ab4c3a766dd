#include <criterion/criterion.h>

#include "drivers/train/documents.h"

/* `marked` is a text with a ^ before the start of each document but the first. */
static void expect_starts(const char *delimiter, const char *marked) {
  unsigned char bytes[64] = {0};
  train_splitter splitter = {.delimiter = delimiter};
  int64_t at = 0;
  for (const char *next = marked; *next; next++, at++) {
    const bool starts = *next == '^';
    next += starts;
    bytes[at] = (unsigned char)*next; /* no later byte is there yet, as in sampling */
    cr_expect_eq(train_starts_document(&splitter, bytes, at), starts, "byte %ld of '%s'", at,
                 marked);
  }
}

Test(documents, a_blank_line_divides_them_with_any_line_end) {
  expect_starts(NULL, "a\nb\n\n^c\nd\n\n^e");
  expect_starts(NULL, "a\r\nb\r\n\r\n^c\r\nd");
  expect_starts(NULL, "a\rb\r\r^c\rd");
  expect_starts(NULL, "a\r\n\n^b\n\r\n^c");
}

Test(documents, white_space_makes_none) {
  expect_starts(NULL, "\n\n\na\n \t\n\n\n  ^b\n  c\n\n\n");
  expect_starts("\n", "\na\n\n^b\r\n^c\n");
}

Test(documents, a_delimiter_replaces_the_blank_line) {
  expect_starts("<end>", "a\n\nb<end>^c<en<end>\r\n^d<end>\n");
  expect_starts("==", "a==^=b==^==^c");
  expect_starts("longer than the text", "a\n\nb");
}
