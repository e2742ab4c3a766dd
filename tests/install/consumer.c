/* A program that knows only the installed header. It needs neither a GPU nor the CUDA Toolkit. */
#include <err.h>
#include <isograd.h>
#include <stdio.h>
#include <string.h>

/* The library has inner functions of these names. It must not clash with these, or call them. */
void ig_fail(void) { errx(1, "the library called the program's ig_fail"); }
void cudaGetDevice(void) { errx(1, "the library called the program's cudaGetDevice"); }

int main(void) {
  char version[32];
  (void)snprintf(version, sizeof version, "%d.%d.%d", ig_version() / 10000,
                 ig_version() / 100 % 100, ig_version() % 100);
  if (strcmp(version, PACKAGE_VERSION) != 0)
    errx(1, "%s calls itself %s", PACKAGE_VERSION, version);

  /* Of two causal queries and one key, the first sees nothing. */
  const float inputs[2] = {3, 2};
  float o[2];
  uint32_t lse[2]; /* as bits, since this file may be built with -ffast-math */
  static char workspace[1 << 20];
  const ig_context context = {.size = sizeof context,
                              .backend = IG_CPU,
                              .workspace = workspace,
                              .workspace_bytes = sizeof workspace};
  ig_attention attention = {.size = sizeof attention,
                            .q = ig_tensor4(inputs, IG_F32, 1, 2, 1, 1),
                            .k = ig_tensor4(inputs, IG_F32, 1, 1, 1, 1),
                            .v = ig_tensor4(inputs, IG_F32, 1, 1, 1, 1),
                            .o = ig_tensor4(o, IG_F32, 1, 2, 1, 1),
                            .lse = ig_tensor3(lse, IG_F32, 1, 1, 2),
                            .mask = IG_MASK_CAUSAL};
  if (ig_attention_forward(&context, &attention) != IG_OK) errx(1, "%s", ig_last_error());
  if (o[0] != 0 || o[1] != 3 || lse[0] != 0xff800000) errx(1, "the attention is wrong");

  /* A library built with fast math would let this through. */
  memset(&attention.scale, 0xff, sizeof attention.scale);
  if (ig_attention_forward(&context, &attention) != IG_INVALID_ARGUMENT) errx(1, "NaN is accepted");

  const ig_status preloaded = ig_preload();
  if (preloaded != IG_OK && preloaded != IG_NO_DEVICE) errx(1, "%s", ig_last_error());
  printf("isograd %s works; ig_preload gives %s\n", version, ig_status_name(preloaded));
}
