/* Functions of two elements, with NumPy's broadcasting. */
#include "engine/ops/operation.h"

#include "base/util.h"

/* The length of the axis that is `from_end` before the last, as broadcasting sees it. */
static int32_t axis_from_end(struct shape shape, int from_end)
{
    return from_end < shape.rank ? shape.dims[shape.rank - 1 - from_end] : 1;
}

static bool broadcast_shapes(struct shape left, struct shape right, struct shape *out)
{
    *out = (struct shape){.rank = GREATER(left.rank, right.rank)};
    for (int i = 0; i < out->rank; i++) {
        int32_t a = axis_from_end(left, i), b = axis_from_end(right, i);
        if (a != b && a != 1 && b != 1)
            return false;
        out->dims[out->rank - 1 - i] = GREATER(a, b);
    }
    return true;
}

/* Merges neighbouring axes that broadcast alike, so that back ends see few, long ones. */
static struct binary_params find_strides(enum binary_function function, struct shape out,
                                         struct shape left, struct shape right)
{
    struct binary_params params = {.function = function};
    for (int axis = 0; axis < out.rank; axis++) {
        if (out.dims[axis] == 1)
            continue;
        int32_t in_left = axis_from_end(left, out.rank - 1 - axis) != 1;
        int32_t in_right = axis_from_end(right, out.rank - 1 - axis) != 1;
        int last = params.rank - 1;
        if (last < 0 || params.left_strides[last] != in_left ||
            params.right_strides[last] != in_right) {
            last = params.rank++;
            params.dims[last] = 1;
            params.left_strides[last] = in_left;
            params.right_strides[last] = in_right;
        }
        params.dims[last] *= out.dims[axis];
    }
    if (params.rank == 0)
        params.dims[params.rank++] = 1;
    int32_t left_run = 1, right_run = 1;
    for (int axis = params.rank - 1; axis >= 0; axis--) {
        params.left_strides[axis] *= left_run;
        params.right_strides[axis] *= right_run;
        left_run *= params.left_strides[axis] ? params.dims[axis] : 1;
        right_run *= params.right_strides[axis] ? params.dims[axis] : 1;
    }
    return params;
}

/* The gradient for one side, before the broadcast is undone. */
static struct value *side_gradient(struct builder *builder, const struct instruction *binary,
                                   bool for_left)
{
    struct value *out = binary->operands[0], *left = binary->operands[1];
    struct value *right = binary->operands[2], *d = out->gradient;
    switch (binary->params.kernel.binary.function) {
    case BINARY_subtract:
        return for_left ? d : build_unary(builder, UNARY_negative, d);
    case BINARY_multiply:
        return build_binary(builder, BINARY_multiply, d, for_left ? right : left);
    case BINARY_divide:
        d = build_binary(builder, BINARY_divide, d, right);
        return for_left ? d
                        : build_binary(builder, BINARY_multiply, d,
                                       build_unary(builder, UNARY_negative, out));
    case BINARY_sigmoid_crossentropy: {
        struct value *slope = for_left
                                  ? build_binary(builder, BINARY_subtract,
                                                 build_unary(builder, UNARY_sigmoid, left), right)
                                  : build_unary(builder, UNARY_negative, left);
        return build_binary(builder, BINARY_multiply, d, slope);
    }
    default:
        return d;
    }
}

static void differentiate_binary(struct builder *builder, struct instruction *binary)
{
    int sides = binary->params.kernel.binary.function == BINARY_first ? 1 : 2;
    for (int side = 0; side < sides; side++) {
        struct value *x = binary->operands[1 + side];
        if (x->varies)
            add_gradient(
                builder, x,
                build_sum_to(builder, side_gradient(builder, binary, side == 0), x->shape));
    }
}

static struct value *build_over(struct builder *builder, enum binary_function function,
                                struct shape shape, struct value *left, struct value *right)
{
    struct value *out = build_value(builder, shape);
    if (builder->failed)
        return out;
    struct instruction *binary = build(builder, INSTRUCTION_BINARY, 1, OPERANDS(out, left, right));
    binary->params.kernel.binary = find_strides(function, shape, left->shape, right->shape);
    bool compares = function == BINARY_equal || function == BINARY_greater;
    binary->differentiate = compares ? differentiate_nothing : differentiate_binary;
    return out;
}

struct value *build_binary(struct builder *builder, enum binary_function function,
                           struct value *left, struct value *right)
{
    struct shape shape;
    require_float(builder, "first input", left);
    require_float(builder, "second input", right);
    if (!broadcast_shapes(left->shape, right->shape, &shape))
        return BUILD_FAIL(builder, "Counted from the last, axes must be equal or have length 1.",
                          "Shapes %s and %s do not broadcast together",
                          shape_text(left->shape).text, shape_text(right->shape).text);
    return build_over(builder, function, shape, left, right);
}

struct value *build_broadcast(struct builder *builder, struct value *x, struct shape shape)
{
    if (shape_elements(x->shape) == shape_elements(shape))
        return build_reshape(builder, x, shape);
    return build_over(builder, BINARY_first, shape, x, x);
}

static void lower_binary(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_binary(builder, builder->node->operation->variant, inputs[0], inputs[1]);
}

#define BINARY(name) {#name, 2, 2, 1, lower_binary, .variant = BINARY_##name}

const struct operation binary_operations[] = {
    BINARY(add), BINARY(subtract), BINARY(multiply), BINARY(divide), BINARY(equal), BINARY(greater),
    {0},
};
