/* Attention. kernels/attention_abi.h has its equations. */
#include "engine/graph/ops/composition.h"
#include "engine/graph/ops/family.h"

#include <float.h>

#define MAX_MASKS 6

enum {
    QUERY,
    KEY,
    VALUE,
    BIAS,
    STEP,
    FIRST_MASK,
};

/* A node's inputs, once they have been checked and its masks sorted. */
struct attention {
    struct attention_params p;
    struct value *query, *key, *value, *bias, *step;
    struct value *query_mask, *key_mask, *mask;
};

static struct shape scores_shape(const struct attention_params *p)
{
    return SHAPE(p->batch, p->heads, p->queries, p->keys);
}

static bool read_sizes(struct builder *builder, struct value **inputs, struct attention_params *p)
{
    struct shape q = inputs[QUERY]->shape, k = inputs[KEY]->shape, v = inputs[VALUE]->shape;
    *p = (struct attention_params){.batch = GREATER(q.dims[0], GREATER(k.dims[0], v.dims[0])),
                                   q.dims[1],
                                   k.dims[1],
                                   q.dims[2],
                                   k.dims[2],
                                   q.dims[3],
                                   v.dims[3]};
    bool fits = q.rank == 4 && k.rank == 4 && v.rank == 4 && v.dims[1] == p->keys &&
                v.dims[2] == p->key_heads && k.dims[3] == p->width && p->heads % p->key_heads == 0;
    for (int i = QUERY; i <= VALUE; i++)
        fits &= inputs[i]->shape.dims[0] == 1 || inputs[i]->shape.dims[0] == p->batch;
    if (!fits)
        (void)BUILD_FAIL(
            builder,
            "Give (batch, time, heads, features) for each. The key needs the query's "
            "features, and the value's time and heads, which divide the query's heads.",
            "A query of shape %s, a key of shape %s and a value of shape %s do not fit",
            shape_text(q).text, shape_text(k).text, shape_text(v).text);
    return require_float(builder, "query", inputs[QUERY]) &&
           require_float(builder, "key", inputs[KEY]) &&
           require_float(builder, "value", inputs[VALUE]);
}

static void read_settings(struct builder *builder, const struct value *step,
                          struct attention_params *p)
{
    p->scale = (float)node_number(builder->node, "scale", 1 / sqrt(p->width));
    p->behind = (int32_t)whole_attribute(builder, "window", INT32_MAX, 1, INT32_MAX) - 1;
    p->ahead = switch_attribute(builder, "causal") ? 0 : p->behind;
    p->rate = (float)node_number(builder->node, "dropout", 0);
    p->seed = (uint32_t)whole_attribute(builder, "seed", 0, 0, UINT32_MAX);
    p->stream = (uint32_t)whole_attribute(builder, "stream", 0, 0, UINT32_MAX);
    p->first_sample = (uint32_t)builder->first_row;
    if (!(p->rate >= 0 && p->rate < 1))
        (void)BUILD_FAIL(builder, "Use a rate of at least 0 and less than 1.",
                         "The rate of dropout is %g", (double)p->rate);
    if (step)
        require_shape(builder, "step counter", step, (struct shape){.dtype = DTYPE_INT32});
    else if (p->rate > 0)
        (void)BUILD_FAIL(builder, OPERATIONS_HINT, "Dropout needs the step counter as an input");
}

static bool require_broadcast(struct builder *builder, const char *role, struct shape shape,
                              const struct attention_params *p)
{
    struct shape scores = scores_shape(p);
    bool fits = shape.rank == 4;
    for (int axis = 0; fits && axis < 4; axis++)
        fits = shape.dims[axis] == 1 || shape.dims[axis] == scores.dims[axis];
    if (!fits)
        (void)BUILD_FAIL(builder,
                         "Give it the axes (batch, heads, queries, keys), each of its full length "
                         "or of length 1.",
                         "The %s has shape %s, but the scores have shape %s", role,
                         shape_text(shape).text, shape_text(scores).text);
    return !builder->failed;
}

static struct value *both(struct builder *builder, struct value *a, struct value *b)
{
    return a && b ? build_binary(builder, BINARY_logical_and, a, b) : (a ? a : b);
}

/* Masks of queries and masks of keys stay apart from the rest, and so stay small. */
static void add_mask(struct builder *builder, struct attention *a, struct value *mask)
{
    if (!require_broadcast(builder, "mask", mask->shape, &a->p))
        return;
    mask = build_cast(builder, mask, DTYPE_FLOAT32);
    const int32_t *dims = mask->shape.dims;
    if (dims[1] == 1 && dims[2] == 1)
        a->key_mask = both(builder, a->key_mask,
                           build_broadcast(builder, mask, SHAPE(a->p.batch, 1, 1, a->p.keys)));
    else if (dims[1] == 1 && dims[3] == 1)
        a->query_mask = both(builder, a->query_mask,
                             build_broadcast(builder, mask, SHAPE(a->p.batch, 1, a->p.queries, 1)));
    else
        a->mask = both(builder, a->mask, mask);
}

static struct score_strides strides_of(const struct value *x)
{
    int32_t strides[4] = {0};
    for (int axis = 0; x && axis < 4; axis++)
        strides[axis] = x->shape.dims[axis] == 1 ? 0 : shape_product(x->shape, axis + 1, 4);
    return (struct score_strides){strides[0], strides[1], strides[2], strides[3]};
}

/* In a loop of micro-batches, `first_sample` was lowered for iteration 1. */
static void draw_for_microbatch(struct instruction *attention, uint32_t iteration)
{
    attention->params.kernel.attention.first_sample *= iteration;
}

static void differentiate_attention(struct builder *builder, struct instruction *forward)
{
    struct value *operands[ATTENTION_OPERANDS] = {0};
    for (int i = ATTENTION_QUERY; i <= ATTENTION_MASK; i++)
        operands[i] = forward->operands[i];
    operands[ATTENTION_SAVED_OUT] = forward->operands[ATTENTION_OUT];
    operands[ATTENTION_SAVED_STATISTICS] = forward->operands[ATTENTION_STATISTICS];
    operands[ATTENTION_DOUT] = forward->operands[ATTENTION_OUT]->gradient;
    struct value *const *sources = operands + ATTENTION_QUERY;
    for (int i = ATTENTION_DQUERY; i <= ATTENTION_DBIAS; i++)
        if (sources[i] && sources[i]->varies)
            operands[i] = build_value(builder, sources[i]->shape);
    /* A bias that is the same for all keys does not change the weights. */
    if (forward->params.kernel.attention.bias.key == 0)
        operands[ATTENTION_DBIAS] = NULL;
    struct instruction *backward =
        build(builder, INSTRUCTION_ATTENTION, ATTENTION_QUERY, operands, ATTENTION_OPERANDS);
    backward->params = forward->params;
    backward->params.kernel.attention.pass = ATTENTION_BACKWARD;
    backward->set_microbatch = draw_for_microbatch;
    for (int i = ATTENTION_DQUERY; i <= ATTENTION_DBIAS; i++)
        if (operands[i])
            add_gradient(builder, sources[i], operands[i]);
}

static struct value *build_blockwise(struct builder *builder, struct attention a)
{
    struct attention_params p = a.p;
    p.bias = strides_of(a.bias);
    p.mask = strides_of(a.mask);
    struct value *out = build_value(builder, SHAPE(p.batch, p.queries, p.heads, p.value_width));
    struct value *statistics = build_value(builder, SHAPE(p.batch, p.heads, 2, p.queries));
    struct instruction *forward =
        build(builder, INSTRUCTION_ATTENTION, ATTENTION_QUERY,
              OPERANDS(out, statistics, NULL, NULL, a.query, a.key, a.value, a.bias, a.step,
                       a.query_mask, a.key_mask, a.mask));
    forward->params.kernel.attention = p;
    forward->differentiate = differentiate_attention;
    forward->set_microbatch = draw_for_microbatch;
    builder->draws_random |= a.step != NULL;
    return out;
}

static struct value *number(struct builder *builder, float value)
{
    return build_constant(builder, SCALAR_SHAPE, value);
}

static struct value *heads_first(struct builder *builder, struct value *x)
{
    return build_transpose(builder, x, (const int[MAX_RANK]){0, 2, 1, 3});
}

/* [batch, time, its heads, features] -> [batch, heads, time, features], without its masked rows. */
static struct value *as_matrices(struct builder *builder, struct value *x, struct value *mask,
                                 int32_t heads)
{
    struct shape given = x->shape;
    int32_t batch = given.dims[0], time = given.dims[1], own = given.dims[2], width = given.dims[3];
    if (mask)
        x = build_where(builder, build_reshape(builder, mask, SHAPE(batch, time, 1, 1)), x,
                        number(builder, 0));
    x = build_reshape(builder, heads_first(builder, x), SHAPE(batch, own, 1, time, width));
    x = build_broadcast(builder, x, SHAPE(batch, own, heads / own, time, width));
    return build_reshape(builder, x, SHAPE(batch, heads, time, width));
}

/* NULL if every query sees every key. */
static struct value *build_band(struct builder *builder, const struct attention_params *p)
{
    if (p->behind >= p->queries && p->ahead >= p->keys)
        return NULL;
    struct value *queries =
        build_reshape(builder, build_arange(builder, p->queries), SHAPE(p->queries, 1));
    struct value *lag =
        build_binary(builder, BINARY_subtract, queries, build_arange(builder, p->keys));
    return both(
        builder, build_binary(builder, BINARY_less_equal, lag, number(builder, (float)p->behind)),
        build_binary(builder, BINARY_greater_equal, lag, number(builder, -(float)p->ahead)));
}

/* With all the scores in memory, from instructions that can be differentiated any number of times.
 */
static struct value *build_plainly(struct builder *builder, struct attention a, float cap)
{
    const struct attention_params *p = &a.p;
    struct value *keys = build_transpose(builder, as_matrices(builder, a.key, a.key_mask, p->heads),
                                         (const int[MAX_RANK]){0, 1, 3, 2});
    struct value *queries = build_binary(builder, BINARY_multiply,
                                         as_matrices(builder, a.query, a.query_mask, p->heads),
                                         number(builder, cap != 0 ? p->scale / cap : p->scale));
    struct value *scores = build_operation(builder, "matmul", queries, keys);
    if (cap != 0)
        scores = build_binary(builder, BINARY_multiply, build_unary(builder, UNARY_tanh, scores),
                              number(builder, cap));
    struct value *seen = both(builder, both(builder, a.query_mask, a.key_mask),
                              both(builder, a.mask, build_band(builder, p)));
    if (a.bias) {
        scores = build_binary(builder, BINARY_add, scores, a.bias);
        seen = both(builder, seen,
                    build_binary(builder, BINARY_not_equal, a.bias, number(builder, -INFINITY)));
    }
    if (seen)
        scores = build_where(builder, seen, scores, number(builder, -FLT_MAX));
    struct value *weights = build_operation(builder, "softmax", scores, NULL);
    if (seen)
        weights = build_where(builder, seen, weights, number(builder, 0));
    if (a.step)
        weights = build_binary(builder, BINARY_multiply, weights,
                               build_dropout_mask(builder, scores_shape(p), p->rate, 0, a.step));
    return heads_first(builder,
                       build_operation(builder, "matmul", weights,
                                       as_matrices(builder, a.value, a.key_mask, p->heads)));
}

static struct value *for_each_sample(struct builder *builder, struct value *x, int32_t batch)
{
    return build_broadcast(builder, x, with_length(builder, x->shape, 0, batch));
}

static void lower_attention(struct builder *builder, struct value **inputs, struct value **results)
{
    struct attention a = {.bias = inputs[BIAS]};
    if (!read_sizes(builder, inputs, &a.p))
        return;
    read_settings(builder, inputs[STEP], &a.p);
    a.query = for_each_sample(builder, inputs[QUERY], a.p.batch);
    a.key = for_each_sample(builder, inputs[KEY], a.p.batch);
    a.value = for_each_sample(builder, inputs[VALUE], a.p.batch);
    a.step = a.p.rate > 0 ? inputs[STEP] : NULL;
    if (a.bias && require_float(builder, "bias", a.bias))
        require_broadcast(builder, "bias", a.bias->shape, &a.p);
    for (int i = FIRST_MASK; i < FIRST_MASK + MAX_MASKS; i++)
        if (inputs[i])
            add_mask(builder, &a, inputs[i]);
    float cap = (float)node_number(builder->node, "soft_cap", 0);
    if (!builder->failed)
        results[0] = builder->gradient_order > 1 || cap != 0 ? build_plainly(builder, a, cap)
                                                             : build_blockwise(builder, a);
}

const struct operation attention_operations[] = {
    {"attention", 3, FIRST_MASK + MAX_MASKS, 1, lower_attention,
     .attributes = {OPTIONAL_NUMBER("scale"), OPTIONAL_NUMBER("causal"), OPTIONAL_NUMBER("window"),
                    OPTIONAL_NUMBER("soft_cap"), OPTIONAL_NUMBER("dropout"),
                    OPTIONAL_NUMBER("seed"), OPTIONAL_NUMBER("stream")},
     BY_ROW(ALIGNED)},
    {0},
};
