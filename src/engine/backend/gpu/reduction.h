/* Sums and extremes along an axis. */
#ifndef RECURD_ENGINE_BACKEND_GPU_REDUCTION_H
#define RECURD_ENGINE_BACKEND_GPU_REDUCTION_H

#include "engine/backend/gpu/queue.h"

/* The longest line that one thread reduces, or scatters although there are few such lines. */
#define SHORT_LINE 32

size_t reduction_scratch_bytes(struct axis_params p);
/* Without `scratch` it is one launch, however long the lines are. */
bool queue_reduction(struct gpu_queue *queue, struct axis_params p, struct span out, struct span x,
                     struct span scratch);

#endif
