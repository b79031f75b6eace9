#include "engine/backend/cuda/pairs.h"

#include "engine/backend/cuda/products.h"
#include "engine/backend/cuda/queue.h"
#include "engine/backend/gpu/execute.h"
#include "engine/backend/gpu/recurrent.h"

static bool is_small_matmul(const struct backend *backend, const struct instruction *instruction)
{
    const struct span unplaced[4] = {0};
    return is_small_product(backend, product_of(instruction->params.matmul, unplaced));
}

static bool are_alike(struct recurrent_params a, struct recurrent_params b)
{
    return a.cell == b.cell && a.activation == b.activation && a.batch == b.batch &&
           a.steps == b.steps && a.units == b.units;
}

bool cuda_can_pair(const struct backend *backend, const struct instruction *first,
                   const struct instruction *second)
{
    if (!uses_speedup(backend, FEATURE_PAIRS) || first->kind != second->kind)
        return false;
    if (first->kind == INSTRUCTION_MATMUL)
        return is_small_matmul(backend, first) && is_small_matmul(backend, second);
    return is_recurrent(first) && first->precision == second->precision &&
           are_alike(first->params.recurrent, second->params.recurrent) &&
           choose_kernels(backend, first->params.recurrent) == CELLS_PERSISTENT &&
           choose_kernels(backend, second->params.recurrent) == CELLS_PERSISTENT;
}

bool cuda_execute_pair(struct backend *backend, const struct located_instruction pair[2],
                       struct error *error)
{
    struct gpu_queue queue = cuda_queue((struct cuda *)backend, error);
    queue.precision = pair[0].instruction->precision;
    if (pair[0].instruction->kind == INSTRUCTION_MATMUL) {
        struct gpu_product products[2];
        for (int i = 0; i < 2; i++)
            products[i] = product_of(pair[i].instruction->params.matmul, pair[i].operands);
        return cuda_multiply(&queue, products, 2);
    }
    struct recurrent_call calls[2];
    for (int i = 0; i < 2; i++)
        calls[i] = recurrent_call(backend, pair[i].instruction, pair[i].operands, pair[i].scratch);
    return queue_layers(&queue, calls, 2);
}
