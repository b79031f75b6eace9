/* Has the driver compile the kernels, once for each version of it and of them. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_PROGRAM_H
#define RECURD_ENGINE_BACKEND_OPENCL_PROGRAM_H

#include "engine/backend/opencl/device.h"

/* Sets `program` and `kernels`, from the cache if it can. */
bool opencl_build(struct opencl *cl, struct diagnosis *diagnosis, struct error *error);
extern const char *const opencl_kernel_names[OPENCL_KERNEL_COUNT];

#endif
