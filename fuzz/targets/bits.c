#define _GNU_SOURCE
#include "fuzz/targets/bits.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>

#include "support/hash.h"

static bool printing;
static const char *input_path = "";

void igf_start_bits(void) {
  printing = true;
  /* The loader only warns of a library that it cannot preload, and then takes the program's own. */
  Dl_info library;
  if (!dladdr(dlsym(RTLD_DEFAULT, "ig_version"), &library)) igh_die("dladdr", "no ig_version");
  printf("%s\n", library.dli_fname);
}

void igf_name_input(const char *path) { input_path = path; }

bool igf_prints_bits(void) { return printing; }

void igf_print_bits(const char *call, const char *output, igh_tensor *tensor) {
  if (!tensor->view.ndim) return;
  (void)igh_tensor_download(tensor);
  printf("%s\t%s\t%s\t%016" PRIx64 "\n", input_path, call, output,
         igh_hash(IGH_HASH_START, tensor->host, igh_tensor_bytes(tensor)));
}

void igf_print_refusal(const char *call) {
  printf("%s\t%s\trefused\t%s\n", input_path, call, ig_last_error());
}
