#include "engine/backend/gpu/queue.h"

bool gpu_launch(struct gpu_queue *queue, enum kernel kernel, struct kernel_args args,
                int64_t groups, const struct span *tensors, int tensor_count)
{
    void *buffers[KERNEL_TENSORS] = {0};
    for (int i = 0; i < tensor_count; i++) {
        buffers[i] = tensors[i].buffer;
        args.offsets[i] = tensors[i].offset;
    }
    return queue->launch(queue, kernel, &args,
                         groups ? groups : DIVIDE_UP(args.count, GROUP_THREADS), buffers);
}
