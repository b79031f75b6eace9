/* Gives a recurrent layer to cuDNN if that can run it and the persistent kernel cannot, and
 * otherwise to our own kernels.
 *
 * cuDNN may refuse a layer only when a pass is called, long after the step's memory was planned. So
 * such a layer is planned with room for our kernels too, which go on with a pass that is refused.
 * The two save their activations in different forms, so a backward pass that cannot be sure whose
 * they are computes them again first.
 *
 * A stack of layers is treated as one: cuDNN runs it in one call, and our kernels layer by layer in
 * the same memory. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_CUDNN_RECURRENT_H
#define RECURD_ENGINE_BACKEND_CUDA_CUDNN_RECURRENT_H

#include "engine/backend/cuda/device.h"

bool cuda_can_stack(const struct backend *backend, const struct instruction *lower,
                    const struct instruction *upper);

/* Only a layer that cuDNN runs has `prepared`, and so have the checks and optimizers of weights
 * that it keeps: see kept_weights.h. */
bool cuda_prepare_layer(struct backend *backend, struct instruction *instruction,
                        struct error *error);
void cuda_unprepare_layer(struct backend *backend, struct instruction *instruction);
/* Both are for instructions that have `prepared`. */
bool cuda_execute_layers(struct cuda *cuda, const struct located_instruction *located, int count,
                         struct error *error);
bool cuda_fill_kept(struct backend *backend, const struct located_instruction *located, int count,
                    struct error *error);

/* At most about so many. */
size_t cuda_recurrent_launches(const struct backend *backend,
                               const struct instruction *instruction);

#endif
