#include "engine/backend/cuda/queue.h"

#include "engine/backend/cuda/products.h"
#include "engine/backend/cuda/status.h"
#include "engine/backend/cuda/streams.h"
#include "engine/backend/gpu/updates.h"

#define LOOPING(name) [KERNEL_##name] = {GROUP_THREADS, MAX_GROUPS, 0},
#define FULL_GRID(name) [KERNEL_##name] = {GROUP_THREADS, INT32_MAX, 0},
#define PERSISTENT(cell, size)                                                                     \
    [KERNEL_persistent_##cell##_##                                                                 \
        size] = {PERSISTENT_THREADS(size), INT32_MAX,                                              \
                 CELL_##cell == CELL_LSTM && (size) == MAX_PERSISTENT_UNITS ? OVERFLOW_BYTES : 0},

static const struct launch_shape {
    unsigned threads, most_groups, overflow_bytes;
} launch_shapes[CUDA_KERNEL_COUNT] = {KERNEL_LIST(LOOPING) LOOPING_CUDA_KERNELS(
    LOOPING) FULL_GRID_CUDA_KERNELS(FULL_GRID) PERSISTENT_KERNEL_LIST(PERSISTENT)};

static bool launch(struct gpu_queue *queue, enum kernel kernel, struct kernel_args *args,
                   int64_t groups, void **buffers)
{
    struct cuda *cuda = (struct cuda *)queue->backend;
    void *parameters[1 + KERNEL_TENSORS] = {args};
    for (int i = 0; i < KERNEL_TENSORS; i++)
        parameters[1 + i] = (void *)&buffers[i];
    struct launch_shape shape = launch_shapes[kernel];
    return cuda_pace_launches(cuda, queue->error) &&
           DRIVER(cuda, queue->error, cuLaunchKernel, cuda->kernels[kernel],
                  (unsigned)LESSER(groups, shape.most_groups), 1, 1, shape.threads, 1, 1,
                  ALLOWS_OVERFLOW(cuda->platform.capability) ? shape.overflow_bytes : 0,
                  cuda->compute, parameters, NULL);
}

struct gpu_queue cuda_queue(struct cuda *cuda, struct error *error)
{
    return (struct gpu_queue){launch, cuda_multiply, &cuda->backend, &cuda->updates,
                              .error = error};
}

bool cuda_copy_directly(struct backend *backend, const struct copy *copies, int count,
                        struct error *error)
{
    struct gpu_queue queue = cuda_queue((struct cuda *)backend, error);
    backend->counts.uses[FEATURE_DIRECT_COPIES]++;
    return queue_copies(&queue, copies, count);
}
