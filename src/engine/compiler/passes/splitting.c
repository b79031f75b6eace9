#include "engine/compiler/passes/splitting.h"

#include "engine/compiler/passes/readers.h"

/* Each reads the whole of the left factor. */
#define MAX_SLICES 4
#define MAX_DISTANCE 32

static bool can_split(const struct instruction *product)
{
    struct matmul_params p = product->params.matmul;
    struct value *const *o = product->operands;
    return product->kind == INSTRUCTION_MATMUL && !product->loop && p.transpose_right &&
           p.batches == 1 && !o[3] && o[0]->producer && !o[0]->viewed && !o[0]->is_kept &&
           o[0]->readers <= MAX_SLICES && is_unchanging(o[1]) && is_unchanging(o[2]);
}

static bool takes_columns(const struct instruction *slice, const struct instruction *product)
{
    struct window_params w = slice->params.kernel.window;
    return slice->kind == INSTRUCTION_WINDOWS && !slice->loop &&
           value_storage(slice->operands[1]) == product->operands[0] && w.count == 1 &&
           w.dilation == 1 && w.inner == 1 && w.length == product->params.matmul.columns &&
           w.start >= 0 && w.width <= w.length - w.start;
}

static void multiply_part(struct builder *builder, const struct instruction *product,
                          struct instruction *slice)
{
    struct window_params w = slice->params.kernel.window;
    struct matmul_params p = product->params.matmul;
    struct value *rows = build_value(builder, SHAPE(w.width, p.depth));
    build_part(builder, rows, product->operands[2],
               (struct slot){NULL, w.start, p.columns, (size_t)p.depth * ELEMENT_BYTES});
    p.columns = w.width;
    slice->kind = INSTRUCTION_MATMUL;
    slice->params.matmul = p;
    slice->precision = product->precision;
    slice->operand_count = product->operand_count;
    slice->operands[1] = product->operands[1];
    slice->operands[2] = rows;
    slice->operands[3] = NULL;
}

/* Only if nothing else reads it, and the slices together are no more work. */
static void split(struct builder *builder, const struct instruction *product)
{
    struct instruction *slices[MAX_SLICES], *at = product->next;
    int count = 0;
    int64_t columns = 0;
    for (int distance = 0; at && distance < MAX_DISTANCE; at = at->next, distance++) {
        if (!takes_columns(at, product))
            continue;
        slices[count++] = at;
        columns += at->params.kernel.window.width;
    }
    if (count == product->operands[0]->readers && columns <= product->params.matmul.columns)
        for (int i = 0; i < count; i++)
            multiply_part(builder, product, slices[i]);
}

void split_products(struct builder *builder, const struct program *program)
{
    count_readers(builder, program);
    for (const struct instruction *at = builder->first; at; at = at->next)
        if (can_split(at))
            split(builder, at);
}
