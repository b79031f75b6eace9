/* Functions of one element. Their values and derivatives are tabled in kernels/scalar.h. */
#include "engine/graph/ops/family.h"

static void differentiate_unary(struct builder *builder, struct instruction *unary)
{
    struct value *y = unary->operands[0], *x = unary->operands[1];
    add_gradient(builder, x,
                 build_unary_gradient(builder, unary->params.kernel.unary, x, y, y->gradient));
}

static struct value *build_function(struct builder *builder, struct unary_params params,
                                    struct value *x)
{
    require_float(builder, "input", x);
    struct value *y = build_value(builder, x->shape);
    struct instruction *unary = build(builder, INSTRUCTION_UNARY, 1, OPERANDS(y, x));
    unary->params.kernel.unary = params;
    unary->differentiate =
        params.function < FIRST_FLAT_UNARY ? differentiate_unary : differentiate_nothing;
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

#define UNARY(name) #name, 1, 1, 1, lower_unary, .variant = UNARY_##name, ELEMENTWISE

const struct operation unary_operations[] = {
    {UNARY(negative)},
    {UNARY(abs)},
    {UNARY(square)},
    {UNARY(sqrt)},
    {UNARY(rsqrt)},
    {UNARY(reciprocal)},
    {UNARY(exp)},
    {UNARY(expm1)},
    {UNARY(log)},
    {UNARY(log1p)},
    {UNARY(erf)},
    {UNARY(sin)},
    {UNARY(cos)},
    {UNARY(tan)},
    {UNARY(arcsin)},
    {UNARY(arccos)},
    {UNARY(arctan)},
    {UNARY(sinh)},
    {UNARY(cosh)},
    {UNARY(tanh)},
    {UNARY(arcsinh)},
    {UNARY(arccosh)},
    {UNARY(arctanh)},
    {UNARY(erfc)},
    {UNARY(erfinv)},
    {UNARY(lgamma)},
    {UNARY(digamma)},
    {UNARY(trigamma)},
    {UNARY(i0)},
    {UNARY(sign)},
    {UNARY(floor)},
    {UNARY(ceil)},
    {UNARY(round)},
    {UNARY(logical_not)},
    {UNARY(isnan)},
    {UNARY(isinf)},
    {UNARY(isfinite)},
    {UNARY(relu)},
    {UNARY(relu6)},
    {UNARY(selu)},
    {UNARY(gelu)},
    {UNARY(gelu_tanh)},
    {UNARY(silu)},
    {UNARY(hard_silu)},
    {UNARY(mish)},
    {UNARY(sigmoid)},
    {UNARY(hard_sigmoid)},
    {UNARY(log_sigmoid)},
    {UNARY(softplus)},
    {UNARY(softsign)},
    {UNARY(clip), .attributes = {NUMBER("min"), NUMBER("max")}},
    {UNARY(leaky_relu), .attributes = {NUMBER("slope")}},
    {UNARY(elu), .attributes = {NUMBER("alpha")}},
    {0},
};
