/* The shared GPU code's queue on CUDA: launches of our kernels, and cuBLAS's products. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_QUEUE_H
#define RECURD_ENGINE_BACKEND_CUDA_QUEUE_H

#include "engine/backend/cuda/device.h"

struct gpu_queue cuda_queue(struct cuda *cuda, struct error *error);

bool cuda_copy_directly(struct backend *backend, const struct copy *copies, int count,
                        struct error *error);

#endif
