#include "engine/backend/cuda/execute.h"

#include "engine/backend/cuda/cudnn/convolution.h"
#include "engine/backend/cuda/cudnn/recurrent.h"
#include "engine/backend/cuda/pairs.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/gpu/execute.h"

#include <string.h>

bool cuda_prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    if (instruction->kind == INSTRUCTION_CONVOLUTION)
        return cuda_prepare_convolution((struct cuda *)backend, instruction, error);
    return is_recurrent(instruction) ? cuda_prepare_layer(backend, instruction, error)
                                     : gpu_prepare(backend, instruction, error);
}

void cuda_unprepare(struct backend *backend, struct instruction *instruction)
{
    if (instruction->kind == INSTRUCTION_CONVOLUTION)
        cuda_unprepare_convolution((struct cuda *)backend, instruction);
    else
        cuda_unprepare_layer(backend, instruction);
}

bool cuda_execute_together(struct backend *backend, const struct located_instruction *located,
                           int count, struct error *error)
{
    return located->instruction->prepared
               ? cuda_execute_layers((struct cuda *)backend, located, count, error)
               : cuda_execute_pairs(backend, located, count, error);
}

bool cuda_execute(struct backend *backend, const struct instruction *instruction,
                  const struct span *operands, struct span scratch, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    if (instruction->prepared && instruction->kind == INSTRUCTION_CONVOLUTION)
        return cuda_execute_convolution(cuda, instruction, operands, scratch, error);
    if (instruction->prepared || runs_as_small_product(backend, instruction)) {
        struct located_instruction alone = {instruction, .scratch = scratch};
        memcpy(alone.operands, operands, (size_t)instruction->operand_count * sizeof *operands);
        return cuda_execute_together(backend, &alone, 1, error);
    }
    struct gpu_queue queue = cuda_queue(cuda, error);
    return gpu_execute(&queue, instruction, operands, scratch);
}
