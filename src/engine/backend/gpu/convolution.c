#include "engine/backend/gpu/convolution.h"

#include "engine/backend/kernels/convolution_geometry.h"

/* A kernel is small and its gradient a long sum, so that is cut into enough slices to fill a GPU.
 */
#define WANTED_GROUPS 256
#define LEAST_SLICE_WINDOWS 128

static int64_t count_tiles(const struct convolution_params *p)
{
    struct convolution_product product = product_of_pass(p);
    return tiles_along(product.rows) * tiles_along(product.columns) * p->groups;
}

static int32_t count_slices(const struct instruction *instruction)
{
    const struct convolution_params *p = &instruction->params.kernel.convolution;
    if (p->pass != PASS_KERNEL_GRADIENT)
        return 1;
    int64_t groups =
        is_depthwise(p) ? DIVIDE_UP(instruction->count, GROUP_THREADS) : count_tiles(p);
    int64_t most = DIVIDE_UP((int64_t)p->batch * count_windows(p), LEAST_SLICE_WINDOWS);
    return (int32_t)LESSER(DIVIDE_UP(WANTED_GROUPS, groups), most);
}

void plan_convolution(struct instruction *instruction)
{
    int32_t slices = count_slices(instruction);
    instruction->scratch.bytes =
        slices == 1 ? 0 : (size_t)(slices * instruction->count) * ELEMENT_BYTES;
}

bool queue_convolution(struct gpu_queue *queue, const struct instruction *instruction,
                       const struct span *operands, struct span scratch)
{
    struct kernel_args args = {.params = instruction->params.kernel};
    struct convolution_params *p = &args.params.convolution;
    p->slices = count_slices(instruction);
    args.count = p->slices * (is_depthwise(p) ? instruction->count : count_tiles(p));
    enum kernel kernel = !is_depthwise(p)                  ? KERNEL_convolve
                         : p->pass == PASS_KERNEL_GRADIENT ? KERNEL_depthwise_kernel_gradient
                                                           : KERNEL_per_channel;
    struct span tensors[] = {p->slices > 1 ? scratch : operands[0], operands[1], operands[2],
                             operands[3]};
    struct kernel_args total = {
        .count = instruction->count,
        .params.axis = {1, p->slices, (int32_t)instruction->count, REDUCE_SUM, .scale = 1}};
    return gpu_launch(queue, kernel, args, is_depthwise(p) ? 0 : args.count, tensors,
                      (int)COUNT_OF(tensors)) &&
           (p->slices == 1 || LAUNCH(queue, reduce_short, total, 0, operands[0], scratch));
}
