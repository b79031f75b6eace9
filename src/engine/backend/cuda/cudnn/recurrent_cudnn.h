/* cuDNN's LSTM and GRU: forward in time, with every row at full length. One description is of one
 * layer, or of a stack of layers with the same cell and units. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_CUDNN_RECURRENT_CUDNN_H
#define RECURD_ENGINE_BACKEND_CUDA_CUDNN_RECURRENT_CUDNN_H

#include "engine/backend/cuda/device.h"
#include "engine/backend/gpu/recurrent.h"

#define MAX_CUDNN_STEPS 65535
/* A kernel, a recurrent kernel and a bias, in the order of their operands. */
#define WEIGHTS_OF_A_LAYER 3

/* Where cuDNN refuses a layer, the error is ERROR_UNIMPLEMENTED. */
struct cudnn_layer;

/* One pass through a stack. Its memory is taken from the first call. */
struct stack_call {
    int count;
    struct recurrent_call calls[MAX_TOGETHER]; /* from the bottom up */
    /* In cuDNN's layout. Without these spaces, a pass converts from Keras's layout and to it. */
    struct span kept_weights, kept_gradients;
};

/* `stack` is the forward pass. Adds the host memory that the layer takes to `host_bytes`. */
struct cudnn_layer *cudnn_describe(struct cuda *cuda, const struct stack_call *stack,
                                   size_t *host_bytes, struct error *error);
void cudnn_release(struct cuda *cuda, struct cudnn_layer *layer);

/* Of either space, with padding that keeps the next one aligned. */
size_t cudnn_space_bytes(const struct cudnn_layer *layer);
bool cudnn_fill_weights(struct cuda *cuda, struct cudnn_layer *layer,
                        const struct stack_call *stack, struct span space, struct error *error);
/* Once a space has been filled. `weight` counts through the stack from the bottom. */
struct weight_place cudnn_place_of(const struct cudnn_layer *layer, int weight);

void cudnn_plan(const struct cudnn_layer *layer, struct stack_call *stack);
bool cudnn_forward(struct cuda *cuda, struct cudnn_layer *layer, struct stack_call *stack,
                   struct error *error);
bool cudnn_backward(struct cuda *cuda, struct cudnn_layer *layer, struct stack_call *stack,
                    struct error *error);

#endif
