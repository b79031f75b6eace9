/* The launches for convolution and pooling. */
#ifndef RECURD_ENGINE_BACKEND_GPU_CONVOLUTION_H
#define RECURD_ENGINE_BACKEND_GPU_CONVOLUTION_H

#include "engine/backend/gpu/queue.h"

void plan_convolution(struct instruction *instruction);
bool queue_convolution(struct gpu_queue *queue, const struct instruction *instruction,
                       const struct span *operands, struct span scratch);

#endif
