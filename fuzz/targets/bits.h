/* With --bits, a target judges nothing and prints a hash of each output, so that ./run bits can
 * compare two libraries. The first line is the library's file. The others have four fields, with
 * tabs between them:
 *
 *   INPUT  CALL  OUTPUT   HASH
 *   INPUT  CALL  refused  MESSAGE
 *
 * No two calls of one input have the same name. */
#ifndef IGF_BITS_H
#define IGF_BITS_H

#include "fuzz/harness/tensor.h"

bool igf_prints_bits(void);
/* Downloads the tensor, so sync first. An absent tensor prints nothing. */
void igf_print_bits(const char *call, const char *output, igh_tensor *tensor);
/* Gives the library's last error as the message. */
void igf_print_refusal(const char *call);

/* The session calls these. The path must last until the next input. */
void igf_start_bits(void);
void igf_name_input(const char *path);

#endif
