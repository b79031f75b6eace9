#include "engine/backend/gpu/convolution.h"

void plan_convolution(struct instruction *instruction)
{
    (void)instruction;
}

bool queue_convolution(struct gpu_queue *queue, const struct instruction *instruction,
                       const struct span *operands, struct span scratch)
{
    (void)queue, (void)instruction, (void)operands, (void)scratch;
    return true;
}
