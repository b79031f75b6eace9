/* The libraries' status codes as errors. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_STATUS_H
#define RECURD_ENGINE_BACKEND_CUDA_STATUS_H

#include "engine/backend/cuda/device.h"

/* Each calls a library function, and turns its failure into an error that names it. */
#define DRIVER(cuda, error, function, ...)                                                         \
    driver_succeeded(cuda, (cuda)->api.function(__VA_ARGS__), #function, error)
#define CUBLAS(cuda, error, function, ...)                                                         \
    cublas_succeeded(cuda, (cuda)->api.function(__VA_ARGS__), #function, error)
#define CUDNN(cuda, error, function, ...)                                                          \
    cudnn_succeeded(cuda, (cuda)->api.function(__VA_ARGS__), #function, error)

/* Makes the error one of exhaustion, and adds who holds the GPU's memory. */
void explain_full_gpu(struct cuda *cuda, struct error *error);
bool driver_succeeded(struct cuda *cuda, CUresult result, const char *call, struct error *error);
bool cublas_succeeded(struct cuda *cuda, cublasStatus_t status, const char *call,
                      struct error *error);
bool cudnn_succeeded(struct cuda *cuda, cudnnStatus_t status, const char *call,
                     struct error *error);

#endif
