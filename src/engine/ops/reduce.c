/* Operations that combine the elements along axes. */
#include "engine/ops/operation.h"

#include <inttypes.h>

static void differentiate_reduce(struct builder *builder, struct instruction *reduce)
{
    struct value *d = reduce->operands[0]->gradient, *x = reduce->operands[1];
    float scale = reduce->params.kernel.reduce.scale;
    if (scale != 1)
        d = build_binary(builder, BINARY_multiply, d, build_constant(builder, SCALAR_SHAPE, scale));
    add_gradient(builder, x, build_broadcast(builder, d, x->shape));
}

/* One instruction for each run of neighbouring axes. */
struct value *build_reduce(struct builder *builder, struct value *x, uint32_t axes, bool mean)
{
    for (int end = x->shape.rank; end > 0 && !builder->failed;) {
        struct shape from = x->shape, to = from;
        int first = end;
        while (first > 0 && ((axes >> (first - 1) & 1) || from.dims[first - 1] == 1))
            to.dims[--first] = 1;
        int32_t length = shape_product(from, first, end);
        if (length > 1) {
            struct value *out = build_value(builder, to);
            struct instruction *reduce = build(builder, INSTRUCTION_REDUCE, 1, OPERANDS(out, x));
            reduce->params.kernel.reduce = (struct reduce_params){
                shape_product(from, 0, first), length, shape_product(from, end, from.rank),
                mean ? 1.0f / (float)length : 1.0f};
            reduce->differentiate = differentiate_reduce;
            x = out;
        }
        end = first - 1;
    }
    return x;
}

struct value *build_sum_to(struct builder *builder, struct value *x, struct shape shape)
{
    int added = x->shape.rank - shape.rank;
    uint32_t axes = 0;
    for (int axis = 0; axis < x->shape.rank && !builder->failed; axis++)
        if (axis < added || shape.dims[axis - added] == 1)
            axes |= 1u << axis;
    return build_reshape(builder, build_reduce(builder, x, axes, false), shape);
}

static void lower_reduce(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape, to = SCALAR_SHAPE;
    const struct attribute *chosen = node_attribute(builder->node, "axes");
    uint32_t axes = chosen ? 0 : UINT32_MAX;
    for (int i = 0; chosen && i < chosen->count; i++) {
        int64_t axis = chosen->integers[i];
        if (axis < -from.rank || axis >= from.rank)
            (void)BUILD_FAIL(builder, "Axes count from 0, or back from -1.",
                             "Shape %s has no axis %" PRId64, shape_text(from).text, axis);
        else
            axes |= 1u << (axis < 0 ? axis + from.rank : axis);
    }
    require_float(builder, "input", inputs[0]);
    struct value *out = build_reduce(builder, inputs[0], axes, builder->node->operation->variant);
    for (int axis = 0; axis < from.rank; axis++)
        if (!(axes >> axis & 1))
            to.dims[to.rank++] = from.dims[axis];
    bool keep_axes = node_number(builder->node, "keepdims", 0) != 0;
    results[0] = keep_axes ? out : build_reshape(builder, out, to);
}

static struct instruction *build_by_row(struct builder *builder, enum instruction_kind kind,
                                        struct value *out, struct value *x)
{
    require_float(builder, "input", x);
    struct instruction *instruction = build(builder, kind, 1, OPERANDS(out, x));
    instruction->params.kernel.row = (struct row_params){
        .rows = shape_elements(shape_without_last(x->shape)), .width = shape_width(x->shape)};
    return instruction;
}

static void lower_argmax(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape shape = shape_without_last(inputs[0]->shape);
    shape.dtype = DTYPE_INT32;
    results[0] = build_value(builder, shape);
    build_by_row(builder, INSTRUCTION_ARGMAX, results[0], inputs[0])->differentiate =
        differentiate_nothing;
}

/* dx = y (dy - sum(y dy)) */
static void differentiate_softmax(struct builder *builder, struct instruction *softmax)
{
    struct value *y = softmax->operands[0];
    uint32_t last_axis = 1u << y->shape.rank >> 1;
    struct value *weighted = build_binary(builder, BINARY_multiply, y, y->gradient);
    struct value *centred = build_binary(builder, BINARY_subtract, y->gradient,
                                         build_reduce(builder, weighted, last_axis, false));
    add_gradient(builder, softmax->operands[1], build_binary(builder, BINARY_multiply, y, centred));
}

static void lower_softmax(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_value(builder, inputs[0]->shape);
    build_by_row(builder, INSTRUCTION_SOFTMAX, results[0], inputs[0])->differentiate =
        differentiate_softmax;
}

#define AXES                                                                                       \
    {                                                                                              \
        {"axes", ATTRIBUTE_INTEGERS, false},                                                       \
        {                                                                                          \
            "keepdims", ATTRIBUTE_NUMBER, false                                                    \
        }                                                                                          \
    }

const struct operation reduce_operations[] = {
    {"sum", 1, 1, 1, lower_reduce, false, AXES},
    {"mean", 1, 1, 1, lower_reduce, true, AXES},
    {"argmax", 1, 1, 1, .lower = lower_argmax},
    {"softmax", 1, 1, 1, .lower = lower_softmax},
    {0},
};
