#include "engine/backend/gpu/fused.h"

#include "engine/ir/fusion.h"

static struct fused_launch plan_launch(const struct fused_program *program, int64_t rows)
{
    struct fused_launch launch = {0};
    while (1 << launch.row_bits < LESSER(program->width, GROUP_THREADS))
        launch.row_bits++;
    launch.groups = (int32_t)DIVIDE_UP(rows, GROUP_THREADS >> launch.row_bits);
    for (int i = 0; i < program->step_count; i++) {
        if (program->steps[i].kind == FUSED_REDUCE)
            launch.ends[launch.reductions++] = i;
    }
    launch.ends[launch.reductions] = program->step_count;
    return launch;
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
    struct kernel_args args = {.count = instruction->count / fusion->program.width,
                               .table.fused = fusion->program};
    args.params.fused = plan_launch(&fusion->program, args.count);
    return gpu_launch(queue, KERNEL_fused, args, args.params.fused.groups, tensors,
                      fusion->tensor_count);
}
