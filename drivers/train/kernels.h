/* What ops_cuda.c, products_cuda.c and kernels.cu share. */
#ifndef TRAIN_KERNELS_H
#define TRAIN_KERNELS_H

#include <cuda_runtime_api.h>

#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fails with `what` and CUDA's reason unless `error` is success. */
void train_check_cuda(cudaError_t error, const char *what);

/* Sets the ops that are kernels of our own. */
void train_set_kernels(train_ops *ops);
/* Starts cuBLAS, and sets the ops that it serves. */
void train_set_products(train_ops *ops);

#ifdef __cplusplus
}
#endif
#endif
