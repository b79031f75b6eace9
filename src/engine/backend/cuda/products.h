/* Matrix products: small ones on our kernel, several in a launch, and the rest on cuBLAS. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_PRODUCTS_H
#define RECURD_ENGINE_BACKEND_CUDA_PRODUCTS_H

#include "engine/backend/gpu/queue.h"

/* The queue's `multiply`. */
bool cuda_multiply(struct gpu_queue *queue, const struct gpu_product *products, int count);
/* The same for those of a layer's two directions, which have no bias and no repeats. Each of the
 * first half shares a call of cuBLAS with its twin in the second, if it can. */
bool cuda_multiply_twins(struct gpu_queue *queue, const struct gpu_product *products, int count);

#endif
