#include "engine/backend/cuda/queue.h"

#include "engine/backend/cuda/status.h"
#include "engine/backend/cuda/streams.h"
#include "engine/backend/gpu/updates.h"

/* Up to these, a product takes as long as its launches do. */
#define MAX_SMALL_TERMS (4 << 20)
#define MAX_SMALL_ELEMENTS (128 << 10)
#define MAX_SMALL_DEPTH 2048
#define TERMS_FOR_A_THREAD 32
#define MAX_SLICES 32

#define THREADS_ENTRY(cell, size) PERSISTENT_THREADS(size),
static const unsigned persistent_threads[] = {PERSISTENT_KERNEL_LIST(THREADS_ENTRY)};

static bool launch(struct gpu_queue *queue, enum kernel kernel, struct kernel_args *args,
                   int64_t groups, void **buffers)
{
    struct cuda *cuda = (struct cuda *)queue->backend;
    void *parameters[1 + KERNEL_TENSORS] = {args};
    for (int i = 0; i < KERNEL_TENSORS; i++)
        parameters[1 + i] = (void *)&buffers[i];
    bool loops = kernel < KERNEL_COUNT || kernel == KERNEL_recurrent_pack;
    unsigned threads = kernel < KERNEL_persistent_LSTM_32
                           ? GROUP_THREADS
                           : persistent_threads[kernel - KERNEL_persistent_LSTM_32];
    bool overflows =
        kernel == KERNEL_persistent_LSTM_128 && ALLOWS_OVERFLOW(cuda->platform.capability);
    return DRIVER(cuda, queue->error, cuLaunchKernel, cuda->kernels[kernel],
                  (unsigned)(loops ? LESSER(groups, MAX_GROUPS) : groups), 1, 1, threads, 1, 1,
                  overflows ? OVERFLOW_BYTES : 0, cuda->compute, parameters, NULL);
}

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

static bool is_small(const struct gpu_queue *queue, struct gpu_product p)
{
    int64_t most_stride = GREATER(GREATER(p.left.stride, p.right.stride), p.out.stride);
    return uses_speedup(queue->backend, FEATURE_SMALL_PRODUCTS) && p.repeats == 0 &&
           p.depth <= MAX_SMALL_DEPTH && (int64_t)p.rows * p.columns <= MAX_SMALL_ELEMENTS &&
           (int64_t)p.rows * p.columns * p.depth <= MAX_SMALL_TERMS &&
           most_stride * GREATER(GREATER(p.rows, p.columns), p.depth + MAX_SLICES) <= INT32_MAX;
}

static bool multiply_small(struct gpu_queue *queue, struct gpu_product p)
{
    struct small_product_params small = {
        p.columns, p.depth, {1, 1}, {1, 1}, .out_stride = p.out.stride};
    small.left_strides[p.left.transposed] = p.left.stride;
    small.right_strides[p.right.transposed] = p.right.stride;
    while (p.depth >> small.slice_bits > TERMS_FOR_A_THREAD && 1 << small.slice_bits < MAX_SLICES)
        small.slice_bits++;
    struct kernel_args args = {.count = (int64_t)p.rows * p.columns, .params.product = small};
    queue->backend->counts.uses[FEATURE_SMALL_PRODUCTS]++;
    return LAUNCH(queue, small_product, args,
                  DIVIDE_UP(args.count, GROUP_THREADS >> small.slice_bits), p.out.span, p.left.span,
                  p.right.span, p.bias);
}

/* cuBLAS is column-major, so it is asked for the transposed product: right first. */
static bool multiply(struct gpu_queue *queue, struct gpu_product p)
{
    struct cuda *cuda = (struct cuda *)queue->backend;
    if (is_small(queue, p))
        return multiply_small(queue, p);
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

struct gpu_queue cuda_queue(struct cuda *cuda, struct error *error)
{
    return (struct gpu_queue){launch, multiply, &cuda->backend, &cuda->updates, .error = error};
}

bool cuda_copy_directly(struct backend *backend, const struct copy *copies, int count,
                        struct error *error)
{
    struct gpu_queue queue = cuda_queue((struct cuda *)backend, error);
    backend->counts.uses[FEATURE_DIRECT_COPIES]++;
    return queue_copies(&queue, copies, count);
}
