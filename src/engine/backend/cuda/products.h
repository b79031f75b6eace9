/* Matrix products: small ones on our kernel, several in a launch, and the rest on cuBLAS. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_PRODUCTS_H
#define RECURD_ENGINE_BACKEND_CUDA_PRODUCTS_H

#include "engine/backend/gpu/queue.h"

/* The queue's `multiply`. */
bool cuda_multiply(struct gpu_queue *queue, const struct gpu_product *products, int count);

#endif
