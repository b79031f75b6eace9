/* Queues one instruction: a kernel of ours, a cuBLAS product, or a cuDNN layer. */
#include "base/util.h"
#include "engine/cuda/device.h"
#include "engine/kernels/scalar.h"

#include <string.h>

/* Enough to fill any card; kernels loop over the rest. */
#define MAX_GROUPS 4096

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
    struct span out = operands[0], bias = operands[3];
    struct kernel_args repeat_bias = {
        .count = (int64_t)p.rows * p.columns,
        .params.binary = {BINARY_first, 2, {p.rows, p.columns}, {0, 1}, {0, 1}}};
    if (bias.buffer && !cuda_launch(cuda, KERNEL_binary, repeat_bias, 0,
                                    (struct span[]){out, bias, bias}, 3, error))
        return false;
    if (!cuda_choose_math(cuda, error))
        return false;
    const float one = 1, keep = bias.buffer ? 1 : 0;
    return CUBLAS(cuda, error, cublasSgemm, cuda->cublas,
                  p.transpose_right ? CUBLAS_OP_T : CUBLAS_OP_N,
                  p.transpose_left ? CUBLAS_OP_T : CUBLAS_OP_N, p.columns, p.rows, p.depth, &one,
                  device_pointer(operands[2]), p.transpose_right ? p.depth : p.columns,
                  device_pointer(operands[1]), p.transpose_left ? p.rows : p.depth, &keep,
                  device_pointer(out), p.columns);
}

static bool launch_updates(struct cuda *cuda, struct error *error)
{
    cuda->updates.count = 0;
    return cuda_launch(cuda, KERNEL_adam_group, cuda->updates.args, 0, cuda->updates.first,
                       KERNEL_TENSORS, error);
}

static bool same_settings(struct adam_params a, struct adam_params b)
{
    return a.beta_1 == b.beta_1 && a.beta_2 == b.beta_2 && a.epsilon == b.epsilon;
}

/* An update joins those before it if it has their settings, and its tensors lie in their buffers.
 */
static bool join_updates(struct pending_updates *updates, const struct instruction *adam,
                         const struct span *operands)
{
    /* Where each operand's shift goes; the halt flag, the rate and the count are shared. */
    static const int shift_of[KERNEL_TENSORS] = {0, 1, 2, -1, 3, -1, -1};
    if (updates->count == 0) {
        updates->args = (struct kernel_args){.params = adam->params.kernel};
        memcpy(updates->first, operands, sizeof updates->first);
    }
    if (updates->count == MAX_GROUPED_TENSORS || updates->args.count + adam->count > INT32_MAX ||
        !same_settings(updates->args.params.adam, adam->params.kernel.adam))
        return false;
    for (int i = 0; i < KERNEL_TENSORS; i++) {
        int64_t shift =
            (int64_t)(operands[i].offset - updates->first[i].offset) / (int64_t)ELEMENT_BYTES;
        if (operands[i].buffer != updates->first[i].buffer || shift != (int32_t)shift ||
            (shift_of[i] < 0 && shift != 0))
            return false;
        if (shift_of[i] >= 0)
            updates->args.group.shifts[updates->count][shift_of[i]] = (int32_t)shift;
    }
    updates->args.count += adam->count;
    updates->args.group.ends[updates->count++] = (int32_t)updates->args.count;
    return true;
}

static bool fused_adam(struct cuda *cuda, const struct instruction *adam,
                       const struct span *operands, struct error *error)
{
    while (!join_updates(&cuda->updates, adam, operands))
        if (!launch_updates(cuda, error))
            return false;
    return (adam->next && adam->next->kind == INSTRUCTION_ADAM) || launch_updates(cuda, error);
}

bool cuda_execute(struct backend *backend, const struct instruction *instruction,
                  const struct span *operands, struct span scratch, struct error *error)
{
    static const enum kernel kernels[] = {
        [INSTRUCTION_FILL] = KERNEL_fill,
        [INSTRUCTION_CAST] = KERNEL_cast,
        [INSTRUCTION_UNARY] = KERNEL_unary,
        [INSTRUCTION_UNARY_GRADIENT] = KERNEL_unary_gradient,
        [INSTRUCTION_BINARY] = KERNEL_binary,
        [INSTRUCTION_DROPOUT] = KERNEL_dropout,
        [INSTRUCTION_REDUCE] = KERNEL_reduce,
        [INSTRUCTION_ARGMAX] = KERNEL_argmax,
        [INSTRUCTION_SOFTMAX] = KERNEL_softmax,
        [INSTRUCTION_CROSSENTROPY] = KERNEL_crossentropy,
        [INSTRUCTION_CHECK_FINITE] = KERNEL_check_finite,
        [INSTRUCTION_ADAM] = KERNEL_adam,
        [INSTRUCTION_ASSIGN] = KERNEL_assign,
        [INSTRUCTION_INCREMENT] = KERNEL_increment,
        [INSTRUCTION_ACCUMULATE] = KERNEL_accumulate,
    };
    struct cuda *cuda = (struct cuda *)backend;
    struct kernel_args args = {.count = instruction->count, .params = instruction->params.kernel};
    int64_t groups = 0;
    switch (instruction->kind) {
    case INSTRUCTION_MATMUL:
        return matmul(cuda, instruction->params.matmul, operands, error);
    case INSTRUCTION_RECURRENT:
        return cuda_recurrent_forward(cuda, instruction, operands, scratch, error);
    case INSTRUCTION_RECURRENT_GRADIENT:
        return cuda_recurrent_backward(cuda, instruction, operands, scratch, error);
    case INSTRUCTION_ADAM:
        if (uses_speedup(backend, PATH_FUSED_OPTIMIZER))
            return fused_adam(cuda, instruction, operands, error);
        break;
    case INSTRUCTION_REDUCE:
        groups = args.params.reduce.outer * DIVIDE_UP((int64_t)args.params.reduce.inner, 32);
        break;
    case INSTRUCTION_SOFTMAX:
    case INSTRUCTION_CROSSENTROPY:
        groups = args.params.row.rows;
        break;
    default:
        break;
    }
    return cuda_launch(cuda, kernels[instruction->kind], args, groups, operands,
                       instruction->operand_count, error);
}
