/* Reading and replacing a block of an axis, at a start that the step computes. */
#include "engine/graph/ops/family.h"

#include <inttypes.h>

/* The start counted from 0. A step fails unless `count` positions from there are in the axis. */
static struct value *checked_start(struct builder *builder, struct value *start, int32_t length,
                                   int64_t count)
{
    require_shape(builder, "start", start, (struct shape){.dtype = DTYPE_INT32});
    if (count < 1 || count > length)
        return BUILD_FAIL(builder, "Check the shapes of the data and of the model.",
                          "An axis of length %d has no block of %" PRId64, length, count);
    struct value *zero = build_length(builder, 0);
    struct value *is_negative = build_binary(builder, BINARY_less, start, zero);
    struct value *shift = build_where(builder, is_negative, build_length(builder, length), zero);
    struct cast_params range = {.most = length - (int32_t)count, .id_use = IDS_OF_POSITIONS};
    return build_cast_in_range(builder, build_binary(builder, BINARY_add, start, shift), range);
}

static struct value *build_block(struct builder *builder, struct value *x, int axis,
                                 struct value *start, int64_t count)
{
    struct value *ids = build_binary(builder, BINARY_add, build_arange(builder, count), start);
    return build_positions(builder, x, ids, axis);
}

static void differentiate_splice(struct builder *builder, struct instruction *splice);

/* x is [outer, length, inner], and the block [outer, count, inner]. */
static struct value *build_splice(struct builder *builder, struct value *x, struct value *block,
                                  struct value *start)
{
    const int32_t *dims = x->shape.dims;
    struct value *out = build_value(builder, x->shape);
    struct instruction *splice =
        build(builder, INSTRUCTION_SPLICE, 1, OPERANDS(out, x, block, start));
    splice->params.kernel.lookup = (struct lookup_params){
        .outer = dims[0], .length = dims[1], .inner = dims[2], .count = block->shape.dims[1]};
    splice->differentiate = differentiate_splice;
    return out;
}

static void differentiate_splice(struct builder *builder, struct instruction *splice)
{
    struct value *d = splice->operands[0]->gradient, *x = splice->operands[1];
    struct value *block = splice->operands[2], *start = splice->operands[3];
    if (x->varies)
        add_gradient(builder, x,
                     build_splice(builder, d, build_constant(builder, block->shape, 0), start));
    if (block->varies)
        add_gradient(builder, block, build_block(builder, d, 1, start, block->shape.dims[1]));
}

static void lower_slice_at(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *x = inputs[0];
    int axis = axis_attribute(builder, x->shape);
    int64_t count = 1;
    if (!given_length(builder, inputs[2], "count", &count))
        (void)BUILD_FAIL(builder, OPERATIONS_HINT, "It needs a count");
    struct value *start = checked_start(builder, inputs[1], x->shape.dims[axis], count);
    results[0] = build_block(builder, x, axis, start, count);
}

static struct value *around_axis(struct builder *builder, struct value *x, int axis)
{
    struct shape from = x->shape;
    return build_reshape(builder, x,
                         SHAPE(shape_product(from, 0, axis), from.dims[axis],
                               shape_product(from, axis + 1, from.rank)));
}

static void lower_slice_update(struct builder *builder, struct value **inputs,
                               struct value **results)
{
    struct shape shape = inputs[0]->shape, pattern = shape;
    int axis = axis_attribute(builder, shape);
    pattern.dims[axis] = FREE_AXIS;
    if (!require_shape(builder, "block", inputs[1], pattern))
        return;
    struct value *start =
        checked_start(builder, inputs[2], shape.dims[axis], inputs[1]->shape.dims[axis]);
    struct value *x = around_axis(builder, inputs[0], axis);
    struct value *out = build_splice(builder, x, around_axis(builder, inputs[1], axis), start);
    results[0] = build_reshape(builder, out, shape);
}

const struct operation block_operations[] = {
    {"slice_at", 2, 3, 1, lower_slice_at, .attributes = {NUMBER("axis"), OPTIONAL_NUMBER("count")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"slice_update", 3, 3, 1, lower_slice_update, .attributes = {NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0) | INPUT(1))},
    {0},
};
