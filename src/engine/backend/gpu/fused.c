#include "engine/backend/gpu/fused.h"

#include "engine/ir/fusion.h"

/* Without any, the elements may be cut into rows of whatever length suits the kernel. */
static bool has_rows(const struct fused_program *program)
{
    bool found = false;
    for (int i = 0; i < program->step_count; i++)
        found |= program->steps[i].per_row || program->steps[i].kind == FUSED_REDUCE;
    return found;
}

bool queue_fused(struct gpu_queue *queue, const struct instruction *instruction,
                 const struct span *operands)
{
    const struct fusion *fusion = instruction->params.fusion;
    struct span tensors[FUSED_TENSORS];
    for (int i = 0; i < fusion->tensor_count; i++) {
        tensors[i] = operands[fusion->tensors[i].operand];
        tensors[i].offset += (size_t)fusion->tensors[i].offset * ELEMENT_BYTES;
    }
    struct kernel_args args = {.count = instruction->count, .table.fused = fusion->program};
    struct fused_program *program = &args.table.fused;
    if (!has_rows(program))
        program->width = (int32_t)LESSER(args.count, (int64_t)4 * GROUP_THREADS);
    int32_t threads = 1;
    while (4 * threads < program->width && threads < GROUP_THREADS)
        threads *= 2;
    args.params.row_threads = threads;
    int64_t per_group = (int64_t)(GROUP_THREADS / threads) * program->width;
    return gpu_launch(queue, KERNEL_fused, args, DIVIDE_UP(args.count, per_group), tensors,
                      fusion->tensor_count);
}
