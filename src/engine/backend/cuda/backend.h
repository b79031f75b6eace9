/* The CUDA back end: the driver, cuBLAS and cuDNN 9, all found at run time. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_BACKEND_H
#define RECURD_ENGINE_BACKEND_CUDA_BACKEND_H

#include "engine/backend/cuda/probe_command.h"
#include "engine/backend/gpu/gpu.h"

/* ERROR_NOT_FOUND means that the machine has no NVIDIA driver, or no such GPU. Run the self-check
 * before use. */
struct backend *cuda_open(struct gpu_options options, struct error *error);

#endif
