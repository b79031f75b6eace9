#include "engine/backend/gpu/queue.h"

/* Estimates of the sizes up to which a product takes no longer than its launches do. */
#define MAX_SMALL_TERMS (4 << 20)
#define MAX_SMALL_ELEMENTS (128 << 10)
#define MAX_SMALL_DEPTH 2048

bool is_small_product(const struct backend *backend, struct gpu_product p)
{
    int64_t most_stride = GREATER(GREATER(p.left.stride, p.right.stride), p.out.stride);
    return uses_speedup(backend, FEATURE_SMALL_PRODUCTS) && p.repeats == 0 &&
           p.depth <= MAX_SMALL_DEPTH && (int64_t)p.rows * p.columns <= MAX_SMALL_ELEMENTS &&
           (int64_t)p.rows * p.columns * p.depth <= MAX_SMALL_TERMS &&
           most_stride * GREATER(GREATER(p.rows, p.columns), p.depth + MAX_PRODUCT_SLICES) <=
               INT32_MAX;
}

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
