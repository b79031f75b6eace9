/* The OpenCL 1.2 back end. Its loader is found at run time, and its driver compiles the kernels. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_BACKEND_H
#define RECURD_ENGINE_BACKEND_OPENCL_BACKEND_H

#include "engine/backend/gpu/gpu.h"

/* Devices are numbered over all drivers: discrete GPUs, built-in ones, those that recurd cannot
 * use, and then the rest. ERROR_NOT_FOUND means that there is no such device; it has no hint if the
 * remedy depends on the hardware. Run the self-check before use. */
struct backend *opencl_open(struct gpu_options options, struct error *error);

#endif
