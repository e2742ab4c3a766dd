#include "documents.h"

#include <string.h>

/* Not isspace, whose answer follows the locale. */
static bool is_white(unsigned char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static bool ends_blank_line(train_splitter *splitter, const unsigned char *bytes, int64_t at) {
  const bool after_cr = at > 0 && bytes[at - 1] == '\r';
  if (!is_white(bytes[at])) splitter->line_ends = 0;
  if (bytes[at] == '\r' || (bytes[at] == '\n' && !after_cr)) splitter->line_ends++;
  return splitter->line_ends >= 2;
}

static bool ends_delimiter(const train_splitter *splitter, const unsigned char *bytes, int64_t at) {
  const size_t length = strlen(splitter->delimiter);
  const int64_t first = at + 1 - (int64_t)length;
  return first >= splitter->start && memcmp(bytes + first, splitter->delimiter, length) == 0;
}

bool train_starts_document(train_splitter *splitter, const unsigned char *bytes, int64_t at) {
  const bool is_text = !is_white(bytes[at]);
  const bool starts = is_text && splitter->ended;
  if (starts) {
    splitter->start = at;
    splitter->ended = false;
  }
  splitter->has_text |= is_text;
  if (splitter->has_text && !splitter->ended) {
    splitter->ended = splitter->delimiter ? ends_delimiter(splitter, bytes, at)
                                          : ends_blank_line(splitter, bytes, at);
  }
  return starts;
}
