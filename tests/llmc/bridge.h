/* The shim's C++ functions in one precision, for tests in C. */
#ifndef IGT_LLMC_BRIDGE_H
#define IGT_LLMC_BRIDGE_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  void (*create)(void);
  void (*destroy)(void);
  void (*forward)(void *out, float *stats, void *inp, int B, int T, int NH, int C, void *stream);
  void (*backward)(void *dqkvr, void *dout, void *qkvr, void *o, float *stats, int B, int T, int NH,
                   int C, void *stream);
  void (*encoder_backward)(void *dwte, void *dwpe, const void *dout, const int *inp,
                           const int *inputs_cpu, int B, int T, int C, unsigned seed, void *stream);
} igt_shim;

extern const igt_shim igt_shim_BF16, igt_shim_FP16, igt_shim_FP32;

#ifdef __cplusplus
}
#endif
#endif
