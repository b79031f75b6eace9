/* Turns one instruction into launches and products. */
#ifndef RECURD_ENGINE_BACKEND_GPU_EXECUTE_H
#define RECURD_ENGINE_BACKEND_GPU_EXECUTE_H

#include "engine/backend/gpu/queue.h"

/* A back end's `prepare` and `execute`, on our own kernels alone. */
bool gpu_prepare(struct backend *backend, struct instruction *instruction, struct error *error);
bool gpu_execute(struct gpu_queue *queue, const struct instruction *instruction,
                 const struct span *operands, struct span scratch);

struct gpu_product product_of(struct matmul_params p, const struct span *operands);

#endif
