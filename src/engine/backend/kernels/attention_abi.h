/* The part of abi.h for attention. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_ATTENTION_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_ATTENTION_ABI_H

#include "engine/backend/kernels/numbers.h"

#define ATTENTION_KERNEL_LIST(X)

struct attention_params {
    int32_t pass;
};

#endif
