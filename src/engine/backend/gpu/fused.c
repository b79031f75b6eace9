#include "engine/backend/gpu/fused.h"

#include "engine/ir/fusion.h"

bool queue_fused(struct gpu_queue *queue, const struct instruction *instruction,
                 const struct span *operands)
{
    const struct fusion *fusion = instruction->params.fusion;
    struct span tensors[FUSED_TENSORS];
    for (int i = 0; i < fusion->tensor_count; i++) {
        tensors[i] = operands[fusion->tensors[i].operand];
        tensors[i].offset += (size_t)fusion->tensors[i].offset * ELEMENT_BYTES;
    }
    struct kernel_args args = {.count = instruction->count / fusion->program.width,
                               .table.fused = fusion->program};
    int32_t threads = 1;
    while (threads < LESSER(fusion->program.width, GROUP_THREADS))
        threads *= 2;
    args.params.row_threads = threads;
    return gpu_launch(queue, KERNEL_fused, args, DIVIDE_UP(args.count, GROUP_THREADS / threads),
                      tensors, fusion->tensor_count);
}
