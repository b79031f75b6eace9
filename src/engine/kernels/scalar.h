/* The arithmetic of one element, shared by the GPU kernels and the CPU back end. */
#ifndef RECURD_KERNELS_SCALAR_H
#define RECURD_KERNELS_SCALAR_H

#include "engine/kernels/abi.h"
#include "engine/kernels/dialect.h"

#define SELU_SCALE 1.05070098f
#define SELU_ALPHA 1.67326324f
#define INVERSE_SQRT_2 0.70710678f
#define INVERSE_SQRT_2_PI 0.39894228f

/* X(name, value, slope): `x` is the argument, `y` the value, `a` and `b` the parameters.
 * Comparisons are ordered so that a NaN comes through. */
#define UNARY_FUNCTIONS(X)                                                                         \
    X(negative, -x, -1.0f)                                                                         \
    X(abs, fabsf(x), (float)((x > 0.0f) - (x < 0.0f)))                                             \
    X(square, (x * x), 2.0f * x)                                                                   \
    X(sqrt, sqrtf(x), 0.5f / y)                                                                    \
    X(exp, expf(x), y)                                                                             \
    X(log, logf(x), 1.0f / x)                                                                      \
    X(clip, x < a ? a : (x > b ? b : x), x < a || x > b ? 0.0f : 1.0f)                             \
    X(relu, x < 0.0f ? 0.0f : x, x > 0.0f ? 1.0f : 0.0f)                                           \
    X(leaky_relu, x < 0.0f ? a * x : x, x > 0.0f ? 1.0f : a)                                       \
    X(elu, x < 0.0f ? a * expm1f(x) : x, x < 0.0f ? y + a : 1.0f)                                  \
    X(selu, (x < 0.0f ? SELU_ALPHA * expm1f(x) : x) * SELU_SCALE,                                  \
      x < 0.0f ? y + SELU_SCALE * SELU_ALPHA : SELU_SCALE)                                         \
    X(gelu, (normal_below(x) * x), normal_below(x) + x * INVERSE_SQRT_2_PI * expf(-0.5f * x * x))  \
    X(silu, (logistic(x) * x), logistic(x) * (1.0f + x - y))                                       \
    X(sigmoid, logistic(x), (1.0f - y) * y)                                                        \
    X(hard_sigmoid, x < -3.0f ? 0.0f : (x > 3.0f ? 1.0f : x / 6.0f + 0.5f),                        \
      fabsf(x) < 3.0f ? 1.0f / 6.0f : 0.0f)                                                        \
    X(softplus, soft_ramp(x), logistic(x))                                                         \
    X(softsign, x / (1.0f + fabsf(x)), 1.0f / ((1.0f + fabsf(x)) * (1.0f + fabsf(x))))             \
    X(tanh, tanhf(x), 1.0f - y * y)

/* X(name, value) of `x` and `y`. Their gradients are graphs: see ops/binary.c. */
#define BINARY_FUNCTIONS(X)                                                                        \
    X(first, x)                                                                                    \
    X(add, x + y)                                                                                  \
    X(subtract, x - y)                                                                             \
    X(multiply, (x * y))                                                                           \
    X(divide, x / y)                                                                               \
    X(equal, x == y ? 1.0f : 0.0f)                                                                 \
    X(greater, x > y ? 1.0f : 0.0f)                                                                \
    X(sigmoid_crossentropy, (x < 0.0f ? 0.0f : x) - x * y + log1pf(expf(-fabsf(x))))

#define UNARY_ENUMERATOR(name, value, slope) UNARY_##name,
#define BINARY_ENUMERATOR(name, value) BINARY_##name,
enum unary_function {
    UNARY_FUNCTIONS(UNARY_ENUMERATOR)
};
enum binary_function {
    BINARY_FUNCTIONS(BINARY_ENUMERATOR)
};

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

#define UNARY_VALUE_CASE(name, value, slope)                                                       \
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

#define UNARY_SLOPE_CASE(name, value, slope)                                                       \
    case UNARY_##name:                                                                             \
        return slope;
INLINE float unary_slope(int function, float x, float y, float a, float b)
{
    switch (function) {
        UNARY_FUNCTIONS(UNARY_SLOPE_CASE)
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
        BINARY_FUNCTIONS(BINARY_VALUE_CASE)
    default:
        return NAN;
    }
}

/* Values that int32 cannot hold, NaN among them, become 0. */
INLINE int32_t truncate_to_int(float x)
{
    return fabsf(x) < 2147483648.0f ? (int32_t)x : 0;
}

/* Uniform in [0, 1): Philox 4x32-10, keyed by seed and operation, counted by step and element. */
INLINE float random_uniform(uint32_t seed, uint32_t stream, uint32_t step, uint32_t element)
{
    uint32_t c0 = element, c1 = step, c2 = 0, c3 = 0;
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)0xd2511f53u * c0, second = (uint64_t)0xcd9e8d57u * c2;
        c0 = (uint32_t)(second >> 32) ^ c1 ^ seed;
        c1 = (uint32_t)second;
        c2 = (uint32_t)(first >> 32) ^ c3 ^ stream;
        c3 = (uint32_t)first;
        seed += 0x9e3779b9u;
        stream += 0xbb67ae85u;
    }
    return (float)(c0 >> 8) * (1.0f / 16777216.0f);
}

INLINE float dropout_value(struct dropout_params p, uint32_t step, uint32_t element, float x)
{
    return random_uniform(p.seed, p.stream, step, p.first_element + element) < p.rate
               ? 0.0f
               : x / (1.0f - p.rate);
}

/* A class that is masked with a logit of minus infinity adds nothing unless it is a target. */
INLINE float crossentropy_term(float target, float surprise)
{
    return target == 0.0f ? 0.0f : target * surprise;
}

INLINE int32_t largest_position(const GLOBAL float *row, int32_t width)
{
    int32_t best = 0;
    for (int32_t i = 1; i < width; i++)
        best = row[i] > row[best] ? i : best;
    return best;
}

/* Kahan's sum: the total is `sum` less `excess`. An infinite sum stays infinite. */
INLINE void add_compensated(GLOBAL float *sum, GLOBAL float *excess, float x)
{
    float term = x - *excess, next = *sum + term;
    *excess = fabsf(next) < INFINITY ? (next - *sum) - term : 0.0f;
    *sum = next;
}

/* `iterations` counts the updates already made. */
INLINE float adam_step_size(struct adam_params p, float rate, int32_t iterations)
{
    float step = (float)(uint32_t)iterations + 1.0f;
    return rate * sqrtf(1.0f - powf(p.beta_2, step)) / (1.0f - powf(p.beta_1, step));
}

/* Keras adds epsilon to the root before its bias is corrected. */
INLINE void adam_element(struct adam_params p, float step_size, float gradient,
                         GLOBAL float *weight, GLOBAL float *mean, GLOBAL float *variance)
{
    float m = *mean + (gradient - *mean) * p.one_minus_beta_1;
    float v = *variance + (gradient * gradient - *variance) * p.one_minus_beta_2;
    *mean = m;
    *variance = v;
    *weight -= m * step_size / (sqrtf(v) + p.epsilon);
}

#endif
