#include "engine/backend/cuda/queue.h"

#include "engine/backend/cuda/products.h"
#include "engine/backend/cuda/status.h"
#include "engine/backend/cuda/streams.h"
#include "engine/backend/gpu/updates.h"

#define THREADS_ENTRY(cell, size) PERSISTENT_THREADS(size),
static const unsigned persistent_threads[] = {PERSISTENT_KERNEL_LIST(THREADS_ENTRY)};

static bool launch(struct gpu_queue *queue, enum kernel kernel, struct kernel_args *args,
                   int64_t groups, void **buffers)
{
    struct cuda *cuda = (struct cuda *)queue->backend;
    void *parameters[1 + KERNEL_TENSORS] = {args};
    for (int i = 0; i < KERNEL_TENSORS; i++)
        parameters[1 + i] = (void *)&buffers[i];
    bool loops =
        kernel < KERNEL_COUNT || kernel == KERNEL_recurrent_pack || kernel == KERNEL_cut_batches;
    unsigned threads = kernel < KERNEL_persistent_LSTM_32
                           ? GROUP_THREADS
                           : persistent_threads[kernel - KERNEL_persistent_LSTM_32];
    bool overflows =
        kernel == KERNEL_persistent_LSTM_128 && ALLOWS_OVERFLOW(cuda->platform.capability);
    return cuda_pace_launches(cuda, queue->error) &&
           DRIVER(cuda, queue->error, cuLaunchKernel, cuda->kernels[kernel],
                  (unsigned)(loops ? LESSER(groups, MAX_GROUPS) : groups), 1, 1, threads, 1, 1,
                  overflows ? OVERFLOW_BYTES : 0, cuda->compute, parameters, NULL);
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
