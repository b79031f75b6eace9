/* cuDNN's LSTM and GRU: forward in time, with every row at full length. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_CUDNN_RECURRENT_CUDNN_H
#define RECURD_ENGINE_BACKEND_CUDA_CUDNN_RECURRENT_CUDNN_H

#include "engine/backend/cuda/device.h"
#include "engine/backend/gpu/recurrent.h"

#define MAX_CUDNN_STEPS 65535

/* Where cuDNN refuses a layer, the error is ERROR_UNIMPLEMENTED. */
struct cudnn_layer;

/* `call` is the forward pass. Adds the host memory that the layer takes to `host_bytes`. */
struct cudnn_layer *cudnn_describe(struct cuda *cuda, const struct recurrent_call *call,
                                   size_t *host_bytes, struct error *error);
void cudnn_release(struct cuda *cuda, struct cudnn_layer *layer);

/* Each takes its memory from `call`. */
void cudnn_plan(const struct cudnn_layer *layer, struct recurrent_call *call);
bool cudnn_forward(struct cuda *cuda, struct cudnn_layer *layer, struct recurrent_call *call,
                   struct error *error);
bool cudnn_backward(struct cuda *cuda, struct cudnn_layer *layer, struct recurrent_call *call,
                    struct error *error);

#endif
