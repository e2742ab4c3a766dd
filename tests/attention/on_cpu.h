/* Runs of the reference, for the tests that spoil a result and expect a check to fail. */
#ifndef IG_TESTS_ATTENTION_ON_CPU_H
#define IG_TESTS_ATTENTION_ON_CPU_H

#include "fuzz/harness/attention_cut.h"

igh_attention *run_on_cpu(const igh_attention_case *c);

/* Cuts the second sequence into two packed, paged chunks. The result has yet to be run. */
igh_attention *cut_in_two_on_cpu(const igh_attention *whole, igh_cut *cut);

#endif
