/* Lists every driver's devices, in an order that is the same in each worker. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_ENUMERATION_H
#define RECURD_ENGINE_BACKEND_OPENCL_ENUMERATION_H

#include "engine/backend/opencl/device.h"

/* Sets `device`, and lists the later GPUs. */
bool opencl_enumerate(struct opencl *cl, struct gpu_options options, struct error *error);

#endif
