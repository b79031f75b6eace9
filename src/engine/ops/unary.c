/* Functions of one element. Their values and slopes are tabled in kernels/scalar.h. */
#include "engine/ops/operation.h"

static void differentiate_unary(struct builder *builder, struct instruction *unary)
{
    struct value *y = unary->operands[0], *x = unary->operands[1];
    struct value *dx = build_value(builder, x->shape);
    build(builder, INSTRUCTION_UNARY_GRADIENT, 1, OPERANDS(dx, x, y, y->gradient))->params =
        unary->params;
    add_gradient(builder, x, dx);
}

static struct value *build_function(struct builder *builder, struct unary_params params,
                                    struct value *x)
{
    require_float(builder, "input", x);
    struct value *y = build_value(builder, x->shape);
    struct instruction *unary = build(builder, INSTRUCTION_UNARY, 1, OPERANDS(y, x));
    unary->params.kernel.unary = params;
    unary->differentiate = differentiate_unary;
    return y;
}

struct value *build_unary(struct builder *builder, enum unary_function function, struct value *x)
{
    return build_function(builder, (struct unary_params){.function = function}, x);
}

/* The operation's attributes, in the order of its table entry, are the parameters `a` and `b`. */
static void lower_unary(struct builder *builder, struct value **inputs, struct value **results)
{
    const struct operation *operation = builder->node->operation;
    float numbers[2] = {0};
    for (int i = 0; i < 2 && operation->attributes[i].name; i++)
        numbers[i] = (float)node_number(builder->node, operation->attributes[i].name, 0);
    struct unary_params params = {operation->variant, numbers[0], numbers[1]};
    results[0] = build_function(builder, params, inputs[0]);
}

static void differentiate_dropout(struct builder *builder, struct instruction *dropout);

static struct value *build_dropout(struct builder *builder, struct dropout_params params,
                                   struct value *x, struct value *step)
{
    struct value *y = build_value(builder, x->shape);
    struct instruction *dropout = build(builder, INSTRUCTION_DROPOUT, 1, OPERANDS(y, x, step));
    dropout->params.kernel.dropout = params;
    dropout->differentiate = differentiate_dropout;
    return y;
}

/* The mask is drawn again from the same counters, so it need not be kept. */
static void differentiate_dropout(struct builder *builder, struct instruction *dropout)
{
    struct value *dy = dropout->operands[0]->gradient, *step = dropout->operands[2];
    add_gradient(builder, dropout->operands[1],
                 build_dropout(builder, dropout->params.kernel.dropout, dy, step));
}

static void lower_dropout(struct builder *builder, struct value **inputs, struct value **results)
{
    double rate = node_number(builder->node, "rate", 0);
    double seed = node_number(builder->node, "seed", 0);
    if (rate < 0 || (float)rate >= 1 || seed < 0 || seed > UINT32_MAX || seed != floor(seed))
        (void)BUILD_FAIL(builder, "Use a rate in [0, 1) and a whole seed below 2^32.",
                         "The rate is %g and the seed %g", rate, seed);
    if (!require_float(builder, "input", inputs[0]) ||
        !require_shape(builder, "step counter", inputs[1], (struct shape){.dtype = DTYPE_INT32}))
        return;
    uint32_t row_elements = (uint32_t)shape_product(inputs[0]->shape, 1, inputs[0]->shape.rank);
    struct dropout_params params = {(float)rate, (uint32_t)seed, builder->node_index,
                                    (uint32_t)builder->first_row * row_elements};
    results[0] = build_dropout(builder, params, inputs[0], inputs[1]);
}

#define UNARY(name) #name, 1, 1, 1, lower_unary, .variant = UNARY_##name
#define NUMBER(name) {name, ATTRIBUTE_NUMBER, true}

const struct operation unary_operations[] = {
    {UNARY(negative)},
    {UNARY(abs)},
    {UNARY(square)},
    {UNARY(sqrt)},
    {UNARY(exp)},
    {UNARY(log)},
    {UNARY(clip), .attributes = {NUMBER("min"), NUMBER("max")}},
    {UNARY(relu)},
    {UNARY(leaky_relu), .attributes = {NUMBER("slope")}},
    {UNARY(elu), .attributes = {NUMBER("alpha")}},
    {UNARY(selu)},
    {UNARY(gelu)},
    {UNARY(silu)},
    {UNARY(sigmoid)},
    {UNARY(hard_sigmoid)},
    {UNARY(softplus)},
    {UNARY(softsign)},
    {UNARY(tanh)},
    {"dropout", 2, 2, 1, lower_dropout, .attributes = {NUMBER("rate"), NUMBER("seed")}},
    {0},
};
