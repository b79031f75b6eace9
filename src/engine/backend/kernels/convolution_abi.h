/* The part of abi.h for convolution and pooling. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CONVOLUTION_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_CONVOLUTION_ABI_H

#include "engine/backend/kernels/numbers.h"

#define CONVOLUTION_KERNEL_LIST(X)

struct convolution_params {
    int32_t pass;
};

#endif
