/* Where values come from. */
#include "engine/graph/ops/family.h"

#include <string.h>

static struct value *build_fill(struct builder *builder, struct shape shape,
                                struct fill_params params)
{
    struct value *out = build_value(builder, shape);
    build(builder, INSTRUCTION_FILL, 1, OPERANDS(out))->params.kernel.fill = params;
    out->is_length = shape.rank == 0 && shape.dtype == DTYPE_INT32;
    out->length = (int32_t)params.first;
    return out;
}

struct value *build_constant(struct builder *builder, struct shape shape, float number)
{
    struct fill_params params = {0};
    memcpy(&params.first, &number, sizeof number);
    return build_fill(builder, shape, params);
}

struct value *build_length(struct builder *builder, int32_t length)
{
    return build_fill(builder, (struct shape){.dtype = DTYPE_INT32},
                      (struct fill_params){(uint32_t)length, 0});
}

struct value *build_arange(struct builder *builder, int64_t count)
{
    return build_fill(builder, checked_shape(builder, DTYPE_INT32, &count, 1),
                      (struct fill_params){0, 1});
}

struct value *build_copy(struct builder *builder, struct value *x)
{
    struct value *out = build_value(builder, x->shape);
    build(builder, INSTRUCTION_ASSIGN, 1, OPERANDS(out, NULL, x));
    return out;
}

static void lower_variable(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)inputs;
    results[0] = build_variable(builder, node_attribute(builder->node, "name")->text);
}

static void lower_fill(struct builder *builder, struct value **inputs, struct value **results)
{
    int64_t dims[MAX_RANK];
    int rank = given_dims(builder, inputs, 0, dims);
    enum dtype dtype = dtype_attribute(builder);
    struct fill_params params = {value_attribute(builder, dtype), 0};
    results[0] = build_fill(builder, checked_shape(builder, dtype, dims, rank), params);
}

static void lower_length(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape shape = inputs[0]->shape;
    int axis = axis_attribute(builder, shape);
    results[0] = build_length(builder, shape.dims[axis]);
}

static void lower_arange(struct builder *builder, struct value **inputs, struct value **results)
{
    int64_t count = 1;
    if (!given_length(builder, inputs[0], "count", &count))
        (void)BUILD_FAIL(builder, OPERATIONS_HINT, "It needs a count");
    results[0] = build_arange(builder, count);
}

const struct operation source_operations[] = {
    {"variable", 0, 0, 1, lower_variable, .attributes = {{"name", ATTRIBUTE_TEXT, true}},
     WHOLE_BATCH},
    {"constant", 0, 0, 1, lower_fill, .attributes = {NUMBER("value"), OPTIONAL_TEXT("dtype")},
     WHOLE_BATCH},
    {"fill", 0, MAX_RANK, 1, lower_fill,
     .attributes = {NUMBER("value"), OPTIONAL_TEXT("dtype"), OPTIONAL_INTEGERS("shape")},
     .batch = {BATCH_WHOLE, .size_inputs = INPUT(0), .repeats_rows = true}},
    {"length", 1, 1, 1, lower_length, .attributes = {NUMBER("axis")},
     .batch = {BATCH_WHOLE, .measures_axis = true}},
    {"arange", 0, 1, 1, lower_arange, .attributes = {OPTIONAL_NUMBER("count")}, WHOLE_BATCH},
    {0},
};
