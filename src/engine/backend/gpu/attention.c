#include "engine/backend/gpu/attention.h"

void plan_attention(struct instruction *instruction)
{
    (void)instruction;
}

bool queue_attention(struct gpu_queue *queue, const struct instruction *instruction,
                     const struct span *operands, struct span scratch)
{
    (void)queue, (void)instruction, (void)operands, (void)scratch;
    return true;
}
