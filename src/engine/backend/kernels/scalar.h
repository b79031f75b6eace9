/* The arithmetic of one element, shared by the GPU kernels and the CPU back end. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_SCALAR_H
#define RECURD_ENGINE_BACKEND_KERNELS_SCALAR_H

#include "engine/backend/kernels/abi.h"
#include "engine/backend/kernels/dialect.h"
#include "engine/backend/kernels/random.h"
#include "engine/backend/kernels/special.h"

#define SELU_SCALE 1.05070098f
#define SELU_ALPHA 1.67326324f
#define INVERSE_SQRT_2 0.70710678f
#define INVERSE_SQRT_2_PI 0.39894228f
#define GELU_CUBIC 0.044715f
#define GELU_SCALE 1.59576912f /* 2 sqrt(2 / pi) */
#define BITS_OF_ONE 0x3f800000
#define BITS_OF_NAN 0x7fc00000u

/* What must be kept for a derivative. One that reads neither names y, which is often kept anyway.
 */
enum derivative_reads {
    READS_X,
    READS_Y,
    READS_BOTH,
};

/* X(name, value, derivative, reads): `x` is the argument, `y` the value, `a` and `b` the
 * parameters. Comparisons are ordered so that a NaN comes through. */
#define UNARY_FUNCTIONS(X)                                                                         \
    X(negative, -x, -1.0f, READS_Y)                                                                \
    X(abs, fabsf(x), (float)((x > 0.0f) - (x < 0.0f)), READS_X)                                    \
    X(square, (x * x), 2.0f * x, READS_X)                                                          \
    X(sqrt, sqrtf(x), 0.5f / y, READS_Y)                                                           \
    X(exp, expf(x), y, READS_Y)                                                                    \
    X(log, logf(x), 1.0f / x, READS_X)                                                             \
    X(clip, x < a ? a : (x > b ? b : x), x < a || x > b ? 0.0f : 1.0f, READS_X)                    \
    X(relu, x < 0.0f ? 0.0f : x, y > 0.0f ? 1.0f : 0.0f, READS_Y)                                  \
    X(leaky_relu, x < 0.0f ? a * x : x, x > 0.0f ? 1.0f : a, READS_X)                              \
    X(elu, x < 0.0f ? a * expm1f(x) : x, x < 0.0f ? y + a : 1.0f, READS_BOTH)                      \
    X(selu, (x < 0.0f ? SELU_ALPHA * expm1f(x) : x) * SELU_SCALE,                                  \
      x < 0.0f ? y + SELU_SCALE * SELU_ALPHA : SELU_SCALE, READS_BOTH)                             \
    X(gelu, (normal_below(x) * x), normal_below(x) + x * INVERSE_SQRT_2_PI * expf(-0.5f * x * x),  \
      READS_X)                                                                                     \
    X(silu, (logistic(x) * x), logistic(x) * (1.0f + x - y), READS_BOTH)                           \
    X(sigmoid, logistic(x), (1.0f - y) * y, READS_Y)                                               \
    X(hard_sigmoid, hard_logistic(x), fabsf(x) < 3.0f ? 1.0f / 6.0f : 0.0f, READS_X)               \
    X(softplus, soft_ramp(x), logistic(x), READS_X)                                                \
    X(softsign, x / (1.0f + fabsf(x)), 1.0f / ((1.0f + fabsf(x)) * (1.0f + fabsf(x))), READS_X)    \
    X(tanh, tanhf(x), 1.0f - y * y, READS_Y)                                                       \
    X(rsqrt, 1.0f / sqrtf(x), -0.5f * y * y * y, READS_Y)                                          \
    X(reciprocal, 1.0f / x, -(y * y), READS_Y)                                                     \
    X(expm1, expm1f(x), expf(x), READS_X)                                                          \
    X(log1p, log1pf(x), 1.0f / (1.0f + x), READS_X)                                                \
    X(erf, erff(x), (TWO_OVER_SQRT_PI * expf(-x * x)), READS_X)                                    \
    X(sin, sinf(x), cosf(x), READS_X)                                                              \
    X(cos, cosf(x), -sinf(x), READS_X)                                                             \
    X(tan, tanf(x), 1.0f + y * y, READS_Y)                                                         \
    X(arcsin, asinf(x), 1.0f / sqrtf((1.0f - x) * (1.0f + x)), READS_X)                            \
    X(arccos, acosf(x), -1.0f / sqrtf((1.0f - x) * (1.0f + x)), READS_X)                           \
    X(arctan, atanf(x), 1.0f / (1.0f + x * x), READS_X)                                            \
    X(sinh, sinhf(x), coshf(x), READS_X)                                                           \
    X(cosh, coshf(x), sinhf(x), READS_X)                                                           \
    X(relu6, x < 0.0f ? 0.0f : (x > 6.0f ? 6.0f : x), x > 0.0f && x < 6.0f ? 1.0f : 0.0f, READS_X) \
    X(gelu_tanh, (gelu_gate(x) * x), gelu_tanh_derivative(x), READS_X)                             \
    X(hard_silu, (hard_logistic(x) * x), hard_logistic(x) + (fabsf(x) < 3.0f ? x / 6.0f : 0.0f),   \
      READS_X)                                                                                     \
    X(mish, (tanhf(soft_ramp(x)) * x), mish_derivative(x), READS_X)                                \
    X(log_sigmoid, -soft_ramp(-x), logistic(-x), READS_X)                                          \
    X(arcsinh, asinhf(x), 1.0f / coshf(y), READS_Y)                                                \
    X(arccosh, acoshf(x), 1.0f / (sqrtf(x - 1.0f) * sqrtf(x + 1.0f)), READS_X)                     \
    X(arctanh, atanhf(x), 1.0f / ((1.0f - x) * (1.0f + x)), READS_X)                               \
    X(erfc, erfcf(x), (-TWO_OVER_SQRT_PI * expf(-x * x)), READS_X)                                 \
    X(erfinv, inverse_erf(x), expf(y *y) / TWO_OVER_SQRT_PI, READS_Y)                              \
    X(lgamma, log_gamma(x), polygamma(0, x), READS_X)                                              \
    X(digamma, polygamma(0, x), polygamma(1, x), READS_X)                                          \
    X(trigamma, polygamma(1, x), polygamma(2, x), READS_X)                                         \
    X(i0, bessel_i(0, x), bessel_i(1, x), READS_X)                                                 \
    /* From here on they are flat. */                                                              \
    X(sign, x > 0.0f ? 1.0f : (x < 0.0f ? -1.0f : x), 0.0f, READS_Y)                               \
    X(floor, floorf(x), 0.0f, READS_Y)                                                             \
    X(ceil, ceilf(x), 0.0f, READS_Y)                                                               \
    X(round, rintf(x), 0.0f, READS_Y)                                                              \
    X(logical_not, truth(x == 0.0f), 0.0f, READS_Y)                                                \
    X(isnan, truth(x != x), 0.0f, READS_Y)                                                         \
    X(isinf, truth(fabsf(x) == INFINITY), 0.0f, READS_Y)                                           \
    X(isfinite, truth(fabsf(x) < INFINITY), 0.0f, READS_Y)
#define FIRST_FLAT_UNARY UNARY_sign

#define COMPARISONS(X, result)                                                                     \
    X(equal, result(x == y))                                                                       \
    X(not_equal, result(x != y))                                                                   \
    X(greater, result(x > y))                                                                      \
    X(greater_equal, result(x >= y))                                                               \
    X(less, result(x < y))                                                                         \
    X(less_equal, result(x <= y))

/* X(name, value) of `x` and `y`. Their gradients are graphs: see ops/binary.c. */
#define BINARY_FUNCTIONS(X)                                                                        \
    X(add, x + y)                                                                                  \
    X(subtract, x - y)                                                                             \
    X(multiply, (x * y))                                                                           \
    X(divide, x / y)                                                                               \
    X(divide_no_nan, y == 0.0f ? 0.0f : x / y)                                                     \
    X(mod, floored_remainder(x, y))                                                                \
    X(power, y == 2.0f ? x * x : powf(x, y))                                                       \
    X(maximum, larger(x, y))                                                                       \
    X(minimum, smaller(x, y))                                                                      \
    X(arctan2, atan2f(x, y))                                                                       \
    X(sigmoid_crossentropy, (x < 0.0f ? 0.0f : x) - x * y + log1pf(expf(-fabsf(x))))               \
    X(nextafter, nextafterf(x, y))                                                                 \
    X(gammainc, incomplete_gamma(GAMMA_VALUE, x, y))                                               \
    X(gammainc_slope_in_a, incomplete_gamma(GAMMA_SLOPE_IN_A, x, y))                               \
    X(gammainc_slope_in_x, incomplete_gamma(GAMMA_SLOPE_IN_X, x, y))                               \
    /* From here on they are flat. */                                                              \
    X(floor_divide, floorf(x / y))                                                                 \
    /* These are only for int32: see integers.h. */                                                \
    X(bitwise_and, (x + y) * NAN)                                                                  \
    X(bitwise_or, (x + y) * NAN)                                                                   \
    X(bitwise_xor, (x + y) * NAN)                                                                  \
    X(left_shift, (x + y) * NAN)                                                                   \
    X(right_shift, (x + y) * NAN)                                                                  \
    /* From here on they give 0 or 1. */                                                           \
    X(logical_and, truth(x != 0.0f && y != 0.0f))                                                  \
    X(logical_or, truth(x != 0.0f || y != 0.0f))                                                   \
    X(logical_xor, truth((x != 0.0f) != (y != 0.0f)))                                              \
    COMPARISONS(X, truth)
#define FIRST_FLAT_BINARY BINARY_floor_divide
#define FIRST_COMPARISON BINARY_equal

#define UNARY_ENUMERATOR(name, value, derivative, reads) UNARY_##name,
#define BINARY_ENUMERATOR(name, value) BINARY_##name,
enum unary_function {
    UNARY_FUNCTIONS(UNARY_ENUMERATOR)
};
enum binary_function {
    BINARY_FUNCTIONS(BINARY_ENUMERATOR)
};

INLINE float truth(int holds)
{
    return holds ? 1.0f : 0.0f;
}

/* Unlike fmaxf and fminf, these let a NaN through. */
INLINE float larger(float x, float y)
{
    return x >= y || x != x ? x : y;
}

INLINE float smaller(float x, float y)
{
    return x <= y || x != x ? x : y;
}

INLINE float floored_remainder(float x, float y)
{
    float rest = fmodf(x, y);
    return rest != 0.0f && (rest < 0.0f) != (y < 0.0f) ? rest + y : rest;
}

INLINE float hard_logistic(float x)
{
    return x < -3.0f ? 0.0f : (x > 3.0f ? 1.0f : x / 6.0f + 0.5f);
}

INLINE float logistic(float x)
{
    return 1.0f / (1.0f + expf(-x));
}

INLINE float soft_ramp(float x)
{
    return (x < 0.0f ? 0.0f : x) + log1pf(expf(-fabsf(x)));
}

INLINE float normal_below(float x)
{
    return 0.5f * erfcf(-x * INVERSE_SQRT_2);
}

/* (1 + tanh(u)) / 2 is the logistic function of 2 u. */
INLINE float gelu_gate(float x)
{
    return logistic(GELU_SCALE * (x + GELU_CUBIC * x * x * x));
}

INLINE float gelu_tanh_derivative(float x)
{
    float gate = gelu_gate(x), weight = gate * (1.0f - gate) * x;
    return gate + GELU_SCALE * (weight + 3.0f * GELU_CUBIC * weight * x * x);
}

INLINE float mish_derivative(float x)
{
    float gate = tanhf(soft_ramp(x));
    return gate + x * (1.0f - gate * gate) * logistic(x);
}

#define UNARY_VALUE_CASE(name, value, derivative, reads)                                           \
    case UNARY_##name:                                                                             \
        return value;
INLINE float unary_value(int function, float x, float a, float b)
{
    switch (function) {
        UNARY_FUNCTIONS(UNARY_VALUE_CASE)
    default:
        return NAN;
    }
}

#define UNARY_DERIVATIVE_CASE(name, value, derivative, reads)                                      \
    case UNARY_##name:                                                                             \
        return derivative;
INLINE float unary_derivative(int function, float x, float y, float a, float b)
{
    switch (function) {
        UNARY_FUNCTIONS(UNARY_DERIVATIVE_CASE) // NOLINT(bugprone-branch-clone): the flat ones
    default:
        return NAN;
    }
}

#define BINARY_VALUE_CASE(name, value)                                                             \
    case BINARY_##name:                                                                            \
        return value;
INLINE float binary_value(int function, float x, float y)
{
    switch (function) {
        BINARY_FUNCTIONS(BINARY_VALUE_CASE) // NOLINT(bugprone-branch-clone): those for int32
    default:
        return NAN;
    }
}

/* A class that is masked with a logit of minus infinity adds nothing unless it is a target. */
INLINE float crossentropy_term(float target, float surprise)
{
    return target == 0.0f ? 0.0f : target * surprise;
}

/* Kahan's sum: the total is `sum` less `excess`. An infinite sum stays infinite. */
INLINE void add_compensated(GLOBAL float *sum, GLOBAL float *excess, float x)
{
    float term = x - *excess, next = *sum + term;
    *excess = fabsf(next) < INFINITY ? (next - *sum) - term : 0.0f;
    *sum = next;
}

#endif
