#include "engine/backend/cuda/execute.h"

#include "engine/backend/cuda/queue.h"
#include "engine/backend/cuda/recurrent.h"
#include "engine/backend/gpu/execute.h"

bool cuda_execute(struct backend *backend, const struct instruction *instruction,
                  const struct span *operands, struct span scratch, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    if (instruction->prepared)
        return cuda_execute_layer(cuda, instruction, operands, scratch, error);
    struct gpu_queue queue = cuda_queue(cuda, error);
    return gpu_execute(&queue, instruction, operands, scratch);
}
