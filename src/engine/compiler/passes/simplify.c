#include "engine/compiler/passes/simplify.h"

#include "engine/backend/kernels/scalar.h"

#include <math.h>
#include <string.h>

#define MAX_JOINED_SLICES 8

#define READS_ENTRY(name, value, derivative, reads) reads,

/* Most derivatives follow from only one of the argument x and the value y, so the other need not be
 * kept. */
static void read_one_side(struct instruction *gradient)
{
    static const enum derivative_reads reads[] = {UNARY_FUNCTIONS(READS_ENTRY)};
    int function = gradient->params.kernel.unary.function;
    if (reads[function] == READS_Y)
        gradient->operands[1] = gradient->operands[2];
    else if (reads[function] == READS_X)
        gradient->operands[2] = gradient->operands[1];
}

/* NULL unless every element has the same bits. */
static const uint32_t *constant_bits(struct value *value)
{
    const struct instruction *fill = value_storage(value)->producer;
    return fill && fill->kind == INSTRUCTION_FILL && fill->params.kernel.fill.step == 0
               ? &fill->params.kernel.fill.first
               : NULL;
}

/* Only where every device gives the same bits: not for its own functions, nor denormal numbers. */
static bool compute_constant(const struct instruction *binary, uint32_t *bits)
{
    struct strided_params p = binary->params.kernel.strided;
    const uint32_t *left = constant_bits(binary->operands[1]);
    const uint32_t *right = constant_bits(binary->operands[2]);
    if (!left || !right || p.on_integers || p.function > BINARY_divide_no_nan)
        return false;
    float x, y;
    memcpy(&x, left, sizeof x);
    memcpy(&y, right, sizeof y);
    float result = binary_value(p.function, x, y);
    memcpy(bits, &result, sizeof *bits);
    return isnormal(x) && isnormal(y) && isnormal(result);
}

/* The gradient of a mean of means begins with several such instructions. */
static void fold_constant(struct instruction *instruction)
{
    uint32_t bits;
    if (instruction->kind == INSTRUCTION_REARRANGE && constant_bits(instruction->operands[1]))
        bits = *constant_bits(instruction->operands[1]);
    else if (instruction->kind != INSTRUCTION_BINARY || !compute_constant(instruction, &bits))
        return;
    instruction->kind = INSTRUCTION_FILL;
    instruction->operand_count = 1;
    memset(&instruction->params, 0, sizeof instruction->params);
    instruction->params.kernel.fill.first = bits;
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
        fold_constant(at);
        if (at->kind == INSTRUCTION_UNARY_GRADIENT)
            read_one_side(at);
        else if (at->kind == INSTRUCTION_REDUCE)
            absorb_terms(at);
        else if (is_addition(at))
            join_slices(at);
    }
}
