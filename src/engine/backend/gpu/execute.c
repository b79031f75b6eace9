#include "engine/backend/gpu/execute.h"

#include "engine/backend/gpu/attention.h"
#include "engine/backend/gpu/convolution.h"
#include "engine/backend/gpu/ctc.h"
#include "engine/backend/gpu/fused.h"
#include "engine/backend/gpu/recurrent.h"
#include "engine/backend/gpu/reduction.h"
#include "engine/backend/gpu/updates.h"
#include "engine/backend/kernels/lines.h"

/* Each of scatter_rows's groups reads every id, so more of them than fill a GPU only add work. */
#define SCATTER_GROUPS 512

struct gpu_product product_of(struct matmul_params p, const struct span *operands)
{
    return (struct gpu_product){.rows = p.rows,
                                .columns = p.columns,
                                .depth = p.depth,
                                .left = {operands[1], p.transpose_left ? p.rows : p.depth,
                                         p.transpose_left, p.rows * p.depth},
                                .right = {operands[2], p.transpose_right ? p.depth : p.columns,
                                          p.transpose_right, p.depth * p.columns},
                                .out = {operands[0], p.columns, false, p.rows * p.columns},
                                .repeats = p.batches - 1,
                                .bias = operands[3]};
}

static bool concatenate(struct gpu_queue *queue, const struct instruction *instruction,
                        const struct span *operands)
{
    struct kernel_args args = {.params = instruction->params.kernel};
    for (int part = 1; part < instruction->operand_count; part++) {
        args.count = shape_elements(instruction->operands[part]->shape);
        args.params.place.width = part_width(instruction, part);
        if (!gpu_launch(queue, KERNEL_place, args, 0, (struct span[]){operands[0], operands[part]},
                        2))
            return false;
        args.params.place.column += args.params.place.width;
    }
    return true;
}

static bool scatter(struct gpu_queue *queue, const struct instruction *instruction,
                    const struct span *operands)
{
    struct lookup_params p = instruction->params.kernel.lookup;
    struct kernel_args zeros = {.count = instruction->count};
    struct kernel_args lines = {.count = (int64_t)p.outer * p.inner, .params.lookup = p};
    bool by_line = p.id_per_element || p.count <= SHORT_LINE ||
                   lines.count >= (int64_t)SHORT_LINE * GROUP_THREADS;
    return gpu_launch(queue, KERNEL_fill, zeros, 0, operands, 1) &&
           gpu_launch(queue, by_line ? KERNEL_scatter_lines : KERNEL_scatter_rows, lines,
                      by_line ? 0 : LESSER(LESSER(p.length, p.count), SCATTER_GROUPS), operands, 3);
}

/* The passes of these two go back and forth between the scratch space and the result. */
static bool sort(struct gpu_queue *queue, const struct instruction *instruction,
                 const struct span *operands, struct span scratch)
{
    struct kernel_args args = {.params = instruction->params.kernel};
    int64_t width = args.params.order.width;
    args.count = instruction->count / width * DIVIDE_UP(width, MERGED_PER_THREAD);
    int passes = 1;
    while ((int64_t)1 << passes < width)
        passes++;
    struct span from = {0};
    for (int pass = 0; pass < passes; pass++) {
        struct span to = (passes - pass) % 2 ? operands[0] : scratch;
        args.params.order.run = 1 << pass;
        if (!LAUNCH(queue, merge, args, 0, to, operands[1], from))
            return false;
        from = to;
    }
    return true;
}

static bool fourier(struct gpu_queue *queue, const struct instruction *instruction,
                    const struct span *operands, struct span scratch)
{
    struct kernel_args args = {.count = instruction->count / 2,
                               .params = instruction->params.kernel};
    struct fourier_params *p = &args.params.fourier;
    int passes = 0;
    for (int32_t stride = 1; stride < p->length; stride *= fourier_radix(p->length / stride))
        passes++;
    struct span from = operands[1];
    for (p->stride = 1; passes > 0; p->stride *= fourier_radix(p->length / p->stride)) {
        struct span to = passes-- % 2 ? operands[0] : scratch;
        if (!LAUNCH(queue, fourier_pass, args, 0, to, from, operands[2]))
            return false;
        from = to;
    }
    return true;
}

/* For an instruction that is one launch. */
static bool launch(struct gpu_queue *queue, const struct instruction *instruction,
                   const struct span *operands)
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
        [INSTRUCTION_CUMULATE] = KERNEL_scan,
        [INSTRUCTION_EXTREME_POSITION] = KERNEL_extreme_position,
        [INSTRUCTION_TOP_K] = KERNEL_top_k,
        [INSTRUCTION_SEARCH] = KERNEL_search,
        [INSTRUCTION_SEGMENTS] = KERNEL_segments,
        [INSTRUCTION_SPLICE] = KERNEL_splice,
        [INSTRUCTION_ROOTS] = KERNEL_roots,
        [INSTRUCTION_SAMPLE] = KERNEL_sample,
        [INSTRUCTION_SUM_ABOVE] = KERNEL_sum_above,
        [INSTRUCTION_SOFTMAX] = KERNEL_softmax,
        [INSTRUCTION_CROSSENTROPY] = KERNEL_crossentropy,
        [INSTRUCTION_INTEGER_REDUCE] = KERNEL_integer_reduce,
        [INSTRUCTION_INTEGER_CUMULATE] = KERNEL_integer_scan,
        [INSTRUCTION_INTEGER_MATMUL] = KERNEL_integer_matmul,
        [INSTRUCTION_ACCUMULATE] = KERNEL_accumulate,
    };
    struct kernel_args args = {.count = instruction->count, .params = instruction->params.kernel};
    args.halt_code = instruction->halt_code;
    enum kernel kernel = kernels[instruction->kind];
    int64_t groups = 0;
    if (kernel == KERNEL_softmax || kernel == KERNEL_crossentropy) {
        groups = args.params.row.rows;
    } else if (kernel == KERNEL_sum_above ||
               (kernel == KERNEL_integer_reduce && args.params.axis.length > GROUP_THREADS)) {
        groups = args.count;
    }
    return gpu_launch(queue, kernel, args, groups, operands, instruction->operand_count);
}

bool gpu_prepare(struct backend *backend, struct instruction *instruction, struct error *error)
{
    if (instruction->kind == INSTRUCTION_SORT || instruction->kind == INSTRUCTION_FOURIER)
        instruction->scratch.bytes = shape_bytes(instruction->operands[0]->shape);
    if (instruction->kind == INSTRUCTION_REDUCE)
        instruction->scratch.bytes = reduction_scratch_bytes(instruction->params.kernel.axis);
    if (instruction->kind == INSTRUCTION_CONVOLUTION)
        plan_convolution(instruction);
    if (instruction->kind == INSTRUCTION_ATTENTION)
        plan_attention(instruction);
    if (instruction->kind == INSTRUCTION_CTC)
        plan_ctc(instruction);
    if (!is_recurrent(instruction))
        return true;
    if (!is_on(backend, FEATURE_RECURRENT)) {
        *error = backend->switched_off[FEATURE_RECURRENT];
        return false;
    }
    struct recurrent_call call = recurrent_call(backend, instruction, NULL, (struct span){0});
    plan_packing(&call);
    plan_cells(&call);
    finish_planning(&call, instruction);
    return true;
}

static bool recurrent(struct gpu_queue *queue, struct recurrent_call call)
{
    return queue_layers(queue, &call, 1);
}

bool gpu_execute(struct gpu_queue *queue, const struct instruction *instruction,
                 const struct span *operands, struct span scratch)
{
    queue->precision = instruction->precision;
    switch (instruction->kind) {
    case INSTRUCTION_CHECK_FINITE:
        return queue_check(queue, instruction, operands[0], operands[1], instruction->count);
    case INSTRUCTION_OPTIMIZE:
        return queue_optimizer(queue, instruction, operands, NULL);
    case INSTRUCTION_ASSIGN:
    case INSTRUCTION_INCREMENT:
        return queue_assignment(queue, instruction, operands);
    case INSTRUCTION_REDUCE:
        return queue_reduction(queue, instruction->params.kernel.axis, operands[0], operands[1],
                               scratch);
    case INSTRUCTION_MATMUL:
        return queue_product(queue, product_of(instruction->params.matmul, operands));
    case INSTRUCTION_FUSED:
        return queue_fused(queue, instruction, operands);
    case INSTRUCTION_CONCATENATE:
        return concatenate(queue, instruction, operands);
    case INSTRUCTION_SCATTER:
        return scatter(queue, instruction, operands);
    case INSTRUCTION_SORT:
        return sort(queue, instruction, operands, scratch);
    case INSTRUCTION_FOURIER:
        return fourier(queue, instruction, operands, scratch);
    case INSTRUCTION_CONVOLUTION:
        return queue_convolution(queue, instruction, operands, scratch);
    case INSTRUCTION_ATTENTION:
        return queue_attention(queue, instruction, operands, scratch);
    case INSTRUCTION_CTC:
        return queue_ctc(queue, instruction, operands, scratch);
    case INSTRUCTION_RECURRENT:
    case INSTRUCTION_RECURRENT_GRADIENT:
        return recurrent(queue, recurrent_call(queue->backend, instruction, operands, scratch));
    default:
        return launch(queue, instruction, operands);
    }
}
