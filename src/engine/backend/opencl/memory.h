/* The device's memory. A buffer is a cl_mem. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_MEMORY_H
#define RECURD_ENGINE_BACKEND_OPENCL_MEMORY_H

#include "engine/backend/opencl/device.h"

/* Fills in the back end's memory, and takes `slice_sums`. */
bool opencl_open_memory(struct opencl *cl, struct error *error);

#endif
