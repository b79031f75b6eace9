/* The launches for connectionist temporal classification. */
#ifndef RECURD_ENGINE_BACKEND_GPU_CTC_H
#define RECURD_ENGINE_BACKEND_GPU_CTC_H

#include "engine/backend/gpu/queue.h"

void plan_ctc(struct instruction *instruction);
bool queue_ctc(struct gpu_queue *queue, const struct instruction *instruction,
               const struct span *operands, struct span scratch);

#endif
