/* What the GPU back ends share: given a way to launch a kernel and to multiply matrices, every
 * instruction can be queued. */
#ifndef RECURD_ENGINE_BACKEND_GPU_QUEUE_H
#define RECURD_ENGINE_BACKEND_GPU_QUEUE_H

#include "base/util.h"
#include "engine/backend/backend.h"
#include "engine/backend/kernels/cuda_abi.h"

/* Enough to fill any GPU; kernels loop over the rest. */
#define MAX_GROUPS 4096

#define KERNEL_ENUMERATOR(name) KERNEL_##name,
#define KERNEL_NAME(name) "recurd_" #name,
#define PERSISTENT_ENUMERATOR(cell, size) KERNEL_persistent_##cell##_##size,
/* Each back end has kernels of its own after the shared ones. */
enum kernel {
    KERNEL_LIST(KERNEL_ENUMERATOR) KERNEL_COUNT,
    LAST_SHARED_KERNEL = KERNEL_COUNT - 1,
    CUDA_KERNEL_LIST(KERNEL_ENUMERATOR)
    PERSISTENT_KERNEL_LIST(PERSISTENT_ENUMERATOR) CUDA_KERNEL_COUNT
};

static inline struct span shifted(struct span span, int64_t floats)
{
    return (struct span){span.buffer, span.offset + (size_t)floats * ELEMENT_BYTES};
}

/* Row-major as stored, with `stride` floats from one row to the next. */
struct gpu_matrix {
    struct span span;
    int32_t stride;
    bool transposed;
    int32_t shift; /* floats from one product's to the next's */
};

/* out[rows, columns] = left[rows, depth] right[depth, columns], and then `repeats` more. */
struct gpu_product {
    int32_t rows, columns, depth, repeats;
    struct gpu_matrix left, right, out;
    struct span bias; /* added to each row; only for one product with a dense output */
};

/* For one call of `multiply`: enough for all those of two layers. */
#define MAX_WAITING_PRODUCTS 16

/* Checks or updates that have been gathered for one launch. */
struct pending_updates {
    int count;
    struct kernel_args args;
    struct span tensors[KERNEL_TENSORS];
    struct weight_place places[MAX_KEPT_TENSORS]; /* of updates that have a weight space */
};

/* Made for one instruction. Work runs in the order queued. */
struct gpu_queue {
    /* `buffers` has KERNEL_TENSORS entries. Fewer groups may be launched than are asked for. */
    bool (*launch)(struct gpu_queue *queue, enum kernel kernel, struct kernel_args *args,
                   int64_t groups, void **buffers);
    /* None of the products reads what another writes, so they may run in any order. */
    bool (*multiply)(struct gpu_queue *queue, const struct gpu_product *products, int count);
    struct backend *backend;
    struct pending_updates *updates; /* the back end's, since they outlast an instruction */
    struct error *error;
    enum precision precision; /* the instruction's */
};

/* Launches enough groups for `args.count` items, or `groups` if that is not 0. */
bool gpu_launch(struct gpu_queue *queue, enum kernel kernel, struct kernel_args args,
                int64_t groups, const struct span *tensors, int tensor_count);

#define LAUNCH(queue, kernel, args, groups, ...)                                                   \
    gpu_launch(queue, KERNEL_##kernel, args, groups, (struct span[]){__VA_ARGS__},                 \
               (int)COUNT_OF(((struct span[]){__VA_ARGS__})))

#define MAX_PRODUCT_SLICES 32
/* Whether kernels/product.cu makes it. Only then may `left` be absent. */
bool is_small_product(const struct backend *backend, struct gpu_product product);

/* out[columns] = the sum of x[rows, columns] along its rows, as a small product. */
static inline struct gpu_product sum_of_rows(int32_t rows, int32_t columns, struct span out,
                                             struct span x)
{
    return (struct gpu_product){1,
                                columns,
                                rows,
                                .left = {.stride = 1},
                                .right = {x, .stride = columns},
                                .out = {out, .stride = columns}};
}

static inline bool queue_product(struct gpu_queue *queue, struct gpu_product product)
{
    return queue->multiply(queue, &product, 1);
}

#endif
