/* What a fuzz target defines, and what it may call. ig_add_fuzzer links the rest.
 *
 *   void igf_target(igf_input *input) {
 *     int64_t n = igf_extent(input, 0, 300);
 *     igh_say(igf_call(), "my_kernel n=%lld\n", (long long)n);
 *     ... make igh_tensors, call, sync, download ...
 *     igf_launched();
 *     if (!right) igf_fail("my_kernel: wrong sum\n");
 *   }
 *
 * The device's tensors and workspaces are fenced (fuzz/harness/region.h). */
#ifndef IGF_TARGET_H
#define IGF_TARGET_H

#include "fuzz/harness/text.h"
#include "fuzz/targets/input.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tries one input. It must depend on nothing else, so that a finding replays. */
void igf_target(igf_input *input);

/* The decoded call, empty at each input's start. Add lines before running what they describe:
 * however the process then ends, they are printed with the command that replays the input. */
igh_text *igf_call(void);
/* Ends the process with a finding. */
__attribute__((noreturn)) void igf_fail(const char *report);
/* Counts this input as one that launched a kernel, unless the simulator saw none. */
void igf_launched(void);
/* Counts this input as one that was cut into chunks, and kept its bits. */
void igf_count_cut(void);
/* The simulator's schedule, multiprocessors and architecture, where 0 is the default. Each input
 * starts from all zeros. On a GPU this does nothing. */
void igf_machine(uint64_t seed, int sms, int arch);

#ifdef __cplusplus
}
#endif
#endif
