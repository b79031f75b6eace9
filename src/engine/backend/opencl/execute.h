/* Launches kernels, and lays out products for those of products.cl. */
#ifndef RECURD_ENGINE_BACKEND_OPENCL_EXECUTE_H
#define RECURD_ENGINE_BACKEND_OPENCL_EXECUTE_H

#include "engine/backend/opencl/device.h"

struct gpu_queue opencl_queue(struct opencl *cl, struct error *error);
bool opencl_execute(struct backend *backend, const struct instruction *instruction,
                    const struct span *operands, struct span scratch, struct error *error);

#endif
