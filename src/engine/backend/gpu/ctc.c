#include "engine/backend/gpu/ctc.h"

void plan_ctc(struct instruction *instruction)
{
    (void)instruction;
}

bool queue_ctc(struct gpu_queue *queue, const struct instruction *instruction,
               const struct span *operands, struct span scratch)
{
    (void)queue, (void)instruction, (void)operands, (void)scratch;
    return true;
}
