/* A user's own fuzz target may include this header by its earlier path. */
#include "fuzz/harness/fences.h"
#include "support/memory.h"
