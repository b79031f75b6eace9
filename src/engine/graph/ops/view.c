/* Operations that change a value's shape or type, and leave each element where it is. */
#include "engine/graph/ops/family.h"

#include <string.h>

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
    out->placement = PLACEMENT_VIEW;
    out->viewed = value_storage(x);
    out->origin = origin_of(builder, x);
    out->is_length = x->is_length && shape.rank == 0;
    out->length = x->length;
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
    shape.dtype = x->shape.dtype;
    return shape_equal(x->shape, shape) ? x : build_view(builder, x, shape, true);
}

static void explain_cast(const struct instruction *cast, int32_t bits, struct error *error)
{
    struct cast_params p = cast->params.kernel.cast;
    float number;
    memcpy(&number, &bits, sizeof number);
    double given = p.from_float ? (double)number : (double)bits;
    if (p.id_use == NOT_IDS)
        error_set(error, ERROR_INVALID, "Clip or replace such values before the cast.",
                  "Node \"%s\" casts %.10g to int32, which cannot hold it", cast->node_name, given);
    else
        error_set(error, ERROR_INVALID, ids_hint(p.id_use),
                  "Node \"%s\" is given the id %.10g, but ids run from %d to %d", cast->node_name,
                  given, p.least, p.most);
}

static struct value *build_conversion(struct builder *builder, struct value *x,
                                      struct cast_params params)
{
    struct shape shape = x->shape;
    shape.dtype = params.to_float ? DTYPE_FLOAT32 : DTYPE_INT32;
    struct value *out = build_value(builder, shape);
    out->origin = origin_of(builder, x);
    struct instruction *cast = build(builder, INSTRUCTION_CAST, 1,
                                     OPERANDS(out, x, params.to_float ? NULL : builder->halt_flag));
    cast->params.kernel.cast = params;
    cast->explain_halt = explain_cast;
    cast->differentiate = differentiate_nothing;
    return out;
}

struct value *build_cast_in_range(struct builder *builder, struct value *x,
                                  struct cast_params range)
{
    range.from_float = x->shape.dtype == DTYPE_FLOAT32;
    return build_conversion(builder, x, range);
}

struct value *build_cast(struct builder *builder, struct value *x, enum dtype dtype)
{
    if (x->shape.dtype == dtype)
        return x;
    if (dtype == DTYPE_FLOAT32)
        return build_conversion(builder, x, (struct cast_params){.to_float = true});
    return build_cast_in_range(builder, x,
                               (struct cast_params){.least = INT32_MIN, .most = INT32_MAX});
}

/* In the target, 0 keeps the length of the same axis and one -1 takes what is left. */
static void lower_reshape(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape, to;
    int64_t dims[MAX_RANK];
    int rank = given_dims(builder, inputs, 1, dims);
    for (int axis = 0; axis < rank && axis < from.rank; axis++)
        dims[axis] = dims[axis] == 0 ? from.dims[axis] : dims[axis];
    builder->failed = builder->failed ||
                      !shape_from_dims(&to, from.dtype, dims, (size_t)rank, true, builder->error);
    if (builder->failed)
        return;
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

static void lower_identity(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_alias(builder, inputs[0]);
}

static void lower_expand_dims(struct builder *builder, struct value **inputs,
                              struct value **results)
{
    struct shape from = inputs[0]->shape;
    int axis = (int)whole_attribute(builder, "axis", 0, -from.rank - 1, from.rank);
    results[0] =
        build_reshape(builder, inputs[0],
                      with_new_axis(builder, from, axis < 0 ? axis + from.rank + 1 : axis, 1));
}

static void lower_squeeze(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape;
    int axis = axis_attribute(builder, from);
    if (from.dims[axis] != 1)
        (void)BUILD_FAIL(builder, "Squeeze only an axis of length 1.",
                         "Axis %d of shape %s has length %d", axis, shape_text(from).text,
                         from.dims[axis]);
    results[0] = build_reshape(builder, inputs[0], without_axis(from, axis));
}

static void lower_cast(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_cast(builder, inputs[0], dtype_attribute(builder));
}

const struct operation view_operations[] = {
    {"cast", 1, 1, 1, lower_cast, .attributes = {{"dtype", ATTRIBUTE_TEXT, true}}, ELEMENTWISE},
    {"identity", 1, 1, 1, lower_identity, BY_ROW(ALIGNED, .scales_lengths = true)},
    {"stop_gradient", 1, 1, 1, lower_stop_gradient, BY_ROW(ALIGNED), .stops_gradient = true},
    {"reshape", 1, 1 + MAX_RANK, 1, lower_reshape, .attributes = {OPTIONAL_INTEGERS("shape")},
     BY_ROW(INPUT(0), .size_inputs = INPUT(1))},
    {"expand_dims", 1, 1, 1, lower_expand_dims, .attributes = {NUMBER("axis")}, BY_ROW(INPUT(0))},
    {"squeeze", 1, 1, 1, lower_squeeze, .attributes = {NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {0},
};
