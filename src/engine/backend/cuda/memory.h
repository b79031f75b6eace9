/* The GPU's memory, and pinned host memory. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_MEMORY_H
#define RECURD_ENGINE_BACKEND_CUDA_MEMORY_H

#include "engine/backend/cuda/device.h"

/* Fills in the back end's memory. */
bool cuda_open_memory(struct cuda *cuda, struct error *error);

#endif
