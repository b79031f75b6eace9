/* The checks and updates that end a step. Each is small, so neighbours of one kind share a launch.
 */
#ifndef RECURD_ENGINE_BACKEND_GPU_UPDATES_H
#define RECURD_ENGINE_BACKEND_GPU_UPDATES_H

#include "engine/backend/gpu/queue.h"

/* A weight that a library keeps a copy of. Only CUDA has the kernel for it. */
struct kept_weight {
    struct span weights;
    struct span gradients; /* optional: the gradient is here, and not yet in its operand */
    struct weight_place place;
};

/* Each may leave its work to the next instruction's launch. `kept` is optional. */
bool queue_optimizer(struct gpu_queue *queue, const struct instruction *update,
                     const struct span *operands, const struct kept_weight *kept);
bool queue_check(struct gpu_queue *queue, const struct instruction *check, struct span halt,
                 struct span x, int64_t count);
/* For INSTRUCTION_ASSIGN and INSTRUCTION_INCREMENT. */
bool queue_assignment(struct gpu_queue *queue, const struct instruction *assignment,
                      const struct span *operands);
/* Copies that do not depend on each other. */
bool queue_copies(struct gpu_queue *queue, const struct copy *copies, int count);

#endif
