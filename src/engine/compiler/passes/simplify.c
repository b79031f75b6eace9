#include "engine/compiler/passes/simplify.h"

#include "engine/backend/kernels/scalar.h"

#include <ctype.h>
#include <string.h>

#define MAX_JOINED_SLICES 8

static bool mentions(const char *formula, char variable)
{
    for (const char *at = strchr(formula, variable); at; at = strchr(at + 1, variable))
        if (!isalnum(at[-1]) && at[-1] != '_' && !isalnum(at[1]) && at[1] != '_')
            return true;
    return false;
}

#define DERIVATIVE_TEXT(name, value, derivative) " " #derivative,

/* Most derivatives follow from only one of the argument x and the value y, so the other need not be
 * kept. For relu either will do, and y is usually kept anyway. */
static void read_one_side(struct instruction *gradient)
{
    static const char *const formulas[] = {UNARY_FUNCTIONS(DERIVATIVE_TEXT)};
    int function = gradient->params.kernel.unary.function;
    if (function == UNARY_relu || !mentions(formulas[function], 'x'))
        gradient->operands[1] = gradient->operands[2];
    else if (!mentions(formulas[function], 'y'))
        gradient->operands[2] = gradient->operands[1];
}

/* A sum can negate or square its terms itself, so that those are never written. */
static void absorb_terms(struct instruction *sum)
{
    struct axis_params *p = &sum->params.kernel.axis;
    const struct instruction *terms = value_storage(sum->operands[1])->producer;
    if (p->reduction != REDUCE_SUM || !terms || terms->kind != INSTRUCTION_UNARY ||
        terms->loop != sum->loop || !is_unchanging(terms->operands[1]))
        return;
    int function = terms->params.kernel.unary.function;
    if (function == UNARY_negative)
        p->scale = -p->scale;
    else if (function == UNARY_square && p->inner == 1 && p->length > FUSED_WIDTH)
        p->reduction = REDUCE_SQUARES;
    else
        return;
    sum->operands[1] = terms->operands[1];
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
        folds[count] = padded_part(link->operands[2], sum);
        if (!folds[count] || count + 1 == MAX_JOINED_SLICES)
            return;
        count++;
        if (!is_addition(link->operands[1]->producer))
            break;
    }
    folds[count] = padded_part(link->operands[1], sum);
    if (!folds[count++])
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
            read_one_side(at);
        else if (at->kind == INSTRUCTION_REDUCE)
            absorb_terms(at);
        else if (is_addition(at))
            join_slices(at);
    }
}
