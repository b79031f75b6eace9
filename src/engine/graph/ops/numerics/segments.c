/* Reductions of the rows that have the same id. A sum of floats is the gradient of a lookup. For
 * the others the ids are sorted, which makes each segment a run that one thread reduces in order.
 */
#include "engine/graph/ops/family.h"

#define BINARY(function, a, b) build_binary(builder, BINARY_##function, a, b)
#define NUMBER_OF(number) build_constant(builder, SCALAR_SHAPE, number)

enum {
    SEGMENT_OUT,
    SEGMENT_X,
    SEGMENT_ORDER,
    SEGMENT_STARTS,
    SEGMENT_HALT,
};

/* x is [rows, inner] and the ids are [rows]. Segment s has the rows order[starts[s]], and so on up
 * to order[starts[s + 1]]. */
struct segments {
    struct value *ids, *order, *starts;
    int32_t count;
};

static struct value *sum_by_segment(struct builder *builder, struct segments s, struct value *x)
{
    return build_add_rows(builder, x, s.ids, s.count);
}

/* Gives each row the sum over its segment. */
static struct value *spread_sum(struct builder *builder, struct segments s, struct value *x)
{
    return build_rows_or_zeros(builder, sum_by_segment(builder, s, x), s.ids);
}

static struct value *reduce_by_segment(struct builder *builder, struct segments s, struct value *x,
                                       enum reduction reduction);

/* For each element, the product of the rest of its segment. Factors of 0 are kept apart, so that
 * nothing is divided by them. One other such factor is multiplied in as it is, since a second
 * derivative passes through it. */
static struct value *product_of_the_others(struct builder *builder, struct segments s,
                                           struct value *x)
{
    struct value *is_zero = BINARY(equal, x, NUMBER_OF(0));
    struct value *factors = build_where(builder, is_zero, NUMBER_OF(1), x);
    struct value *zeros = build_where(builder, is_zero, x, NUMBER_OF(0));
    struct value *products = reduce_by_segment(builder, s, factors, REDUCE_PRODUCT);
    struct value *others = BINARY(divide, build_rows_or_zeros(builder, products, s.ids), factors);
    struct value *count = BINARY(subtract, spread_sum(builder, s, is_zero), is_zero);
    struct value *zero = BINARY(subtract, spread_sum(builder, s, zeros), zeros);
    zero = BINARY(multiply, zero, BINARY(equal, count, NUMBER_OF(1)));
    return BINARY(multiply, others, build_where(builder, count, zero, NUMBER_OF(1)));
}

/* The ids are not among the operands, so they are worked out again from the order. */
static struct segments segments_of(struct builder *builder, const struct instruction *reduce)
{
    struct segments s = {.order = reduce->operands[SEGMENT_ORDER],
                         .starts = reduce->operands[SEGMENT_STARTS],
                         .count = reduce->params.kernel.axis.length};
    struct value *ranks = build_order(builder, s.order, false);
    s.ids =
        BINARY(subtract, build_search(builder, s.starts, ranks, true), build_length(builder, 1));
    return s;
}

/* Ties share the gradient of an extreme equally. */
static void differentiate_segments(struct builder *builder, struct instruction *reduce)
{
    struct value *out = reduce->operands[SEGMENT_OUT], *x = reduce->operands[SEGMENT_X], *share;
    struct segments s = segments_of(builder, reduce);
    if (reduce->params.kernel.axis.reduction == REDUCE_PRODUCT) {
        share = product_of_the_others(builder, s, x);
    } else {
        struct value *ties = BINARY(equal, x, build_rows_or_zeros(builder, out, s.ids));
        share = BINARY(divide_no_nan, ties, spread_sum(builder, s, ties));
    }
    add_gradient(builder, x,
                 BINARY(multiply, build_rows_or_zeros(builder, out->gradient, s.ids), share));
}

static struct value *reduce_by_segment(struct builder *builder, struct segments s, struct value *x,
                                       enum reduction reduction)
{
    bool on_integers = x->shape.dtype == DTYPE_INT32;
    bool can_halt = on_integers && (reduction == REDUCE_SUM || reduction == REDUCE_PRODUCT);
    struct value *out = build_value(builder, with_length(builder, x->shape, 0, s.count));
    struct instruction *reduce =
        build(builder, INSTRUCTION_SEGMENTS, 1,
              OPERANDS(out, x, s.order, s.starts, can_halt ? builder->halt_flag : NULL));
    reduce->params.kernel.axis = (struct axis_params){.outer = 1,
                                                      .length = s.count,
                                                      .inner = shape_width(x->shape),
                                                      .reduction = reduction,
                                                      .on_integers = on_integers};
    reduce->explain_halt = explain_overflow;
    reduce->differentiate = on_integers ? differentiate_nothing : differentiate_segments;
    return out;
}

static void lower_segments(struct builder *builder, struct value **inputs, struct value **results)
{
    struct shape from = inputs[0]->shape;
    enum reduction reduction = builder->node->operation->variant;
    int64_t count = 1;
    if (!given_length(builder, inputs[2], "count", &count))
        (void)BUILD_FAIL(builder, OPERATIONS_HINT, "It needs a count");
    struct shape line = SHAPE(from.dims[checked_axis(builder, from, 0)]);
    line.dtype = DTYPE_INT32;
    require_shape(builder, "list of ids", inputs[1], line);
    struct shape to = with_length(builder, from, 0, count);
    if (builder->failed)
        return;
    struct segments s = {.ids = inputs[1], .count = (int32_t)count};
    struct value *x =
        build_reshape(builder, inputs[0], SHAPE(from.dims[0], shape_product(from, 1, from.rank)));
    if (reduction == REDUCE_SUM && from.dtype == DTYPE_FLOAT32) {
        results[0] = build_reshape(builder, sum_by_segment(builder, s, x), to);
        return;
    }
    s.order = build_order(builder, s.ids, false);
    struct value *sorted = build_pick(builder, s.ids, s.order, 0);
    s.starts = build_search(builder, sorted, build_arange(builder, count + 1), false);
    results[0] = build_reshape(builder, reduce_by_segment(builder, s, x, reduction), to);
}

#define SEGMENTS(name, reduction)                                                                  \
    {name,       2, 3, 1, lower_segments, reduction, .attributes = {OPTIONAL_NUMBER("count")},     \
     WHOLE_BATCH}

const struct operation segment_operations[] = {
    SEGMENTS("segment_sum", REDUCE_SUM),
    SEGMENTS("segment_prod", REDUCE_PRODUCT),
    SEGMENTS("segment_max", REDUCE_MAX),
    SEGMENTS("segment_min", REDUCE_MIN),
    {0},
};
