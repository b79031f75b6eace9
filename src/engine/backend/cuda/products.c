#include "engine/backend/cuda/products.h"

#include "engine/backend/cuda/status.h"
#include "engine/backend/cuda/streams.h"

#include <string.h>

#define TERMS_FOR_A_THREAD 32

static bool choose_math(struct cuda *cuda, enum precision precision, struct error *error)
{
    bool tf32 = precision != PRECISION_FLOAT32;
    if (tf32 != cuda->cublas_uses_tf32 &&
        !CUBLAS(cuda, error, cublasSetMathMode, cuda->cublas,
                tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH))
        return false;
    cuda->cublas_uses_tf32 = tf32;
    return true;
}

/* Those that have been gathered for one launch. */
struct small_products {
    int count;
    struct kernel_args args; /* its count is of groups */
    struct span tensors[KERNEL_TENSORS];
};

static void add_small(struct small_products *list, struct gpu_product p)
{
    struct small_product_params small = {
        p.rows * p.columns, p.columns, p.depth, {1, 1}, {1, 1}, .out_stride = p.out.stride};
    small.left_strides[p.left.transposed] = p.left.stride;
    small.right_strides[p.right.transposed] = p.right.stride;
    while (p.depth >> small.slice_bits > TERMS_FOR_A_THREAD &&
           1 << small.slice_bits < MAX_PRODUCT_SLICES)
        small.slice_bits++;
    if (!p.left.span.buffer)
        small.left_strides[0] = small.left_strides[1] = 0;
    small.first_group = (int32_t)list->args.count;
    list->args.count += DIVIDE_UP(small.elements, GROUP_THREADS >> small.slice_bits);
    for (int i = list->count; i < MAX_SMALL_PRODUCTS; i++)
        list->args.params.product_ends[i] = (int32_t)list->args.count;
    const struct span tensors[] = {p.out.span, p.left.span, p.right.span, p.bias};
    memcpy(list->tensors + list->count * COUNT_OF(tensors), tensors, sizeof tensors);
    list->args.table.products[list->count++] = small;
}

static bool launch_small(struct gpu_queue *queue, struct small_products *list)
{
    queue->backend->counts.uses[FEATURE_SMALL_PRODUCTS]++;
    queue->backend->counts.uses[FEATURE_PAIRS] += list->count > 1;
    bool ok = gpu_launch(queue, KERNEL_small_product, list->args, list->args.count, list->tensors,
                         4 * list->count);
    list->args.count = list->count = 0;
    return ok;
}

/* cuBLAS is column-major, so it is asked for the transposed product: right first. */
static bool multiply_on_cublas(struct gpu_queue *queue, struct gpu_product p)
{
    struct cuda *cuda = (struct cuda *)queue->backend;
    struct kernel_args repeat_bias = {
        .count = (int64_t)p.rows * p.columns,
        .params.strided = {.rank = 2, .dims = {p.rows, p.columns}, .strides = {{0, 1}}}};
    if ((p.bias.buffer && !LAUNCH(queue, rearrange, repeat_bias, 0, p.out.span, p.bias)) ||
        !cuda_bind_cublas(cuda, queue->error) || !choose_math(cuda, queue->precision, queue->error))
        return false;
    const float one = 1, keep = p.bias.buffer ? 1 : 0;
    cublasOperation_t on_right = p.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasOperation_t on_left = p.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const float *right = device_pointer(p.right.span), *left = device_pointer(p.left.span);
    float *out = device_pointer(p.out.span);
    if (p.repeats == 0)
        return CUBLAS(cuda, queue->error, cublasSgemm, cuda->cublas, on_right, on_left, p.columns,
                      p.rows, p.depth, &one, right, p.right.stride, left, p.left.stride, &keep, out,
                      p.out.stride);
    return CUBLAS(cuda, queue->error, cublasSgemmStridedBatched, cuda->cublas, on_right, on_left,
                  p.columns, p.rows, p.depth, &one, right, p.right.stride, p.right.shift, left,
                  p.left.stride, p.left.shift, &keep, out, p.out.stride, p.out.shift,
                  p.repeats + 1);
}

bool cuda_multiply(struct gpu_queue *queue, const struct gpu_product *products, int count)
{
    struct small_products small = {0};
    int most = uses_speedup(queue->backend, FEATURE_PAIRS) ? MAX_SMALL_PRODUCTS : 1;
    for (int i = 0; i < count; i++) {
        if (is_small_product(queue->backend, products[i]))
            add_small(&small, products[i]);
        else if (!multiply_on_cublas(queue, products[i]))
            return false;
        if (small.count == most && !launch_small(queue, &small))
            return false;
    }
    return small.count == 0 || launch_small(queue, &small);
}
