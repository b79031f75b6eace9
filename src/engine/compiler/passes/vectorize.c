#include "engine/compiler/passes/vectorize.h"

#include "engine/graph/ops/arguments.h"

#include <string.h>

static bool is_stacked(const struct instruction *instruction, int operand)
{
    struct value *value = instruction->operands[operand];
    return value && value_storage(value)->loop == instruction->loop;
}

/* Of its operands from `first` up to `end`. */
static bool are_stacked(const struct instruction *instruction, int first, int end)
{
    while (first < end && is_stacked(instruction, first))
        first++;
    return first == end;
}

static bool add_strided_axis(struct instruction *instruction, int inputs, int32_t times)
{
    struct strided_params *p = &instruction->params.kernel.strided,
                          longer = {.rank = p->rank + 1, .dims = {times}};
    if (p->rank == MAX_RANK)
        return false;
    memcpy(longer.dims + 1, p->dims, (size_t)p->rank * sizeof *p->dims);
    for (int i = 0; i < inputs; i++) {
        longer.strides[i][0] = is_stacked(instruction, 1 + i)
                                   ? shape_elements(instruction->operands[1 + i]->shape)
                                   : 0;
        memcpy(longer.strides[i] + 1, p->strides[i], (size_t)p->rank * sizeof *p->dims);
    }
    longer = merge_axes(longer);
    longer.function = p->function;
    longer.on_integers = p->on_integers;
    *p = longer;
    return true;
}

static bool multiply_by(int32_t *size, int32_t times)
{
    *size *= times;
    return true;
}

static bool stack_lookups(struct instruction *lookup, int32_t times)
{
    struct lookup_params *p = &lookup->params.kernel.lookup;
    bool has_ids = is_stacked(lookup, 2);
    if (is_stacked(lookup, 1))
        return has_ids == (bool)p->id_per_element && multiply_by(&p->outer, times);
    return lookup->kind == INSTRUCTION_GATHER && p->outer == 1 && multiply_by(&p->count, times);
}

static bool stack_products(struct instruction *product, int32_t times)
{
    struct matmul_params *p = &product->params.matmul;
    if (!is_stacked(product, 1) || is_stacked(product, 3))
        return false;
    if (is_stacked(product, 2))
        return !product->operands[3] && multiply_by(&p->batches, times);
    return !p->transpose_left && p->batches == 1 && multiply_by(&p->rows, times);
}

static bool stack_convolutions(struct instruction *convolution, int32_t times)
{
    struct convolution_params *p = &convolution->params.kernel.convolution;
    bool has_kernel = p->pass == PASS_CONVOLVE || p->pass == PASS_TRANSPOSED;
    return p->pass != PASS_KERNEL_GRADIENT && is_stacked(convolution, 1) &&
           !is_stacked(convolution, 3) &&
           (!convolution->operands[2] || is_stacked(convolution, 2) != has_kernel) &&
           multiply_by(&p->batch, times);
}

static bool stack(struct instruction *instruction, int32_t times)
{
    union kernel_params *p = &instruction->params.kernel;
    switch (instruction->kind) {
    case INSTRUCTION_CAST:
    case INSTRUCTION_UNARY:
        return true;
    case INSTRUCTION_UNARY_GRADIENT:
    case INSTRUCTION_CONCATENATE:
        return are_stacked(instruction, 1, instruction->operand_count);
    case INSTRUCTION_REARRANGE:
        return add_strided_axis(instruction, 1, times);
    case INSTRUCTION_BINARY:
        return add_strided_axis(instruction, 2, times);
    case INSTRUCTION_WHERE:
        return add_strided_axis(instruction, 3, times);
    case INSTRUCTION_WINDOWS:
    case INSTRUCTION_FOLD:
        return multiply_by(&p->window.outer, times);
    case INSTRUCTION_REDUCE:
    case INSTRUCTION_CUMULATE:
    case INSTRUCTION_EXTREME_POSITION:
    case INSTRUCTION_INTEGER_REDUCE:
    case INSTRUCTION_INTEGER_CUMULATE:
        return multiply_by(&p->axis.outer, times);
    case INSTRUCTION_SOFTMAX:
    case INSTRUCTION_CROSSENTROPY:
        return are_stacked(instruction, instruction->output_count, instruction->operand_count) &&
               multiply_by(&p->row.rows, times);
    case INSTRUCTION_GATHER:
    case INSTRUCTION_SCATTER:
        return stack_lookups(instruction, times);
    case INSTRUCTION_MATMUL:
        return stack_products(instruction, times);
    case INSTRUCTION_CONVOLUTION:
        return stack_convolutions(instruction, times);
    default:
        return false;
    }
}

/* Each of these sums over an axis, which the iterations only make longer. */
static bool total(struct instruction *instruction, int32_t times)
{
    union kernel_params *p = &instruction->params.kernel;
    struct matmul_params *product = &instruction->params.matmul;
    switch (instruction->kind) {
    case INSTRUCTION_REDUCE:
        return p->axis.reduction == REDUCE_SUM && p->axis.outer == 1 &&
               multiply_by(&p->axis.length, times);
    case INSTRUCTION_SCATTER:
        return are_stacked(instruction, 1, 3) && p->lookup.outer == 1 &&
               multiply_by(&p->lookup.count, times);
    case INSTRUCTION_MATMUL:
        return are_stacked(instruction, 1, 3) && !instruction->operands[3] &&
               product->batches == 1 && product->transpose_left && !product->transpose_right &&
               multiply_by(&product->depth, times);
    case INSTRUCTION_CONVOLUTION:
        return p->convolution.pass == PASS_KERNEL_GRADIENT && are_stacked(instruction, 1, 3) &&
               multiply_by(&p->convolution.batch, times);
    default:
        return false;
    }
}

bool vectorize(struct instruction *instruction, bool totals)
{
    int32_t times = instruction->loop->iterations;
    for (int i = totals ? instruction->output_count : 0; i < instruction->operand_count; i++)
        if (is_stacked(instruction, i) &&
            (int64_t)times * shape_elements(instruction->operands[i]->shape) > MAX_ELEMENTS)
            return false;
    if (totals)
        return total(instruction, times);
    if (!stack(instruction, times))
        return false;
    instruction->count *= times;
    return true;
}
