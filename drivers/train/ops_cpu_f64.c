/* The host's ops again, in f64. */
#define TRAIN_F64
#include "ops_cpu.c"  // NOLINT(bugprone-suspicious-include)
