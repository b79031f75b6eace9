/* Queues one instruction: a layer that cuDNN runs, or else kernels of ours and cuBLAS's products.
 */
#ifndef RECURD_ENGINE_BACKEND_CUDA_EXECUTE_H
#define RECURD_ENGINE_BACKEND_CUDA_EXECUTE_H

#include "engine/backend/backend.h"

bool cuda_execute(struct backend *backend, const struct instruction *instruction,
                  const struct span *operands, struct span scratch, struct error *error);

#endif
