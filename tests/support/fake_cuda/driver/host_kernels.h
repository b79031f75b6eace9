/* recurd's GPU kernels, compiled for the host. */
#ifndef RECURD_FAKE_CUDA_HOST_KERNELS_H
#define RECURD_FAKE_CUDA_HOST_KERNELS_H

#include <stdbool.h>

#include "engine/backend/kernels/abi.h"

struct launch {
    int kernel;
    int64_t groups;
    struct kernel_args args;
    char *buffers[KERNEL_TENSORS];
};

int host_kernel_count(void);
const char *host_kernel_name(int kernel);
unsigned host_kernel_threads(int kernel);

/* False if the kernel faulted. Not for two threads at once. */
bool host_kernel_run(const struct launch *launch);

#endif
