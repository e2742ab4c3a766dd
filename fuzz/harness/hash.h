/* A user's own fuzz target may include this header by its earlier path. */
#include "support/hash.h"
