/* Whether a program can keep a stack's weights in cuDNN's layout from one step to the next.
 *
 * It can if they are variables that only optimizers write. Those then write each new weight to both
 * layouts, or after a halt to neither. If the gradients go straight to those optimizers, they stay
 * in cuDNN's layout as well, and are checked there. An optimizer serves one stack, so another with
 * the same weights converts them at each step. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_CUDNN_KEPT_WEIGHTS_H
#define RECURD_ENGINE_BACKEND_CUDA_CUDNN_KEPT_WEIGHTS_H

#include "engine/backend/cuda/cudnn/recurrent_cudnn.h"

#define MAX_STACK_WEIGHTS (WEIGHTS_OF_A_LAYER * MAX_TOGETHER)

struct kept_weights {
    bool keeps_gradients;
    /* From the bottom up, and NULL for those that are absent. */
    const struct value *weights[MAX_STACK_WEIGHTS], *gradients[MAX_STACK_WEIGHTS];
};

/* `bottom` is the first of the stack's forward instructions, in a program that is in order. */
bool can_keep_weights(const struct instruction *bottom, struct kept_weights *kept);

/* The weight that an optimizer updates, or whose kept gradient a check reads; or else -1. */
int kept_weight_of(const struct kept_weights *kept, const struct instruction *instruction);

#endif
