#include "engine/backend/opencl/execute.h"

#include "engine/backend/gpu/execute.h"
#include "engine/backend/opencl/queue.h"

/* Beyond 65,535 threads PoCL compiles each kernel again, in the middle of a step. */
#define MAX_GROUPS_ON_A_CPU 255
/* A product with fewer groups than would fill a GPU has its depth cut into slices. */
#define GROUPS_WANTED 128
#define LEAST_SLICE_DEPTH 128
/* With fewer rows, columns or terms than this, a tile would be nearly all padding. */
#define LEAST_TILED_SIDE 8

_Static_assert(sizeof(struct kernel_args) + KERNEL_TENSORS * sizeof(uint64_t) <= 1024,
               "OpenCL promises a kernel no more than 1 KiB of parameters");
_Static_assert(sizeof(float) * GROUPS_WANTED * PRODUCT_TILE * PRODUCT_TILE <= SLICE_SUMS_BYTES,
               "the slices' sums have at most a tile for each group");

struct launch {
    int kernel;
    int64_t groups;
    const void *args;
    size_t args_bytes;
    void *const *buffers;
    cl_uint buffer_count;
};

static bool enqueue(struct gpu_queue *queue, struct launch launch)
{
    struct opencl *cl = (struct opencl *)queue->backend;
    cl_kernel kernel = cl->kernels[launch.kernel];
    bool ok = OPENCL(cl, queue->error, clSetKernelArg, kernel, 0, launch.args_bytes, launch.args);
    for (cl_uint i = 0; ok && i < launch.buffer_count; i++)
        ok = OPENCL(cl, queue->error, clSetKernelArg, kernel, 1 + i, sizeof(cl_mem),
                    (const void *)&launch.buffers[i]);
    int64_t most = cl->device.is_gpu ? MAX_GROUPS : MAX_GROUPS_ON_A_CPU;
    const size_t threads = GROUP_THREADS,
                 all_threads = threads * (size_t)LESSER(launch.groups, most);
    cl->launches[launch.kernel]++;
    return ok && ENQUEUE(cl, queue->error, clEnqueueNDRangeKernel, kernel, 1, NULL, &all_threads,
                         &threads);
}

static bool launch_shared(struct gpu_queue *queue, enum kernel kernel, struct kernel_args *args,
                          int64_t groups, void **buffers)
{
    struct opencl *cl = (struct opencl *)queue->backend;
    /* A driver's time limit is on all that it has submitted together. */
    bool is_long = kernel == KERNEL_recurrent_loop &&
                   args->params.recurrent.cell.layer.steps > MAX_STEPS_IN_A_LAUNCH;
    return enqueue(queue,
                   (struct launch){kernel, groups, args, sizeof *args, buffers, KERNEL_TENSORS}) &&
           (!is_long || OPENCL(cl, queue->error, clFlush, cl->queue));
}

static bool launch_product(struct gpu_queue *queue, enum product_kernel kernel,
                           struct product_args args, int64_t groups, void *const buffers[4])
{
    return enqueue(queue, (struct launch){kernel, groups, &args, sizeof args, buffers, 4});
}

static struct matrix_layout layout_of(struct gpu_matrix matrix)
{
    return (struct matrix_layout){(int64_t)(matrix.span.offset / ELEMENT_BYTES), matrix.shift,
                                  matrix.transposed ? 1 : matrix.stride,
                                  matrix.transposed ? matrix.stride : 1};
}

static bool multiply_one(struct gpu_queue *queue, struct gpu_product p)
{
    void *slice_sums = ((struct opencl *)queue->backend)->slice_sums;
    struct product_args args = {.out = layout_of(p.out),
                                .left = layout_of(p.left),
                                .right = layout_of(p.right),
                                .first_bias = (int64_t)(p.bias.offset / ELEMENT_BYTES),
                                .rows = p.rows,
                                .columns = p.columns,
                                .depth = p.depth,
                                .products = p.repeats + 1};
    int64_t area = (int64_t)p.rows * p.columns;
    int64_t plain_groups = DIVIDE_UP(area * args.products, GROUP_THREADS);
    int64_t tiles = DIVIDE_UP((int64_t)p.rows, PRODUCT_TILE) *
                    DIVIDE_UP((int64_t)p.columns, PRODUCT_TILE) * args.products;
    bool is_tiled = LESSER(LESSER(p.rows, p.columns), p.depth) >= LEAST_TILED_SIDE;
    enum product_kernel kernel = is_tiled ? KERNEL_product_tiled : KERNEL_product_plain;
    int64_t groups = is_tiled ? tiles : plain_groups;

    int64_t slices = LESSER(GROUPS_WANTED / groups, p.depth / LEAST_SLICE_DEPTH);
    args.slice_depth =
        slices > 1 ? (int32_t)ROUND_UP(DIVIDE_UP(p.depth, slices), PRODUCT_TILE_DEPTH) : p.depth;
    args.slices = (int32_t)DIVIDE_UP((int64_t)p.depth, args.slice_depth);
    void *out = p.out.span.buffer, *left = p.left.span.buffer, *right = p.right.span.buffer;
    if (args.slices == 1)
        return launch_product(queue, kernel, args, groups,
                              (void *[]){out, left, right, p.bias.buffer});

    struct product_args total = args;
    total.left = args.out = (struct matrix_layout){0, area, p.columns, 1};
    return launch_product(queue, kernel, args, groups * args.slices,
                          (void *[]){slice_sums, left, right, NULL}) &&
           launch_product(queue, KERNEL_product_total, total, plain_groups,
                          (void *[]){out, slice_sums, NULL, p.bias.buffer});
}

static bool multiply(struct gpu_queue *queue, const struct gpu_product *products, int count)
{
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = multiply_one(queue, products[i]);
    return ok;
}

struct gpu_queue opencl_queue(struct opencl *cl, struct error *error)
{
    return (struct gpu_queue){launch_shared, multiply, &cl->backend, &cl->updates, .error = error};
}

bool opencl_execute(struct backend *backend, const struct instruction *instruction,
                    const struct span *operands, struct span scratch, struct error *error)
{
    struct gpu_queue queue = opencl_queue((struct opencl *)backend, error);
    return gpu_execute(&queue, instruction, operands, scratch);
}
