/* Launches the kernel that cuts batches from data sets on the card. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_SAMPLES_H
#define RECURD_ENGINE_BACKEND_CUDA_SAMPLES_H

#include "engine/backend/backend.h"

bool cuda_cut_batches(struct backend *backend, const struct cut *cut, uint32_t steps,
                      struct span inputs, struct error *error);

#endif
