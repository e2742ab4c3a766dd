/* llm.c's cuDNN attention and its encoder backward, on isograd. The signatures are llm.c's, so they
 * have C++ linkage and return nothing: a failure prints its reason and ends the program.
 *
 * All calls share one workspace, so they take one device, and one stream at a time. */
#ifndef ISOGRAD_LLMC_SHIM_H
#define ISOGRAD_LLMC_SHIM_H

#include <cuda_runtime_api.h>

#if defined(ENABLE_FP32)
using floatX = float;
#define ISOGRAD_LLMC_DTYPE IG_F32
#elif defined(ENABLE_FP16)
#include <cuda_fp16.h>
using floatX = __half;
#define ISOGRAD_LLMC_DTYPE IG_F16
#else
#include <cuda_bf16.h>
using floatX = __nv_bfloat16;
#define ISOGRAD_LLMC_DTYPE IG_BF16
#endif

void create_cudnn();
void destroy_cudnn();

/* Causal, with scale 1 / sqrt(HS), where HS is C / NH. */
void attention_forward_cudnn(floatX *out,  /* out (B, T, NH, HS) */
                             float *stats, /* out (B, NH, T); null for inference */
                             floatX *inp,  /* (B, T, 3, NH, HS) */
                             int B, int T, int NH, int C, cudaStream_t stream);

void attention_backward_cudnn(floatX *dqkvr,                         /* out (B, T, 3, NH, HS) */
                              floatX *dout,                          /* (B, T, NH, HS) */
                              floatX *qkvr, floatX *o, float *stats, /* as the forward left them */
                              int B, int T, int NH, int C, cudaStream_t stream);

/* Adds dout[b, t] to dwte[inp[b, t]] and to dwpe[t]. The three scratch buffers are not used. */
void isograd_encoder_backward(floatX *dwte, /* (vocabulary, C) */
                              floatX *dwpe, /* (at least T, C) */
                              floatX *scratch, int *workload_indices, int4 *bucket_info,
                              const floatX *dout,    /* (B, T, C) */
                              const int *inp,        /* (B, T) */
                              const int *inputs_cpu, /* the same tokens in host memory */
                              int B, int T, int C, unsigned int seed, cudaStream_t stream);

#endif
