/* The gradient of y = f(x) is one instruction, dx = dy f'(x). It is linear in dy, so its own
 * gradient for dy is the same instruction. That for x needs f''(x), which is written here with
 * instructions that can be differentiated in turn. */

#include "engine/graph/ops/gradient.h"
#include "engine/graph/ops/primitives.h"

#define K(number) build_constant(builder, SCALAR_SHAPE, number)
#define F(function, x) build_unary(builder, UNARY_##function, x)
#define ADD(a, b) build_binary(builder, BINARY_add, a, b)
#define SUB(a, b) build_binary(builder, BINARY_subtract, a, b)
#define MUL(a, b) build_binary(builder, BINARY_multiply, a, b)
#define BELOW(x, limit, then)                                                                      \
    build_where(builder, build_binary(builder, BINARY_less, x, K(limit)), then, K(0))

/* f = x g, so f'' = 2 g' + x g'' = g' (2 + x g''/g'). */
static struct value *of_gated(struct builder *builder, struct value *x, struct value *gate_slope,
                              struct value *ratio)
{
    return MUL(gate_slope, ADD(K(2), MUL(x, ratio)));
}

static struct value *logistic_slope(struct builder *builder, struct value *x)
{
    return MUL(F(sigmoid, x), F(sigmoid, F(negative, x)));
}

/* g = sigmoid(u), with u = s (x + c x^3). */
static struct value *of_gelu_tanh(struct builder *builder, struct value *x)
{
    struct value *square = F(square, x);
    struct value *u = MUL(x, ADD(K(GELU_SCALE), MUL(K(GELU_SCALE * GELU_CUBIC), square)));
    struct value *du = ADD(K(GELU_SCALE), MUL(K(3 * GELU_SCALE * GELU_CUBIC), square));
    struct value *ratio =
        SUB(build_binary(builder, BINARY_divide, MUL(K(6 * GELU_SCALE * GELU_CUBIC), x), du),
            MUL(F(tanh, MUL(K(0.5f), u)), du));
    return of_gated(builder, x, MUL(logistic_slope(builder, u), du), ratio);
}

/* g = tanh(softplus(x)). */
static struct value *of_mish(struct builder *builder, struct value *x)
{
    struct value *g = F(tanh, F(softplus, x)), *s = F(sigmoid, x);
    return of_gated(builder, x, MUL(SUB(K(1), F(square, g)), s),
                    SUB(K(1), MUL(s, ADD(K(1), ADD(g, g)))));
}

static struct value *cube(struct builder *builder, struct value *x)
{
    return MUL(x, F(square, x));
}

/* X(name, f''): `slope` is f'(x). A function that is not here is linear between its corners. */
#define SECOND_DERIVATIVES(X)                                                                      \
    X(square, K(2))                                                                                \
    X(sqrt, MUL(K(-2), cube(builder, slope)))                                                      \
    X(rsqrt, MUL(K(-1.5f), MUL(slope, F(square, y))))                                              \
    X(reciprocal, MUL(K(2), cube(builder, y)))                                                     \
    X(exp, y)                                                                                      \
    X(expm1, slope)                                                                                \
    X(log, F(negative, F(square, slope)))                                                          \
    X(log1p, F(negative, F(square, slope)))                                                        \
    X(erf, MUL(MUL(K(-2), x), slope))                                                              \
    X(erfc, MUL(MUL(K(-2), x), slope))                                                             \
    X(erfinv, MUL(MUL(K(2), y), F(square, slope)))                                                 \
    X(lgamma, F(trigamma, x))                                                                      \
    X(digamma, build_unary_gradient(builder, (struct unary_params){.function = UNARY_trigamma}, x, \
                                    slope, ones))                                                  \
    X(trigamma, BUILD_FAIL(builder, "Put stop_gradient after the last gradient that is needed.",   \
                           "lgamma has only three derivatives, digamma two and trigamma one"))     \
    X(i0, SUB(y, build_where(builder, x, build_binary(builder, BINARY_divide_no_nan, slope, x),    \
                             K(0.5f))))                                                            \
    X(arcsinh, MUL(F(negative, x), cube(builder, slope)))                                          \
    X(arccosh, MUL(F(negative, x), cube(builder, slope)))                                          \
    X(arctanh, MUL(MUL(K(2), x), F(square, slope)))                                                \
    X(sin, F(negative, y))                                                                         \
    X(cos, F(negative, y))                                                                         \
    X(tan, MUL(MUL(K(2), y), slope))                                                               \
    X(arcsin, MUL(x, cube(builder, slope)))                                                        \
    X(arccos, MUL(x, cube(builder, slope)))                                                        \
    X(arctan, MUL(MUL(K(-2), x), F(square, slope)))                                                \
    X(sinh, y)                                                                                     \
    X(cosh, y)                                                                                     \
    X(tanh, MUL(MUL(K(-2), y), slope))                                                             \
    X(elu, BELOW(x, 0, slope))                                                                     \
    X(selu, BELOW(x, 0, slope))                                                                    \
    X(gelu, of_gated(builder, x, MUL(K(INVERSE_SQRT_2_PI), F(exp, MUL(K(-0.5f), F(square, x)))),   \
                     F(negative, x)))                                                              \
    X(gelu_tanh, of_gelu_tanh(builder, x))                                                         \
    X(silu, of_gated(builder, x, logistic_slope(builder, x), F(tanh, MUL(K(-0.5f), x))))           \
    X(hard_silu, BELOW(F(abs, x), 3, K(1.0f / 3)))                                                 \
    X(mish, of_mish(builder, x))                                                                   \
    X(sigmoid, MUL(slope, SUB(K(1), ADD(y, y))))                                                   \
    X(log_sigmoid, F(negative, logistic_slope(builder, x)))                                        \
    X(softplus, logistic_slope(builder, x))                                                        \
    X(softsign, MUL(MUL(K(-2), F(sign, x)), MUL(slope, F(sqrt, slope))))

#define SECOND_DERIVATIVE_CASE(name, formula)                                                      \
    case UNARY_##name:                                                                             \
        return formula;

/* NULL where it is 0. A slope that the formula does not use is dropped with all other dead code. */
static struct value *second_derivative(struct builder *builder, struct unary_params f,
                                       struct value *x, struct value *y)
{
    struct value *ones = build_constant(builder, x->shape, 1);
    struct value *slope = build_unary_gradient(builder, f, x, y, ones);
    switch (f.function) {
        SECOND_DERIVATIVES(SECOND_DERIVATIVE_CASE) // NOLINT(bugprone-branch-clone)
    default:
        return NULL;
    }
}

/* y only saves work, so all that passes through f'(x) goes to x. */
static void differentiate_unary_gradient(struct builder *builder, struct instruction *gradient)
{
    struct unary_params f = gradient->params.kernel.unary;
    struct value *d = gradient->operands[0]->gradient, *x = gradient->operands[1];
    struct value *y = gradient->operands[2], *dy = gradient->operands[3];
    if (dy->varies)
        add_gradient(builder, dy, build_unary_gradient(builder, f, x, y, d));
    struct value *curvature = x->varies ? second_derivative(builder, f, x, y) : NULL;
    if (curvature)
        add_gradient(builder, x, MUL(MUL(d, dy), curvature));
}

struct value *build_unary_gradient(struct builder *builder, struct unary_params f, struct value *x,
                                   struct value *y, struct value *dy)
{
    struct value *dx = build_value(builder, x->shape);
    struct instruction *gradient =
        build(builder, INSTRUCTION_UNARY_GRADIENT, 1, OPERANDS(dx, x, y, dy));
    gradient->params.kernel.unary = f;
    gradient->differentiate = differentiate_unary_gradient;
    return dx;
}
