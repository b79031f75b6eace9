/* The back end's `can_pair` and `execute_pair`: two small products, or two layers of one size on
 * the persistent kernel, share their launches. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_PAIRS_H
#define RECURD_ENGINE_BACKEND_CUDA_PAIRS_H

#include "engine/backend/backend.h"

bool cuda_can_pair(const struct backend *backend, const struct instruction *first,
                   const struct instruction *second);
bool cuda_execute_pair(struct backend *backend, const struct located_instruction pair[2],
                       struct error *error);

#endif
