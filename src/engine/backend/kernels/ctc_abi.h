/* The part of abi.h for connectionist temporal classification. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CTC_ABI_H
#define RECURD_ENGINE_BACKEND_KERNELS_CTC_ABI_H

#include "engine/backend/kernels/numbers.h"

#define CTC_KERNEL_LIST(X)

struct ctc_params {
    int32_t pass;
};

#endif
