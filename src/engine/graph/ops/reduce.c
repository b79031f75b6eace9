/* Operations that combine the elements along axes. */
#include "engine/graph/ops/family.h"

#define MEAN (-1) /* a variant beside enum reduction */
/* top_k keeps a heap for so many, or for one in so many of a row. For more it sorts the row. */
#define FEW_LARGEST 32

/* The axes from `first` up to `end` count as one. */
static struct axis_params along(struct shape shape, int first, int end, enum reduction reduction)
{
    return (struct axis_params){shape_product(shape, 0, first), shape_product(shape, first, end),
                                shape_product(shape, end, shape.rank), reduction, .scale = 1};
}

static struct instruction *build_along(struct builder *builder, enum instruction_kind kind,
                                       struct value *out, struct value *x,
                                       struct axis_params params)
{
    struct value *halt = NULL;
    params.on_integers = x->shape.dtype == DTYPE_INT32;
    if (params.on_integers && kind != INSTRUCTION_EXTREME_POSITION) {
        kind = kind == INSTRUCTION_CUMULATE ? INSTRUCTION_INTEGER_CUMULATE
                                            : INSTRUCTION_INTEGER_REDUCE;
        if (params.reduction == REDUCE_SUM || params.reduction == REDUCE_PRODUCT)
            halt = builder->halt_flag;
    }
    struct instruction *instruction = build(builder, kind, 1, OPERANDS(out, x, halt));
    instruction->params.kernel.axis = params;
    instruction->explain_halt = explain_overflow;
    instruction->count = (int64_t)params.outer * params.inner;
    return instruction;
}

static void differentiate_cumsum(struct builder *builder, struct instruction *scan);
static void differentiate_cumprod(struct builder *builder, struct instruction *scan);

static struct value *build_scan(struct builder *builder, struct value *x, struct axis_params params)
{
    struct value *out = build_value(builder, x->shape);
    build_along(builder, INSTRUCTION_CUMULATE, out, x, params)->differentiate =
        params.reduction == REDUCE_SUM ? differentiate_cumsum : differentiate_cumprod;
    return out;
}

static void differentiate_cumsum(struct builder *builder, struct instruction *scan)
{
    struct axis_params params = scan->params.kernel.axis;
    params.reverse = !params.reverse;
    add_gradient(builder, scan->operands[1],
                 build_scan(builder, scan->operands[0]->gradient, params));
}

/* With y[i] = x[0] ... x[i], dx[k] = x[0] ... x[k - 1] r[k], where r[k] = dy[k] + x[k + 1] r[k +
 * 1]. Nothing is divided, since an element may be 0. Each pass doubles how far r looks ahead, and
 * `factor` is the product of x over that distance. */
static void differentiate_cumprod(struct builder *builder, struct instruction *scan)
{
    struct axis_params p = scan->params.kernel.axis;
    struct shape lines = SHAPE(p.outer, p.length, p.inner);
    struct value *x = build_reshape(builder, scan->operands[1], lines);
    struct value *r = build_reshape(builder, scan->operands[0]->gradient, lines);
    int32_t ahead = p.reverse ? -1 : 1;
    struct value *factor = build_slice(builder, x, 1, ahead, p.length, 1);
    if (p.exclusive)
        r = build_slice(builder, r, 1, ahead, p.length, 1);
    for (int64_t distance = 1; distance < p.length; distance *= 2) {
        int32_t shift = ahead * (int32_t)distance;
        struct value *later = build_slice(builder, r, 1, shift, p.length, 1);
        struct value *next = build_slice(builder, factor, 1, shift, p.length, 1);
        r = build_binary(builder, BINARY_add, r,
                         build_binary(builder, BINARY_multiply, factor, later));
        factor = build_binary(builder, BINARY_multiply, factor, next);
    }
    p.exclusive = true;
    r = build_binary(builder, BINARY_multiply, build_scan(builder, x, p), r);
    add_gradient(builder, scan->operands[1], build_reshape(builder, r, scan->operands[1]->shape));
}

/* Without dividing, since an element may be 0. */
static struct value *product_of_the_others(struct builder *builder, struct value *x,
                                           struct axis_params params)
{
    params.exclusive = true;
    struct value *before = build_scan(builder, x, params);
    params.reverse = true;
    return build_binary(builder, BINARY_multiply, before, build_scan(builder, x, params));
}

static void differentiate_reduce(struct builder *builder, struct instruction *reduce)
{
    struct value *out = reduce->operands[0], *d = out->gradient, *x = reduce->operands[1];
    struct axis_params p = reduce->params.kernel.axis;
    if (p.reduction == REDUCE_SUM) {
        if (p.scale != 1)
            d = build_binary(builder, BINARY_multiply, d,
                             build_constant(builder, SCALAR_SHAPE, p.scale));
        d = build_broadcast(builder, d, x->shape);
    } else if (p.reduction == REDUCE_PRODUCT) {
        d = build_binary(builder, BINARY_multiply, d, product_of_the_others(builder, x, p));
    } else {
        struct value *ties = build_binary(builder, BINARY_equal, x, out);
        d = build_binary(builder, BINARY_divide, d, build_sum_to(builder, ties, out->shape));
        d = build_binary(builder, BINARY_multiply, d, ties);
    }
    add_gradient(builder, x, d);
}

/* One instruction for each run of neighbouring axes. */
static struct value *build_runs(struct builder *builder, struct value *x, uint32_t axes,
                                int variant)
{
    for (int end = x->shape.rank; end > 0 && !builder->failed;) {
        struct shape from = x->shape, to = from;
        int first = end;
        while (first > 0 && ((axes >> (first - 1) & 1) || from.dims[first - 1] == 1))
            to.dims[--first] = 1;
        struct axis_params params = along(from, first, end, variant == MEAN ? REDUCE_SUM : variant);
        if (params.length > 1) {
            params.scale = variant == MEAN ? 1.0f / (float)params.length : 1.0f;
            struct value *out = build_value(builder, to);
            build_along(builder, INSTRUCTION_REDUCE, out, x, params)->differentiate =
                differentiate_reduce;
            x = out;
        }
        end = first - 1;
    }
    return x;
}

struct value *build_reduce(struct builder *builder, struct value *x, uint32_t axes, bool mean)
{
    return build_runs(builder, x, axes, mean ? MEAN : REDUCE_SUM);
}

struct value *build_sum_of_squares(struct builder *builder, struct value *x)
{
    struct value *out = build_value(builder, SCALAR_SHAPE);
    build_along(builder, INSTRUCTION_REDUCE, out, x,
                along(x->shape, 0, x->shape.rank, REDUCE_SQUARES));
    return out;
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

/* Ties share a gradient equally only if one instruction sees them all, so axes that have others
 * between them are first brought together. The result's shape is left for the caller to set. */
static struct value *build_extreme(struct builder *builder, struct value *x, uint32_t axes,
                                   enum reduction extreme)
{
    int rank = x->shape.rank, order[MAX_RANK] = {0}, placed = 0;
    uint32_t moved = 0;
    for (int axis = 0; axis < rank && axes >> axis != 0; axis++)
        if (!(axes >> axis & 1))
            order[placed++] = axis;
    for (int axis = 0; axis < rank; axis++) {
        if (axes >> axis & 1)
            moved |= 1u << placed;
        if (axes >> axis & 1 || axes >> axis == 0)
            order[placed++] = axis;
    }
    return build_runs(builder, build_transpose(builder, x, order), moved, extreme);
}

static void lower_reduce(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape, to = SCALAR_SHAPE;
    const struct attribute *chosen = node_attribute(builder->node, "axes");
    uint32_t axes = chosen ? 0 : (1u << from.rank) - 1;
    for (int i = 0; chosen && i < chosen->count; i++)
        axes |= 1u << checked_axis(builder, from, chosen->integers[i]);
    int variant = builder->node->operation->variant;
    if (variant == MEAN)
        require_float(builder, "input", inputs[0]);
    for (int axis = 0; axis < from.rank; axis++)
        if (!(axes >> axis & 1) || switch_attribute(builder, "keepdims"))
            to.dims[to.rank++] = axes >> axis & 1 ? 1 : from.dims[axis];
    struct value *out = variant == REDUCE_MAX || variant == REDUCE_MIN
                            ? build_extreme(builder, inputs[0], axes, variant)
                            : build_runs(builder, inputs[0], axes, variant);
    results[0] = build_reshape(builder, out, to);
}

struct value *build_extreme_position(struct builder *builder, struct value *x, int axis,
                                     enum reduction extreme)
{
    struct shape shape = with_length(builder, x->shape, axis, 1);
    shape.dtype = DTYPE_INT32;
    struct value *out = build_value(builder, shape);
    if (!builder->failed)
        build_along(builder, INSTRUCTION_EXTREME_POSITION, out, x,
                    along(x->shape, axis, axis + 1, extreme))
            ->differentiate = differentiate_nothing;
    return out;
}

static void lower_position(struct builder *builder, struct value **inputs, struct value **results)
{
    int axis = axis_attribute(builder, inputs[0]->shape);
    struct value *out =
        build_extreme_position(builder, inputs[0], axis, builder->node->operation->variant);
    results[0] = build_reshape(builder, out, without_axis(out->shape, axis));
}

static void lower_running(struct builder *builder, struct value **inputs, struct value **results)
{
    int axis = axis_attribute(builder, inputs[0]->shape);
    if (builder->failed)
        return;
    struct axis_params params =
        along(inputs[0]->shape, axis, axis + 1, builder->node->operation->variant);
    params.reverse = switch_attribute(builder, "reverse");
    results[0] = build_scan(builder, inputs[0], params);
}

static struct instruction *build_by_row(struct builder *builder, enum instruction_kind kind,
                                        struct value *out, struct value *x)
{
    struct instruction *instruction = build(builder, kind, 1, OPERANDS(out, x));
    instruction->params.kernel.row = (struct row_params){
        .rows = shape_elements(shape_without_last(x->shape)), .width = shape_width(x->shape)};
    return instruction;
}

/* dx = y (dy - sum(y dy)), or for the logarithm dy - exp(y) sum(dy). */
static void differentiate_softmax(struct builder *builder, struct instruction *softmax)
{
    struct value *y = softmax->operands[0], *dy = y->gradient, *dx;
    uint32_t last_axis = 1u << y->shape.rank >> 1;
    if (softmax->params.kernel.row.logarithm) {
        struct value *total = build_reduce(builder, dy, last_axis, false);
        dx = build_binary(builder, BINARY_multiply, build_unary(builder, UNARY_exp, y), total);
        dx = build_binary(builder, BINARY_subtract, dy, dx);
    } else {
        struct value *weighted = build_binary(builder, BINARY_multiply, y, dy);
        dx = build_binary(builder, BINARY_subtract, dy,
                          build_reduce(builder, weighted, last_axis, false));
        dx = build_binary(builder, BINARY_multiply, y, dx);
    }
    add_gradient(builder, softmax->operands[1], dx);
}

/* Another axis changes places with the last, and back. */
static void lower_softmax(struct builder *builder, struct value **inputs, struct value **results)
{
    int axis = axis_attribute(builder, inputs[0]->shape);
    require_float(builder, "input", inputs[0]);
    struct value *x = build_exchange_with_last(builder, inputs[0], axis);
    struct value *y = build_value(builder, x->shape);
    struct instruction *softmax = build_by_row(builder, INSTRUCTION_SOFTMAX, y, x);
    softmax->params.kernel.row.logarithm = builder->node->operation->variant;
    softmax->differentiate = differentiate_softmax;
    results[0] = build_exchange_with_last(builder, y, axis);
}

static struct value *build_largest(struct builder *builder, struct value *x, int axis, int32_t k)
{
    struct shape shape = x->shape;
    if (k > FEW_LARGEST && k > shape.dims[axis] / FEW_LARGEST)
        return build_slice(builder, build_order(builder, x, true), axis, 0, k, 1);
    shape.dims[axis] = k;
    shape.dtype = DTYPE_INT32;
    struct value *positions = build_value(builder, shape);
    struct instruction *top = build_by_row(builder, INSTRUCTION_TOP_K, positions, x);
    top->params.kernel.row.k = k;
    top->params.kernel.row.on_integers = x->shape.dtype == DTYPE_INT32;
    top->differentiate = differentiate_nothing;
    return positions;
}

static void lower_top_k(struct builder *builder, struct value **inputs, struct value **results)
{
    int axis = checked_axis(builder, inputs[0]->shape, -1);
    int32_t k = (int32_t)whole_attribute(builder, "k", 1, 1, shape_width(inputs[0]->shape));
    results[1] = build_largest(builder, inputs[0], axis, k);
    results[0] = build_pick(builder, inputs[0], results[1], axis);
}

static void lower_sum_above(struct builder *builder, struct value **inputs, struct value **results)
{
    require_float(builder, "input", inputs[0]);
    require_shape(builder, "tensor of weights", inputs[1], inputs[0]->shape);
    require_shape(builder, "list of thresholds", inputs[2], SHAPE(FREE_AXIS));
    results[0] = build_value(builder, inputs[2]->shape);
    struct instruction *sum = build(builder, INSTRUCTION_SUM_ABOVE, 1,
                                    OPERANDS(results[0], inputs[0], inputs[1], inputs[2]));
    sum->params.kernel.terms = shape_elements(inputs[0]->shape);
    sum->differentiate = differentiate_nothing;
}

#define AXES OPTIONAL_INTEGERS("axes"), OPTIONAL_NUMBER("keepdims")

const struct operation reduce_operations[] = {
    {"sum", 1, 1, 1, lower_reduce, REDUCE_SUM, .attributes = {AXES},
     BY_ROW_UNLESS_AXES_0(INPUT(0), .combination = COMBINE_BY_SUM)},
    {"mean", 1, 1, 1, lower_reduce, MEAN, .attributes = {AXES},
     BY_ROW_UNLESS_AXES_0(INPUT(0), .combination = COMBINE_BY_MEAN)},
    {"prod", 1, 1, 1, lower_reduce, REDUCE_PRODUCT, .attributes = {AXES},
     BY_ROW_UNLESS_AXES_0(INPUT(0))},
    {"max", 1, 1, 1, lower_reduce, REDUCE_MAX, .attributes = {AXES},
     BY_ROW_UNLESS_AXES_0(INPUT(0))},
    {"min", 1, 1, 1, lower_reduce, REDUCE_MIN, .attributes = {AXES},
     BY_ROW_UNLESS_AXES_0(INPUT(0))},
    {"argmax", 1, 1, 1, lower_position, REDUCE_MAX, .attributes = {OPTIONAL_NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"argmin", 1, 1, 1, lower_position, REDUCE_MIN, .attributes = {OPTIONAL_NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"cumprod", 1, 1, 1, lower_running, REDUCE_PRODUCT,
     .attributes = {NUMBER("axis"), OPTIONAL_NUMBER("reverse")}, BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"cumsum", 1, 1, 1, lower_running, REDUCE_SUM,
     .attributes = {NUMBER("axis"), OPTIONAL_NUMBER("reverse")}, BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"softmax", 1, 1, 1, lower_softmax, false, .attributes = {OPTIONAL_NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"log_softmax", 1, 1, 1, lower_softmax, true, .attributes = {OPTIONAL_NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"top_k", 1, 1, 2, lower_top_k, .attributes = {NUMBER("k")}, BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"sum_above", 3, 3, 1, lower_sum_above,
     BY_ROW_UNLESS_AXES_0(INPUT(0) | INPUT(1), .combination = COMBINE_BY_SUM)},
    {0},
};
