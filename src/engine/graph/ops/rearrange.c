/* Operations that reorder, repeat or join whole tensors. */
#include "engine/graph/ops/family.h"

#include "base/util.h"
#include "engine/backend/kernels/lines.h"

#include <assert.h>

#define MAX_JOINED_PARTS (MAX_OPERANDS - 1)

static const struct origin_part *source_of_strided(const union kernel_params *params,
                                                   const struct origin_part *parts,
                                                   int32_t *element)
{
    *element = strided_source(&params->strided, 0, *element);
    return parts;
}

static struct value *build_strided(struct builder *builder, struct value *x, struct shape shape,
                                   struct strided_params params,
                                   void (*differentiate)(struct builder *, struct instruction *))
{
    shape.dtype = x->shape.dtype;
    struct value *out = build_value(builder, shape);
    struct instruction *rearrange = build(builder, INSTRUCTION_REARRANGE, 1, OPERANDS(out, x));
    rearrange->params.kernel.strided = params;
    rearrange->differentiate = differentiate;
    follow_origins(builder, rearrange, source_of_strided, false);
    return out;
}

static void differentiate_broadcast(struct builder *builder, struct instruction *broadcast)
{
    struct value *x = broadcast->operands[1];
    add_gradient(builder, x, build_sum_to(builder, broadcast->operands[0]->gradient, x->shape));
}

struct value *build_broadcast(struct builder *builder, struct value *x, struct shape shape)
{
    if (builder->failed || shape_elements(x->shape) == shape_elements(shape))
        return build_reshape(builder, x, shape);
    return build_strided(builder, x, shape, broadcast_strides(shape, &x, 1),
                         differentiate_broadcast);
}

/* The way back has the same axes, in the order of their strides. */
static void differentiate_transpose(struct builder *builder, struct instruction *transpose)
{
    struct strided_params there = transpose->params.kernel.strided, back = {.rank = there.rank};
    int32_t stride = 1;
    assert(there.rank >= 1 && there.rank <= MAX_RANK);
    for (int axis = there.rank - 1; axis >= 0; stride *= there.dims[axis--]) {
        int place = 0;
        for (int other = 0; other < there.rank; other++)
            place += there.strides[0][other] > there.strides[0][axis];
        back.dims[place] = there.dims[axis];
        back.strides[0][place] = stride;
    }
    struct value *d = transpose->operands[0]->gradient, *x = transpose->operands[1];
    add_gradient(builder, x, build_strided(builder, d, x->shape, back, differentiate_transpose));
}

struct value *build_transpose(struct builder *builder, struct value *x, const int *axes)
{
    if (builder->failed)
        return &builder->placeholder;
    struct shape from = x->shape, to = from;
    struct strided_params params = {.rank = from.rank};
    for (int axis = 0; axis < from.rank; axis++) {
        params.dims[axis] = to.dims[axis] = from.dims[axes[axis]];
        params.strides[0][axis] = shape_product(from, axes[axis] + 1, from.rank);
    }
    params = merge_axes(params);
    return params.rank == 1 ? build_reshape(builder, x, to)
                            : build_strided(builder, x, to, params, differentiate_transpose);
}

struct value *build_exchange_with_last(struct builder *builder, struct value *x, int axis)
{
    int exchange[MAX_RANK], last = x->shape.rank - 1;
    for (int i = 0; i < MAX_RANK; i++)
        exchange[i] = i == axis ? last : (i == last ? axis : i);
    return build_transpose(builder, x, exchange);
}

static void differentiate_concatenate(struct builder *builder, struct instruction *concatenate)
{
    int32_t row_width = concatenate->params.kernel.place.row_width, column = 0;
    struct value *d = build_reshape(builder, concatenate->operands[0]->gradient,
                                    SHAPE((int32_t)concatenate->count / row_width, row_width));
    for (int i = 1; i < concatenate->operand_count; i++) {
        struct value *part = concatenate->operands[i];
        int32_t width = part_width(concatenate, i);
        if (part->varies)
            add_gradient(
                builder, part,
                build_reshape(builder, build_slice(builder, d, 1, column, width, 1), part->shape));
        column += width;
    }
}

static const struct origin_part *source_of_concatenated(const union kernel_params *params,
                                                        const struct origin_part *parts,
                                                        int32_t *element)
{
    int32_t row_width = params->place.row_width, column = *element % row_width;
    for (; column >= parts->width; parts++)
        column -= parts->width;
    *element = *element / row_width * parts->width + column;
    return parts;
}

/* As many parts as one instruction takes. */
static struct value *join(struct builder *builder, struct value *const *parts, uint32_t count,
                          int axis)
{
    struct value *operands[MAX_OPERANDS];
    int64_t length = 0;
    for (uint32_t i = 0; i < count; i++) {
        operands[1 + i] = parts[i];
        length += parts[i]->shape.dims[axis];
    }
    struct shape shape = with_length(builder, parts[0]->shape, axis, length);
    if (count == 1 || builder->failed)
        return parts[0];
    operands[0] = build_value(builder, shape);
    struct instruction *concatenate =
        build(builder, INSTRUCTION_CONCATENATE, 1, operands, 1 + (int)count);
    concatenate->params.kernel.place.row_width = shape_product(shape, axis, shape.rank);
    concatenate->differentiate = differentiate_concatenate;
    follow_origins(builder, concatenate, source_of_concatenated, false);
    return operands[0];
}

struct value *build_concatenate(struct builder *builder, struct value *const *parts, uint32_t count,
                                int axis)
{
    struct shape pattern = parts[0]->shape;
    pattern.dims[axis] = FREE_AXIS;
    for (uint32_t i = 1; i < count; i++)
        if (!shape_matches(pattern, parts[i]->shape))
            return BUILD_FAIL(builder, "Their types, and all their other axes, must be equal.",
                              "Shapes %s and %s cannot be joined along axis %d",
                              shape_text(parts[0]->shape).text, shape_text(parts[i]->shape).text,
                              axis);
    while (count > MAX_JOINED_PARTS) {
        struct value **joined = (struct value **)build_allocate(
            builder, DIVIDE_UP(count, MAX_JOINED_PARTS), sizeof *joined);
        if (!joined)
            return &builder->placeholder;
        for (uint32_t i = 0; i < count; i += MAX_JOINED_PARTS)
            joined[i / MAX_JOINED_PARTS] =
                join(builder, parts + i, LESSER(count - i, MAX_JOINED_PARTS), axis);
        parts = joined;
        count = DIVIDE_UP(count, MAX_JOINED_PARTS);
    }
    return join(builder, parts, count, axis);
}

static void lower_transpose(struct builder *builder, struct value **inputs, struct value **results)
{
    const struct attribute *given = node_attribute(builder->node, "axes");
    struct shape from = inputs[0]->shape;
    int axes[MAX_RANK] = {0};
    uint32_t seen = 0;
    for (int i = 0; i < from.rank; i++) {
        axes[i] = given && i < given->count ? checked_axis(builder, from, given->integers[i])
                                            : from.rank - 1 - i;
        seen |= 1u << axes[i];
    }
    if (given && (given->count != from.rank || seen != (1u << from.rank) - 1))
        (void)BUILD_FAIL(builder, "Name each axis once.",
                         "The axes are not an order of those of shape %s", shape_text(from).text);
    results[0] = build_transpose(builder, inputs[0], axes);
}

static void lower_broadcast(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape;
    int64_t dims[MAX_RANK];
    int rank = given_dims(builder, inputs, 1, dims), added = rank - from.rank;
    for (int axis = GREATER(added, 0); axis < rank; axis++)
        dims[axis] = dims[axis] == 0 ? from.dims[axis - added] : dims[axis];
    struct shape to = checked_shape(builder, from.dtype, dims, rank);
    if (!shape_equal(broadcast_together(builder, from, to), to))
        (void)BUILD_FAIL(builder, "Broadcasting only adds axes, or stretches those of length 1.",
                         "Shape %s cannot be broadcast to %s", shape_text(from).text,
                         shape_text(to).text);
    results[0] = build_broadcast(builder, inputs[0], to);
}

/* `tile` copies an axis as a whole, and `repeat` each of its positions. */
static void lower_copies(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape;
    int axis = axis_attribute(builder, from), cut = axis + builder->node->operation->variant;
    int64_t count = 1;
    if (!given_length(builder, inputs[1], "count", &count))
        (void)BUILD_FAIL(builder, OPERATIONS_HINT, "It needs a count");
    struct shape to = with_length(builder, from, axis, from.dims[axis] * count);
    if (builder->failed)
        return;
    int32_t outer = shape_product(from, 0, cut), inner = shape_product(from, cut, from.rank);
    struct value *one = build_reshape(builder, inputs[0], SHAPE(outer, 1, inner));
    results[0] = build_reshape(
        builder, build_broadcast(builder, one, SHAPE(outer, (int32_t)count, inner)), to);
}

static void lower_concatenate(struct builder *builder, struct value **inputs,
                              struct value **results)
{
    results[0] = build_concatenate(builder, inputs, builder->node->input_count,
                                   axis_attribute(builder, inputs[0]->shape));
}

const struct operation rearrange_operations[] = {
    {"transpose", 1, 1, 1, lower_transpose, .attributes = {OPTIONAL_INTEGERS("axes")},
     BY_ROW(INPUT(0))},
    {"broadcast", 1, 1 + MAX_RANK, 1, lower_broadcast, .attributes = {OPTIONAL_INTEGERS("shape")},
     BY_ROW(ALIGNED, .size_inputs = INPUT(1), .repeats_rows = true)},
    {"tile", 1, 2, 1, lower_copies, 0, .attributes = {NUMBER("axis"), OPTIONAL_NUMBER("count")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"repeat", 1, 2, 1, lower_copies, 1, .attributes = {NUMBER("axis"), OPTIONAL_NUMBER("count")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"concatenate", 1, MAX_NODE_INPUTS, 1, lower_concatenate, .attributes = {NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(ALIGNED)},
    {0},
};
