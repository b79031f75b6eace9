#include "engine/backend/cuda/products.h"

#include "engine/backend/cuda/status.h"
#include "engine/backend/cuda/streams.h"

#include <string.h>

#define TERMS_FOR_A_THREAD 32
/* cuBLAS shares a long sum out among the multiprocessors, but may not do so in a batch. This is an
 * estimate of the depth from which that matters more than a launch. */
#define MAX_PAIRED_DEPTH 2048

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

/* Floats from one product's matrices to the next's. */
struct batch_strides {
    int64_t left, right, out;
};

/* cuBLAS is column-major, so it is asked for the transposed product: right first. */
static bool multiply_on_cublas(struct gpu_queue *queue, struct gpu_product p,
                               struct batch_strides strides)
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
                  p.columns, p.rows, p.depth, &one, right, p.right.stride, strides.right, left,
                  p.left.stride, strides.left, &keep, out, p.out.stride, strides.out,
                  p.repeats + 1);
}

bool cuda_multiply(struct gpu_queue *queue, const struct gpu_product *products, int count)
{
    struct small_products small = {0};
    int most = uses_speedup(queue->backend, FEATURE_PAIRS) ? MAX_SMALL_PRODUCTS : 1;
    for (int i = 0; i < count; i++) {
        struct gpu_product p = products[i];
        if (is_small_product(queue->backend, p))
            add_small(&small, p);
        else if (!multiply_on_cublas(
                     queue, p, (struct batch_strides){p.left.shift, p.right.shift, p.out.shift}))
            return false;
        if (small.count == most && !launch_small(queue, &small))
            return false;
    }
    return small.count == 0 || launch_small(queue, &small);
}

/* Negative unless the second is laid out like the first, and lies at or after it. */
static int64_t floats_between(struct gpu_matrix first, struct gpu_matrix second)
{
    if (first.stride != second.stride || first.transposed != second.transposed)
        return -1;
    return (int64_t)(device_address(second.span) - device_address(first.span)) /
           (int64_t)ELEMENT_BYTES;
}

static bool can_batch(const struct backend *backend, struct gpu_product a, struct gpu_product b,
                      struct batch_strides *strides)
{
    *strides =
        (struct batch_strides){floats_between(a.left, b.left), floats_between(a.right, b.right),
                               floats_between(a.out, b.out)};
    return a.rows == b.rows && a.columns == b.columns && a.depth == b.depth &&
           a.depth <= MAX_PAIRED_DEPTH && !is_small_product(backend, a) && strides->left >= 0 &&
           strides->right >= 0 && strides->out >= (int64_t)a.rows * a.out.stride;
}

bool cuda_multiply_twins(struct gpu_queue *queue, const struct gpu_product *products, int count)
{
    struct gpu_product rest[MAX_WAITING_PRODUCTS];
    int half = count / 2, left_over = count % 2;
    rest[0] = products[count - 1];
    for (int i = 0; i < half; i++) {
        struct gpu_product first = products[i], second = products[half + i];
        struct batch_strides strides;
        if (!can_batch(queue->backend, first, second, &strides)) {
            rest[left_over++] = first;
            rest[left_over++] = second;
            continue;
        }
        first.repeats = 1;
        queue->backend->counts.uses[FEATURE_PAIRED_PRODUCTS]++;
        if (!multiply_on_cublas(queue, first, strides))
            return false;
    }
    return cuda_multiply(queue, rest, left_over);
}
