#include "engine/compiler/passes/simplify.h"

#include "engine/backend/kernels/scalar.h"

#define MAX_JOINED_SLICES 8

/* These derivatives follow from the function's value, so its argument need not be kept. */
static void read_only_the_value(struct instruction *gradient)
{
    switch (gradient->params.kernel.unary.function) {
    case UNARY_sqrt:
    case UNARY_rsqrt:
    case UNARY_reciprocal:
    case UNARY_exp:
    case UNARY_sigmoid:
    case UNARY_tanh:
    case UNARY_relu:
        gradient->operands[1] = gradient->operands[2];
        break;
    default:
        break;
    }
}

static bool is_addition(const struct instruction *instruction)
{
    return instruction && instruction->kind == INSTRUCTION_BINARY &&
           instruction->params.kernel.strided.function == BINARY_add;
}

/* The gradient of a slice, which is zeros around that of the part. NULL for anything else. */
static const struct instruction *padded_part(const struct value *term,
                                             const struct instruction *sum)
{
    const struct instruction *fold = term->producer;
    return fold && fold->kind == INSTRUCTION_FOLD && fold->loop == sum->loop &&
                   fold->count == sum->count && fold->params.kernel.window.count == 1 &&
                   fold->params.kernel.window.dilation == 1
               ? fold
               : NULL;
}

/* The gradient of a tensor that was split is a chain of sums of padded parts. If those cover the
 * axis once, it is their concatenation. */
static void join_slices(struct instruction *sum)
{
    const struct instruction *folds[MAX_JOINED_SLICES + 1], *link = sum;
    int count = 0;
    for (;; link = link->operands[1]->producer) {
        if (count + 1 == MAX_JOINED_SLICES ||
            !(folds[count++] = padded_part(link->operands[2], sum)))
            return;
        if (!is_addition(link->operands[1]->producer))
            break;
    }
    if (!(folds[count++] = padded_part(link->operands[1], sum)))
        return;
    struct window_params axis = folds[0]->params.kernel.window;
    struct value *parts[MAX_JOINED_SLICES];
    int64_t covered = 0;
    for (int part = 0; part < count; part++) {
        const struct instruction *const *next = folds;
        while (next < folds + count && (*next)->params.kernel.window.start != covered)
            next++;
        if (next == folds + count || (*next)->params.kernel.window.length != axis.length ||
            (*next)->params.kernel.window.inner != axis.inner)
            return;
        parts[part] = (*next)->operands[1];
        covered += (*next)->params.kernel.window.width;
    }
    if (covered != axis.length)
        return;
    sum->kind = INSTRUCTION_CONCATENATE;
    sum->operand_count = 1 + count;
    for (int part = 0; part < count; part++)
        sum->operands[1 + part] = parts[part];
    sum->params.kernel.place = (struct place_params){.row_width = axis.length * axis.inner};
}

void simplify(struct builder *builder)
{
    for (struct instruction *at = builder->first; at; at = at->next) {
        if (at->kind == INSTRUCTION_UNARY_GRADIENT)
            read_only_the_value(at);
        else if (is_addition(at))
            join_slices(at);
    }
}
