/* The CUDA back end: the driver, cuBLAS and cuDNN 9, all found at run time. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_BACKEND_H
#define RECURD_ENGINE_BACKEND_CUDA_BACKEND_H

#include "engine/backend/gpu/gpu.h"

/* ERROR_NOT_FOUND means that the machine has no NVIDIA driver, or no such GPU. Run the self-check
 * before use. */
struct backend *cuda_open(struct gpu_options options, struct error *error);

/* Opening runs this same program as `PROGRAM probe-libraries ...`, and the program must then call
 * this with the arguments that follow. */
#define CUDA_PROBE_COMMAND "probe-libraries"
int cuda_probe_main(int count, char **arguments);

#endif
