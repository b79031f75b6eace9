/* cuDNN's LSTM and GRU: forward in time, with every row at full length. */
#ifndef RECURD_ENGINE_CUDA_RECURRENT_CUDNN_H
#define RECURD_ENGINE_CUDA_RECURRENT_CUDNN_H

#include "engine/cuda/device.h"
#include "engine/gpu/recurrent.h"

struct layer;

/* Takes its memory from `call`, and leaves a layer in the instruction's `prepared`. */
bool cudnn_prepare(struct cuda *cuda, struct instruction *instruction, struct recurrent_call *call,
                   struct error *error);
void cudnn_release(struct cuda *cuda, struct layer *layer);
bool cudnn_forward(struct cuda *cuda, struct layer *layer, struct recurrent_call *call,
                   struct error *error);
bool cudnn_backward(struct cuda *cuda, struct layer *layer, struct recurrent_call *call,
                    struct error *error);

#endif
