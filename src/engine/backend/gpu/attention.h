/* The launches for attention. */
#ifndef RECURD_ENGINE_BACKEND_GPU_ATTENTION_H
#define RECURD_ENGINE_BACKEND_GPU_ATTENTION_H

#include "engine/backend/gpu/queue.h"

void plan_attention(struct instruction *instruction);
bool queue_attention(struct gpu_queue *queue, const struct instruction *instruction,
                     const struct span *operands, struct span scratch);

#endif
