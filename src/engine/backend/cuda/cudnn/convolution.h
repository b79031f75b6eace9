/* Gives a convolution that mixes channels to cuDNN if that can run it, and otherwise to our
 * kernels.
 *
 * Only the implicit matrix products are asked for. They repeat bit for bit, and unlike the Fourier
 * and Winograd algorithms they let nothing outside a window touch its result. cuDNN wants the
 * kernel with its filters first, and the same padding at both ends of an axis. So the kernel passes
 * through the scratch space, and so does an x that is padded unevenly. */
#ifndef RECURD_ENGINE_BACKEND_CUDA_CUDNN_CONVOLUTION_H
#define RECURD_ENGINE_BACKEND_CUDA_CUDNN_CONVOLUTION_H

#include "engine/backend/cuda/device.h"

/* Only a pass that cuDNN is to run has `prepared`. Its scratch space also serves our kernels, which
 * take over if cuDNN refuses it later or an operand is not aligned. */
bool cuda_prepare_convolution(struct cuda *cuda, struct instruction *instruction,
                              struct error *error);
void cuda_unprepare_convolution(struct cuda *cuda, struct instruction *instruction);
/* For an instruction that has `prepared`. */
bool cuda_execute_convolution(struct cuda *cuda, const struct instruction *instruction,
                              const struct span *operands, struct span scratch,
                              struct error *error);

#endif
