/* Where values come from, and operations that change their form but not their content. */
#include "engine/ops/operation.h"

#include <string.h>

struct value *build_constant(struct builder *builder, struct shape shape, float number)
{
    struct value *out = build_value(builder, shape);
    struct instruction *fill = build(builder, INSTRUCTION_FILL, 1, OPERANDS(out));
    memcpy(&fill->params.kernel.fill_bits, &number, sizeof number);
    return out;
}

struct value *build_copy(struct builder *builder, struct value *x)
{
    struct value *out = build_value(builder, x->shape);
    build(builder, INSTRUCTION_ASSIGN, 1, OPERANDS(out, NULL, x));
    return out;
}

static void differentiate_view(struct builder *builder, struct instruction *view)
{
    struct value *x = view->operands[1];
    add_gradient(builder, x, build_reshape(builder, view->operands[0]->gradient, x->shape));
}

static struct value *build_view(struct builder *builder, struct value *x, struct shape shape,
                                bool passes_gradient)
{
    shape.dtype = x->shape.dtype;
    struct value *out = build_value(builder, shape);
    if (builder->failed)
        return out;
    out->home = HOME_VIEW;
    out->viewed = value_storage(x);
    build(builder, INSTRUCTION_VIEW, 1, OPERANDS(out, x))->differentiate =
        passes_gradient ? differentiate_view : differentiate_nothing;
    return out;
}

struct value *build_alias(struct builder *builder, struct value *x)
{
    return build_view(builder, x, x->shape, true);
}

struct value *build_reshape(struct builder *builder, struct value *x, struct shape shape)
{
    return shape_equal(x->shape, shape) ? x : build_view(builder, x, shape, true);
}

static void lower_variable(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)inputs;
    results[0] = build_variable(builder, node_attribute(builder->node, "name")->text);
}

static void lower_constant(struct builder *builder, struct value **inputs, struct value **results)
{
    (void)inputs;
    float number = (float)node_number(builder->node, "value", 0);
    results[0] = build_constant(builder, SCALAR_SHAPE, number);
}

/* In the target, 0 keeps the length of the same axis and one -1 takes what is left. */
static void lower_reshape(struct builder *builder, struct value **inputs, struct value **results)
{
    const struct attribute *target = node_attribute(builder->node, "shape");
    struct shape from = inputs[0]->shape, to;
    int64_t dims[MAX_RANK];
    for (int axis = 0; axis < target->count; axis++) {
        bool kept = target->integers[axis] == 0 && axis < from.rank;
        dims[axis] = kept ? from.dims[axis] : target->integers[axis];
    }
    if (!shape_from_dims(&to, from.dtype, dims, (size_t)target->count, true, builder->error)) {
        builder->failed = true;
        return;
    }
    struct short_text asked = shape_text(to);
    int32_t known = 1, free_axes = 0;
    for (int axis = 0; axis < to.rank; axis++) {
        free_axes += to.dims[axis] == FREE_AXIS;
        known *= to.dims[axis] == FREE_AXIS ? 1 : to.dims[axis];
    }
    int32_t rest = shape_elements(from) / known;
    if (rest * known != shape_elements(from) || free_axes > 1 || (free_axes == 0 && rest != 1)) {
        (void)BUILD_FAIL(builder, "Keep the number of elements, and leave at most one axis free.",
                         "Shape %s cannot become %s", shape_text(from).text, asked.text);
        return;
    }
    for (int axis = 0; axis < to.rank; axis++)
        to.dims[axis] = to.dims[axis] == FREE_AXIS ? rest : to.dims[axis];
    results[0] = build_view(builder, inputs[0], to, true);
}

static void lower_stop_gradient(struct builder *builder, struct value **inputs,
                                struct value **results)
{
    results[0] = build_view(builder, inputs[0], inputs[0]->shape, false);
}

static void lower_cast(struct builder *builder, struct value **inputs, struct value **results)
{
    const char *name = node_attribute(builder->node, "dtype")->text;
    struct shape shape = inputs[0]->shape;
    shape.dtype = strcmp(name, "int32") == 0 ? DTYPE_INT32 : DTYPE_FLOAT32;
    if (shape.dtype == DTYPE_FLOAT32 && strcmp(name, "float32") != 0)
        (void)BUILD_FAIL(builder, "Use float32 or int32.", "Unknown type \"%.64s\"", name);
    results[0] = inputs[0];
    if (shape.dtype == inputs[0]->shape.dtype)
        return;
    results[0] = build_value(builder, shape);
    struct instruction *cast = build(builder, INSTRUCTION_CAST, 1, OPERANDS(results[0], inputs[0]));
    cast->params.kernel.cast_to_float = shape.dtype == DTYPE_FLOAT32;
    cast->differentiate = differentiate_nothing;
}

const struct operation movement_operations[] = {
    {"variable", 0, 0, 1, lower_variable, .attributes = {{"name", ATTRIBUTE_TEXT, true}}},
    {"constant", 0, 0, 1, lower_constant, .attributes = {{"value", ATTRIBUTE_NUMBER, true}}},
    {"reshape", 1, 1, 1, lower_reshape, .attributes = {{"shape", ATTRIBUTE_INTEGERS, true}}},
    {"cast", 1, 1, 1, lower_cast, .attributes = {{"dtype", ATTRIBUTE_TEXT, true}}},
    {"stop_gradient", 1, 1, 1, .lower = lower_stop_gradient},
    {0},
};
