#include "engine/backend/gpu/attention.h"

#include <string.h>

/* The backward pass keeps a delta for each query. */
void plan_attention(struct instruction *instruction)
{
    const struct attention_params *p = &instruction->params.kernel.attention;
    if (p->pass != ATTENTION_FORWARD)
        instruction->scratch.bytes =
            (size_t)p->batch * (size_t)p->queries * (size_t)p->heads * ELEMENT_BYTES;
}

static int64_t count_tiles(int64_t batch, int64_t heads, int64_t length)
{
    return batch * heads * DIVIDE_UP(length, ATTENTION_TILE);
}

bool queue_attention(struct gpu_queue *queue, const struct instruction *instruction,
                     const struct span *operands, struct span scratch)
{
    const struct attention_params *p = &instruction->params.kernel.attention;
    struct kernel_args args = {.count = (int64_t)p->batch * p->queries * p->heads,
                               .params.attention = *p};
    int64_t query_tiles = count_tiles(p->batch, p->heads, p->queries);
    if (p->pass == ATTENTION_FORWARD)
        return gpu_launch(queue, KERNEL_attention, args, query_tiles, operands,
                          instruction->operand_count);
    struct value *const *wanted = instruction->operands;
    struct span tensors[ATTENTION_OPERANDS + 1];
    const int count = COUNT_OF(tensors);
    memcpy(tensors, operands, ATTENTION_OPERANDS * sizeof *tensors);
    tensors[ATTENTION_OPERANDS] = scratch;
    if (!gpu_launch(queue, KERNEL_attention_deltas, args, 0, tensors, count) ||
        (wanted[ATTENTION_DQUERY] &&
         !gpu_launch(queue, KERNEL_attention_gradient, args, query_tiles, tensors, count)))
        return false;
    args.params.attention.pass = ATTENTION_BACKWARD_TO_KEYS;
    if ((wanted[ATTENTION_DKEY] || wanted[ATTENTION_DVALUE]) &&
        !gpu_launch(queue, KERNEL_attention_gradient, args,
                    count_tiles(p->batch, p->key_heads, p->keys), tensors, count))
        return false;
    args.count = wanted[ATTENTION_DBIAS] ? shape_elements(wanted[ATTENTION_DBIAS]->shape) : 0;
    return !args.count ||
           gpu_launch(queue, KERNEL_attention_bias_gradient, args, 0, tensors, count);
}
