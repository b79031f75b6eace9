/* Queues one instruction: a kernel of ours, a cuBLAS product, or a cuDNN layer. */
#include "base/util.h"
#include "engine/cuda/device.h"

#include <string.h>

/* Enough to fill any card; kernels loop over the rest. */
#define MAX_GROUPS 4096
/* The longest line that one lane reduces, or scatters although there are few such lines. */
#define SHORT_LINE 32
/* Each of scatter_rows's groups reads every id, so more of them than fill a card only add work. */
#define SCATTER_GROUPS 512

bool cuda_launch(struct cuda *cuda, enum kernel kernel, struct kernel_args args, int64_t groups,
                 const struct span *tensors, int tensor_count, struct error *error)
{
    void *buffers[KERNEL_TENSORS] = {0};
    void *parameters[1 + KERNEL_TENSORS] = {&args};
    for (int i = 0; i < KERNEL_TENSORS; i++)
        parameters[1 + i] = (void *)&buffers[i];
    for (int i = 0; i < tensor_count; i++) {
        buffers[i] = tensors[i].buffer;
        args.offsets[i] = tensors[i].offset;
    }
    groups = groups ? groups : DIVIDE_UP(args.count, GROUP_LANES);
    return DRIVER(cuda, error, cuLaunchKernel, cuda->kernels[kernel],
                  (unsigned)LESSER(groups, MAX_GROUPS), 1, 1, GROUP_LANES, 1, 1, 0, cuda->compute,
                  parameters, NULL);
}

bool cuda_choose_math(struct cuda *cuda, struct error *error)
{
    bool tf32 = uses_speedup(&cuda->backend, PATH_TF32);
    if (tf32 != cuda->cublas_uses_tf32 &&
        !CUBLAS(cuda, error, cublasSetMathMode, cuda->cublas,
                tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH))
        return false;
    cuda->cublas_uses_tf32 = tf32;
    return true;
}

/* cuBLAS is column-major, so it is asked for the transposed product: right first. */
static bool matmul(struct cuda *cuda, struct matmul_params p, const struct span *operands,
                   struct error *error)
{
    struct span bias = operands[3];
    struct kernel_args repeat_bias = {
        .count = (int64_t)p.rows * p.columns,
        .params.strided = {.rank = 2, .dims = {p.rows, p.columns}, .strides = {{0, 1}}}};
    if ((bias.buffer && !cuda_launch(cuda, KERNEL_rearrange, repeat_bias, 0,
                                     (struct span[]){operands[0], bias}, 2, error)) ||
        !cuda_choose_math(cuda, error))
        return false;
    const float one = 1, keep = bias.buffer ? 1 : 0;
    const float *left = device_pointer(operands[1]), *right = device_pointer(operands[2]);
    float *out = device_pointer(operands[0]);
    cublasOperation_t on_left = p.transpose_left ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasOperation_t on_right = p.transpose_right ? CUBLAS_OP_T : CUBLAS_OP_N;
    int left_width = p.transpose_left ? p.rows : p.depth;
    int right_width = p.transpose_right ? p.depth : p.columns;
    if (p.batches == 1)
        return CUBLAS(cuda, error, cublasSgemm, cuda->cublas, on_right, on_left, p.columns, p.rows,
                      p.depth, &one, right, right_width, left, left_width, &keep, out, p.columns);
    return CUBLAS(cuda, error, cublasSgemmStridedBatched, cuda->cublas, on_right, on_left,
                  p.columns, p.rows, p.depth, &one, right, right_width,
                  (int64_t)p.depth * p.columns, left, left_width, (int64_t)p.rows * p.depth, &keep,
                  out, p.columns, (int64_t)p.rows * p.columns, p.batches);
}

static bool concatenate(struct cuda *cuda, const struct instruction *instruction,
                        const struct span *operands, struct error *error)
{
    struct kernel_args args = {.params = instruction->params.kernel};
    for (int part = 1; part < instruction->operand_count; part++) {
        args.count = shape_elements(instruction->operands[part]->shape);
        args.params.place.width = part_width(instruction, part);
        if (!cuda_launch(cuda, KERNEL_place, args, 0, (struct span[]){operands[0], operands[part]},
                         2, error))
            return false;
        args.params.place.column += args.params.place.width;
    }
    return true;
}

static bool scatter(struct cuda *cuda, const struct instruction *instruction,
                    const struct span *operands, struct error *error)
{
    struct lookup_params p = instruction->params.kernel.lookup;
    struct kernel_args zeros = {.count = instruction->count};
    struct kernel_args lines = {.count = (int64_t)p.outer * p.inner, .params.lookup = p};
    bool by_line = p.id_per_element || p.count <= SHORT_LINE ||
                   lines.count >= (int64_t)SHORT_LINE * GROUP_LANES;
    return cuda_launch(cuda, KERNEL_fill, zeros, 0, operands, 1, error) &&
           cuda_launch(cuda, by_line ? KERNEL_scatter_lines : KERNEL_scatter_rows, lines,
                       by_line ? 0 : LESSER(LESSER(p.length, p.count), SCATTER_GROUPS), operands, 3,
                       error);
}

static bool launch_updates(struct cuda *cuda, struct error *error)
{
    cuda->updates.count = 0;
    return cuda_launch(cuda, KERNEL_optimize_group, cuda->updates.args, 0, cuda->updates.first,
                       KERNEL_TENSORS, error);
}

static bool same_settings(struct optimizer_params a, struct optimizer_params b)
{
    return a.rule == b.rule && a.beta_1 == b.beta_1 && a.beta_2 == b.beta_2 &&
           a.one_minus_beta_1 == b.one_minus_beta_1 && a.one_minus_beta_2 == b.one_minus_beta_2 &&
           a.epsilon == b.epsilon && a.weight_decay == b.weight_decay;
}

/* An update joins those before it if it has their settings, flag, rate and count, and its other
 * tensors lie in their buffers. */
static bool join_updates(struct pending_updates *updates, const struct instruction *update,
                         const struct span *operands)
{
    if (updates->count == 0) {
        updates->args = (struct kernel_args){.params = update->params.kernel};
        memcpy(updates->first, operands, sizeof updates->first);
    }
    if (updates->count == MAX_GROUPED_TENSORS || updates->args.count + update->count > INT32_MAX ||
        !same_settings(updates->args.params.optimizer, update->params.kernel.optimizer))
        return false;
    for (int i = 0; i < KERNEL_TENSORS; i++) {
        int64_t shift =
            (int64_t)(operands[i].offset - updates->first[i].offset) / (int64_t)ELEMENT_BYTES;
        if (operands[i].buffer != updates->first[i].buffer || shift != (int32_t)shift ||
            (i >= OPTIMIZER_HALT && shift != 0))
            return false;
        if (i < OPTIMIZER_HALT)
            updates->args.group.shifts[updates->count][i] = (int32_t)shift;
    }
    updates->args.count += update->count;
    updates->args.group.ends[updates->count++] = (int32_t)updates->args.count;
    return true;
}

static bool fused_update(struct cuda *cuda, const struct instruction *update,
                         const struct span *operands, struct error *error)
{
    while (!join_updates(&cuda->updates, update, operands))
        if (!launch_updates(cuda, error))
            return false;
    return (update->next && update->next->kind == INSTRUCTION_OPTIMIZE) ||
           launch_updates(cuda, error);
}

/* For an instruction that is one launch. */
static bool launch(struct cuda *cuda, const struct instruction *instruction,
                   const struct span *operands, struct error *error)
{
    static const enum kernel kernels[] = {
        [INSTRUCTION_FILL] = KERNEL_fill,
        [INSTRUCTION_CAST] = KERNEL_cast,
        [INSTRUCTION_UNARY] = KERNEL_unary,
        [INSTRUCTION_UNARY_GRADIENT] = KERNEL_unary_gradient,
        [INSTRUCTION_BINARY] = KERNEL_binary,
        [INSTRUCTION_WHERE] = KERNEL_where,
        [INSTRUCTION_RANDOM] = KERNEL_random,
        [INSTRUCTION_REARRANGE] = KERNEL_rearrange,
        [INSTRUCTION_WINDOWS] = KERNEL_windows,
        [INSTRUCTION_FOLD] = KERNEL_fold,
        [INSTRUCTION_GATHER] = KERNEL_gather,
        [INSTRUCTION_REDUCE] = KERNEL_reduce_short,
        [INSTRUCTION_SCAN] = KERNEL_scan,
        [INSTRUCTION_EXTREME_POSITION] = KERNEL_extreme_position,
        [INSTRUCTION_TOP_K] = KERNEL_top_k,
        [INSTRUCTION_SUM_ABOVE] = KERNEL_sum_above,
        [INSTRUCTION_SOFTMAX] = KERNEL_softmax,
        [INSTRUCTION_CROSSENTROPY] = KERNEL_crossentropy,
        [INSTRUCTION_CHECK_FINITE] = KERNEL_check_finite,
        [INSTRUCTION_OPTIMIZE] = KERNEL_optimize,
        [INSTRUCTION_ASSIGN] = KERNEL_assign,
        [INSTRUCTION_INCREMENT] = KERNEL_increment,
        [INSTRUCTION_ACCUMULATE] = KERNEL_accumulate,
    };
    struct kernel_args args = {.count = instruction->count, .params = instruction->params.kernel};
    enum kernel kernel = kernels[instruction->kind];
    int64_t groups = 0;
    if (kernel == KERNEL_reduce_short && args.params.axis.length > SHORT_LINE) {
        kernel = KERNEL_reduce_long;
        groups = args.params.axis.outer * DIVIDE_UP((int64_t)args.params.axis.inner, 32);
    } else if (kernel == KERNEL_softmax || kernel == KERNEL_crossentropy) {
        groups = args.params.row.rows;
    } else if (kernel == KERNEL_sum_above) {
        groups = args.count;
    }
    return cuda_launch(cuda, kernel, args, groups, operands, instruction->operand_count, error);
}

bool cuda_execute(struct backend *backend, const struct instruction *instruction,
                  const struct span *operands, struct span scratch, struct error *error)
{
    struct cuda *cuda = (struct cuda *)backend;
    if (instruction->kind == INSTRUCTION_OPTIMIZE && uses_speedup(backend, PATH_FUSED_OPTIMIZER))
        return fused_update(cuda, instruction, operands, error);
    switch (instruction->kind) {
    case INSTRUCTION_MATMUL:
        return matmul(cuda, instruction->params.matmul, operands, error);
    case INSTRUCTION_CONCATENATE:
        return concatenate(cuda, instruction, operands, error);
    case INSTRUCTION_SCATTER:
        return scatter(cuda, instruction, operands, error);
    case INSTRUCTION_RECURRENT:
    case INSTRUCTION_RECURRENT_GRADIENT:
        return cuda_execute_recurrent(cuda, instruction, operands, scratch, error);
    default:
        return launch(cuda, instruction, operands, error);
    }
}
