/* Prepares and queues one instruction, on cuDNN or else on kernels of ours and cuBLAS. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_EXECUTE_H
#define RECURD_ENGINE_BACKEND_CUDA_EXECUTE_H

#include "engine/backend/backend.h"

bool cuda_prepare(struct backend *backend, struct instruction *instruction, struct error *error);
void cuda_unprepare(struct backend *backend, struct instruction *instruction);
bool cuda_execute(struct backend *backend, const struct instruction *instruction,
                  const struct span *operands, struct span scratch, struct error *error);
bool cuda_execute_together(struct backend *backend, const struct located_instruction *located,
                           int count, struct error *error);

#endif
