/* Sorting, and searching in what is sorted. */
#include "engine/graph/ops/family.h"

struct value *build_order(struct builder *builder, struct value *x, bool descending)
{
    struct shape shape = x->shape;
    shape.dtype = DTYPE_INT32;
    struct value *order = build_value(builder, shape);
    struct instruction *sort = build(builder, INSTRUCTION_SORT, 1, OPERANDS(order, x));
    sort->params.kernel.order = (struct order_params){.width = shape_width(shape),
                                                      .on_integers = x->shape.dtype == DTYPE_INT32,
                                                      .descending = descending};
    sort->differentiate = differentiate_nothing;
    return order;
}

struct value *build_search(struct builder *builder, struct value *sorted, struct value *values,
                           bool after_equal)
{
    struct shape shape = values->shape;
    shape.dtype = DTYPE_INT32;
    struct value *places = build_value(builder, shape);
    struct instruction *search =
        build(builder, INSTRUCTION_SEARCH, 1, OPERANDS(places, sorted, values));
    search->params.kernel.order =
        (struct order_params){.width = shape_width(sorted->shape),
                              .on_integers = sorted->shape.dtype == DTYPE_INT32,
                              .after_equal = after_equal};
    search->differentiate = differentiate_nothing;
    return places;
}

static void lower_argsort(struct builder *builder, struct value **inputs, struct value **results)
{
    int axis = axis_attribute(builder, inputs[0]->shape);
    struct value *order = build_order(builder, build_exchange_with_last(builder, inputs[0], axis),
                                      switch_attribute(builder, "descending"));
    results[0] = build_exchange_with_last(builder, order, axis);
}

static void lower_searchsorted(struct builder *builder, struct value **inputs,
                               struct value **results)
{
    struct shape line = SHAPE(FREE_AXIS);
    line.dtype = inputs[1]->shape.dtype;
    require_shape(builder, "sorted sequence", inputs[0], line);
    results[0] = build_search(builder, inputs[0], inputs[1], switch_attribute(builder, "right"));
}

const struct operation sort_operations[] = {
    {"argsort", 1, 1, 1, lower_argsort,
     .attributes = {OPTIONAL_NUMBER("axis"), OPTIONAL_NUMBER("descending")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0))},
    {"searchsorted", 2, 2, 1, lower_searchsorted, .attributes = {OPTIONAL_NUMBER("right")},
     BY_ROW(INPUT(1))},
    {0},
};
