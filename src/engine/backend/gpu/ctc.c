#include "engine/backend/gpu/ctc.h"

#include "engine/backend/kernels/ctc_decoding.h"

#include <string.h>

void plan_ctc(struct instruction *instruction)
{
    const struct ctc_params *p = &instruction->params.kernel.ctc;
    if (p->pass == CTC_LOSS)
        instruction->scratch.bytes =
            (size_t)(p->batch * ctc_lattice_floats(p, !!instruction->operands[CTC_DERIVATIVES])) *
            ELEMENT_BYTES;
    else if (p->pass == CTC_BEAM)
        instruction->scratch.bytes = (size_t)(p->batch * ctc_search_bytes(p));
}

bool queue_ctc(struct gpu_queue *queue, const struct instruction *instruction,
               const struct span *operands, struct span scratch)
{
    const struct ctc_params *p = &instruction->params.kernel.ctc;
    struct kernel_args args = {.count = p->batch, instruction->halt_code, .params.ctc = *p};
    struct span tensors[CTC_OPERANDS + 1] = {0};
    const int count = COUNT_OF(tensors);
    memcpy(tensors, operands, (size_t)instruction->operand_count * sizeof *tensors);
    if (instruction->scratch.bytes)
        tensors[CTC_OPERANDS] = scratch;
    if (p->pass == CTC_CHECK)
        return gpu_launch(queue, KERNEL_ctc_check, args, 0, tensors, count);
    if (p->pass != CTC_LOSS)
        return gpu_launch(queue, KERNEL_ctc_decode, args, p->batch, tensors, count);
    args.count *= p->steps;
    return gpu_launch(queue, KERNEL_ctc_loss, args, p->batch, tensors, count) &&
           (!instruction->operands[CTC_DERIVATIVES] ||
            gpu_launch(queue, KERNEL_ctc_derivatives, args, 0, tensors, count));
}
