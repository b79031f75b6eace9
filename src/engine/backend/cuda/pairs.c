#include "engine/backend/cuda/pairs.h"

#include "engine/backend/cuda/products.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/gpu/execute.h"
#include "engine/backend/gpu/recurrent.h"

static struct gpu_product as_product(const struct instruction *instruction,
                                     const struct span *operands)
{
    struct axis_params sum = instruction->params.kernel.axis;
    return instruction->kind == INSTRUCTION_MATMUL
               ? product_of(instruction->params.matmul, operands)
               : sum_of_rows(sum.length, sum.inner, operands[0], operands[1]);
}

bool runs_as_small_product(const struct backend *backend, const struct instruction *instruction)
{
    const struct span unplaced[4] = {0};
    const struct axis_params *p = &instruction->params.kernel.axis;
    bool sums_rows = instruction->kind == INSTRUCTION_REDUCE && p->reduction == REDUCE_SUM &&
                     p->outer == 1 && p->inner > 1 && p->scale == 1;
    return (sums_rows || instruction->kind == INSTRUCTION_MATMUL) &&
           is_small_product(backend, as_product(instruction, unplaced));
}

static bool are_alike(struct recurrent_params a, struct recurrent_params b)
{
    return a.cell == b.cell && a.activation == b.activation && a.batch == b.batch &&
           a.steps == b.steps && a.units == b.units;
}

static struct value *input_of(const struct instruction *layer, enum recurrent_operand operand)
{
    int shift = layer->kind == INSTRUCTION_RECURRENT ? 0 : BACKWARD_X - FORWARD_X;
    return layer->operands[operand + shift];
}

/* The two directions of a layer, whose products have the same shapes. */
static bool are_twins(const struct backend *backend, const struct instruction *first,
                      const struct instruction *second)
{
    return uses_speedup(backend, FEATURE_PAIRED_PRODUCTS) &&
           value_storage(input_of(first, FORWARD_X)) ==
               value_storage(input_of(second, FORWARD_X)) &&
           !input_of(first, FORWARD_MASK) == !input_of(second, FORWARD_MASK);
}

/* As far as it is known before a step. Variables that have no memory count in the order of their
 * declaration. */
static uintptr_t kernel_address(const struct instruction *layer)
{
    const struct value *kernel = value_owner(input_of(layer, FORWARD_KERNEL));
    if (!kernel->variable)
        return kernel->block.address;
    return kernel->span.buffer ? device_address(kernel->span) : (uintptr_t)kernel->variable;
}

/* The strides of a batched product should not be negative. The arena places what the first of a
 * pair writes before the same of the second, so the first of two twins is the one whose kernel lies
 * first. */
bool cuda_can_pair(const struct backend *backend, const struct instruction *first,
                   const struct instruction *second)
{
    if (!uses_speedup(backend, FEATURE_PAIRS))
        return false;
    if (!is_recurrent(first))
        return runs_as_small_product(backend, first) && runs_as_small_product(backend, second);
    return first->kind == second->kind && first->precision == second->precision &&
           are_alike(first->params.recurrent, second->params.recurrent) &&
           choose_kernels(backend, first->params.recurrent) == CELLS_PERSISTENT &&
           choose_kernels(backend, second->params.recurrent) == CELLS_PERSISTENT &&
           (!are_twins(backend, first, second) || kernel_address(first) <= kernel_address(second));
}

bool cuda_execute_pairs(struct backend *backend, const struct located_instruction *located,
                        int count, struct error *error)
{
    struct gpu_queue queue = cuda_queue((struct cuda *)backend, error);
    queue.precision = located->instruction->precision;
    if (!is_recurrent(located->instruction)) {
        struct gpu_product products[MAX_TOGETHER];
        for (int i = 0; i < count; i++)
            products[i] = as_product(located[i].instruction, located[i].operands);
        return cuda_multiply(&queue, products, count);
    }
    struct recurrent_call calls[2];
    for (int i = 0; i < 2; i++)
        calls[i] = recurrent_call(backend, located[i].instruction, located[i].operands,
                                  located[i].scratch);
    if (are_twins(backend, located[0].instruction, located[1].instruction))
        queue.multiply = cuda_multiply_twins;
    return queue_layers(&queue, calls, 2);
}
