/* Operations that find elements by their ids. */
#include "engine/graph/ops/family.h"

/* From here on, a float32 may be a neighbouring whole number that was rounded. */
#define FIRST_AMBIGUOUS_FLOAT (1 << 24)
/* Gathering some rows is quicker than reading them all if there are this many times as many. */
#define MIN_SPARSENESS 8

struct value *checked_ids(struct builder *builder, struct value *ids, int32_t limit,
                          enum id_use use)
{
    int32_t least = use == IDS_OF_POSITIONS ? -limit : 0;
    if (ids->shape.dtype == DTYPE_FLOAT32 && limit > FIRST_AMBIGUOUS_FLOAT) {
        limit = FIRST_AMBIGUOUS_FLOAT;
        least = least < 0 ? 1 - limit : 0;
        use = IDS_AS_FLOATS;
    }
    if (ids_add_rule(builder, ids, least, limit, use) && ids->shape.dtype == DTYPE_INT32)
        return ids;
    return build_cast_in_range(
        builder, ids, (struct cast_params){.least = least, .most = limit - 1, .id_use = use});
}

static void differentiate_lookup(struct builder *builder, struct instruction *lookup);

static struct value *build_lookup(struct builder *builder, enum instruction_kind kind,
                                  struct shape shape, struct value *x, struct value *ids,
                                  struct lookup_params params)
{
    struct value *out = build_value(builder, shape);
    struct instruction *lookup = build(builder, kind, 1, OPERANDS(out, x, ids));
    lookup->params.kernel.lookup = params;
    lookup->differentiate = differentiate_lookup;
    return out;
}

/* Gathering and scattering are each other's gradient. */
static void differentiate_lookup(struct builder *builder, struct instruction *lookup)
{
    struct value *d = lookup->operands[0]->gradient, *x = lookup->operands[1];
    enum instruction_kind kind =
        lookup->kind == INSTRUCTION_GATHER ? INSTRUCTION_SCATTER : INSTRUCTION_GATHER;
    add_gradient(builder, x,
                 build_lookup(builder, kind, x->shape, d, lookup->operands[2],
                              lookup->params.kernel.lookup));
}

/* Completes `p` from x's axis and the result's shape. The ids are int32. */
static struct value *build_gather(struct builder *builder, struct value *x, struct value *ids,
                                  int axis, struct shape shape, struct lookup_params p)
{
    if (builder->failed)
        return &builder->placeholder;
    shape.dtype = x->shape.dtype;
    p.outer = shape_product(x->shape, 0, axis);
    p.length = x->shape.dims[axis];
    p.inner = shape_product(x->shape, axis + 1, x->shape.rank);
    p.count = shape_elements(shape) / p.outer / p.inner;
    p.missing_bits = shape.dtype == DTYPE_FLOAT32 ? BITS_OF_NAN : 0;
    return build_lookup(builder, INSTRUCTION_GATHER, shape, x, ids, p);
}

struct value *build_pick(struct builder *builder, struct value *x, struct value *ids, int axis)
{
    return build_gather(builder, x, ids, axis, ids->shape,
                        (struct lookup_params){.id_per_element = true});
}

struct value *build_positions(struct builder *builder, struct value *x, struct value *ids, int axis)
{
    struct shape shape = with_length(builder, x->shape, axis, ids->shape.dims[0]);
    return build_gather(builder, x, ids, axis, shape, (struct lookup_params){0});
}

struct value *build_rows_or_zeros(struct builder *builder, struct value *x, struct value *ids)
{
    struct lookup_params p = {.outer = 1,
                              .length = x->shape.dims[0],
                              .inner = x->shape.dims[1],
                              .count = ids->shape.dims[0]};
    return build_lookup(builder, INSTRUCTION_GATHER, SHAPE(p.count, p.inner), x, ids, p);
}

struct value *build_add_rows(struct builder *builder, struct value *x, struct value *ids,
                             int32_t count)
{
    struct lookup_params p = {
        .outer = 1, .length = count, .inner = x->shape.dims[1], .count = ids->shape.dims[0]};
    return build_lookup(builder, INSTRUCTION_SCATTER, SHAPE(count, p.inner), x, ids, p);
}

struct value *build_scattered_part(struct builder *builder, struct value *x)
{
    const struct instruction *scatter = x->producer;
    if (!scatter || scatter->kind != INSTRUCTION_SCATTER || scatter->loop || builder->loop)
        return x;
    struct lookup_params p = scatter->params.kernel.lookup;
    if (p.count > p.length / MIN_SPARSENESS || !is_unchanging(scatter->operands[2]))
        return x;
    p.missing_bits = 0;
    return build_lookup(builder, INSTRUCTION_GATHER, scatter->operands[1]->shape, x,
                        scatter->operands[2], p);
}

static struct value *build_take(struct builder *builder, struct value *x, struct value *ids,
                                int axis, enum id_use use)
{
    struct shape shape = without_axis(x->shape, axis);
    for (int i = 0; i < ids->shape.rank && !builder->failed; i++)
        shape = with_new_axis(builder, shape, axis + i, ids->shape.dims[i]);
    ids = checked_ids(builder, ids, x->shape.dims[axis], use);
    return build_gather(builder, x, ids, axis, shape,
                        (struct lookup_params){.from_end = use == IDS_OF_POSITIONS});
}

static void lower_embedding(struct builder *builder, struct value **inputs, struct value **results)
{
    if (require_shape(builder, "table", inputs[0], SHAPE(FREE_AXIS, FREE_AXIS)))
        results[0] = build_take(builder, inputs[0], inputs[1], 0, IDS_OF_WORDS);
}

static void lower_take(struct builder *builder, struct value **inputs, struct value **results)
{
    results[0] = build_take(builder, inputs[0], inputs[1],
                            axis_attribute(builder, inputs[0]->shape), IDS_OF_POSITIONS);
}

static void lower_take_along_axis(struct builder *builder, struct value **inputs,
                                  struct value **results)
{
    struct value *x = inputs[0], *ids = inputs[1];
    int axis = axis_attribute(builder, x->shape);
    if (ids->shape.rank != x->shape.rank)
        (void)BUILD_FAIL(builder, "Give the ids as many axes as the input.",
                         "The input has shape %s, and the ids have shape %s",
                         shape_text(x->shape).text, shape_text(ids->shape).text);
    int32_t length = x->shape.dims[axis];
    struct shape shape =
        broadcast_together(builder, with_length(builder, x->shape, axis, 1), ids->shape);
    ids = checked_ids(builder, ids, length, IDS_OF_POSITIONS);
    x = build_broadcast(builder, x, with_length(builder, shape, axis, length));
    ids = build_broadcast(builder, ids, shape);
    results[0] = build_gather(builder, x, ids, axis, shape,
                              (struct lookup_params){.id_per_element = true, .from_end = true});
}

static struct value *as_column(struct builder *builder, struct value *ids)
{
    return build_reshape(builder, build_cast(builder, ids, DTYPE_INT32),
                         with_new_axis(builder, ids->shape, ids->shape.rank, 1));
}

static void lower_one_hot(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *classes =
        build_arange(builder, whole_attribute(builder, "depth", 1, 1, INT32_MAX));
    results[0] = build_binary(builder, BINARY_equal, as_column(builder, inputs[0]), classes);
}

/* As in TensorFlow, a class whose own score is not finite is never among the best. */
static void lower_in_top_k(struct builder *builder, struct value **inputs, struct value **results)
{
    struct value *x = inputs[0], *ids = inputs[1];
    int axis = checked_axis(builder, x->shape, -1);
    float k = (float)whole_attribute(builder, "k", 1, 1, INT32_MAX);
    struct shape rows = shape_without_last(x->shape);
    rows.dtype = ids->shape.dtype;
    require_shape(builder, "tensor of ids", ids, rows);
    ids = checked_ids(builder, ids, shape_width(x->shape), IDS_OF_CLASSES);
    struct value *own = build_pick(builder, x, as_column(builder, ids), axis);
    struct value *better =
        build_reduce(builder, build_binary(builder, BINARY_greater, x, own), 1u << axis, false);
    struct value *few =
        build_binary(builder, BINARY_less, better, build_constant(builder, SCALAR_SHAPE, k));
    results[0] = build_reshape(
        builder,
        build_binary(builder, BINARY_multiply, few,
                     build_unary(builder, UNARY_isfinite, build_cast(builder, own, DTYPE_FLOAT32))),
        rows);
}

/* Along the first axis it looks rows up in a table, and it is the ids that carry the batch. */
static struct batch_rule batch_rule_of_take(const struct node *node, struct shape x,
                                            struct shape result)
{
    (void)result;
    return is_first_axis(node_number(node, "axis", -1), x)
               ? (struct batch_rule){BATCH_BY_ROW, .row_inputs = INPUT(1)}
               : node->operation->batch;
}

const struct operation lookup_operations[] = {
    {"embedding", 2, 2, 1, lower_embedding, BY_ROW(INPUT(1))},
    {"take", 2, 2, 1, lower_take, .attributes = {NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0), .refine = batch_rule_of_take)},
    {"take_along_axis", 2, 2, 1, lower_take_along_axis, .attributes = {NUMBER("axis")},
     BY_ROW_UNLESS_AXIS_0(ALIGNED)},
    {"one_hot", 1, 1, 1, lower_one_hot, .attributes = {NUMBER("depth")}, BY_ROW(INPUT(0))},
    {"in_top_k", 2, 2, 1, lower_in_top_k, .attributes = {NUMBER("k")},
     BY_ROW_UNLESS_AXIS_0(INPUT(0) | INPUT(1))},
    {0},
};
