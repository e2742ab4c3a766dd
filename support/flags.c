#include "support/flags.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool igh_read_whole(const char *text, uint64_t least, uint64_t most, uint64_t *value) {
  char *end = NULL;
  errno = 0;
  *value = strtoull(text, &end, 10);
  /* strtoull wraps a negative number round to a large one, and reports no error. */
  const bool negative = *value != 0 && strchr(text, '-');
  return end != text && !*end && !errno && !negative && *value >= least && *value <= most;
}

uint64_t igh_whole_flag(igh_refuse *refuse, const char *name, const char *text, uint64_t least,
                        uint64_t most) {
  uint64_t value = 0;
  if (!igh_read_whole(text, least, most, &value)) {
    refuse("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", name, least, most,
           text);
  }
  return value;
}

/* NaN lies in no interval. */
static bool lies_in(double value, igh_interval range) {
  return (range.without_low ? value > range.low : value >= range.low) &&
         (range.without_high ? value < range.high : value <= range.high);
}

double igh_real_flag(igh_refuse *refuse, const char *name, const char *text, igh_interval range) {
  static const char *const joints[2][2] = {{"to", "to below"}, {"and at most", "and below"}};
  char *end = NULL;
  const double value = strtod(text, &end);
  if (end == text || *end || !lies_in(value, range)) {
    refuse("%s takes a number %s %.15g %s %.15g, not '%s'", name,
           range.without_low ? "above" : "from", range.low,
           joints[range.without_low][range.without_high], range.high, text);
  }
  return value;
}
