/* A fused instruction is one launch. */
#ifndef RECURD_ENGINE_BACKEND_GPU_FUSED_H
#define RECURD_ENGINE_BACKEND_GPU_FUSED_H

#include "engine/backend/gpu/queue.h"

bool queue_fused(struct gpu_queue *queue, const struct instruction *instruction,
                 const struct span *operands);

#endif
