/* libm's most used functions without branches or tables, so that a loop which calls them can be
 * vectorised. Each is within a few units in the last place over its whole range, and treats zeros,
 * infinities and NaN as libm does. Denormal numbers count as zero, as everywhere on the CPU.
 *
 * Each computes a value for any argument, and then picks another where that is out of range. */
#ifndef RECURD_ENGINE_BACKEND_CPU_ELEMENTARY_H
#define RECURD_ENGINE_BACKEND_CPU_ELEMENTARY_H

#include "engine/backend/cpu/vector.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>

#define FLOAT_SIGN 0x80000000u
#define FRACTION_BITS 23
/* Adding one of these rounds a number to an integer, which the low bits of the sum then hold. */
#define FLOAT_ROUNDER 0x1.8p23f
#define DOUBLE_ROUNDER 0x1.8p52
/* ln 2, in two parts. The first is short, so that its product with an exponent is exact. */
#define LN_2_HIGH 0.693359375f
#define LN_2_LOW (-2.12194440e-4f)

#define BIT_CAST(name, to, from)                                                                   \
    ALWAYS_INLINE to name(from x)                                                                  \
    {                                                                                              \
        to result;                                                                                 \
        memcpy(&result, &x, sizeof result);                                                        \
        return result;                                                                             \
    }
BIT_CAST(float_bits, uint32_t, float)
BIT_CAST(float_of, float, uint32_t)
BIT_CAST(double_bits, uint64_t, double)
BIT_CAST(double_of, double, uint64_t)

/* Given `?:`, the compiler copies what follows into both branches. */
ALWAYS_INLINE float pick(bool condition, float if_true, float otherwise)
{
    uint32_t mask = -(uint32_t)condition;
    return float_of((mask & float_bits(if_true)) | (~mask & float_bits(otherwise)));
}

/* The exponential function. exp(x) = 2^n (1 + rest), where n is the integer nearest to x / ln 2 and
 * `rest` is Taylor's series in x - n ln 2. */
struct exponential {
    uint32_t exponent; /* n, shifted to where a float has it */
    float rest;
};

ALWAYS_INLINE float exp_series(float r)
{
    float series = r * (1.0f / 5040) + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    return series * (r * r) + r;
}

/* Of x + low, where `low` is small. With -0 for it, the additions vanish. */
ALWAYS_INLINE struct exponential split_exp(float x, float low)
{
    float shifted = (x + low) * 1.44269504f + FLOAT_ROUNDER, n = shifted - FLOAT_ROUNDER;
    return (struct exponential){float_bits(shifted) << FRACTION_BITS,
                                exp_series(x - n * LN_2_HIGH + low - n * LN_2_LOW)};
}

ALWAYS_INLINE float join_exp(struct exponential e)
{
    return float_of(float_bits(1.0f + e.rest) + e.exponent);
}

/* Between these, exp is a normal float. */
#define LEAST_EXP_ARGUMENT (-87.3365402f)
#define GREATEST_EXP_ARGUMENT 88.7228317f

ALWAYS_INLINE float inline_exp(float x)
{
    float y = pick(x < LEAST_EXP_ARGUMENT, 0.0f, join_exp(split_exp(x, -0.0f)));
    return pick(x <= GREATEST_EXP_ARGUMENT, y, x + INFINITY);
}

/* For |x| < 88. */
ALWAYS_INLINE float bounded_expm1(float x)
{
    struct exponential e = split_exp(x, -0.0f);
    float scale = float_of(float_bits(1.0f) + e.exponent);
    return scale * e.rest + (scale - 1.0f);
}

ALWAYS_INLINE float inline_expm1(float x)
{
    return copysignf(pick(fabsf(x) < 32.0f, bounded_expm1(x), inline_exp(x) - 1.0f), x);
}

ALWAYS_INLINE float inline_tanh(float x)
{
    float excess = bounded_expm1(2.0f * pick(fabsf(x) > 10.0f, 10.0f, fabsf(x)));
    return copysignf(excess / (excess + 2.0f), x);
}

/* Logarithms. x = 2^exponent mantissa, with the mantissa between sqrt(1/2) and sqrt(2). Its
 * logarithm is 2 (s + s^3/3 + s^5/5 + ...), where s = (mantissa - 1) / (mantissa + 1). */
struct decomposed {
    int32_t exponent;
    float mantissa;
};

ALWAYS_INLINE struct decomposed decompose(float x)
{
    int32_t exponent = (int32_t)(float_bits(x) - float_bits(0.70710678f)) >> FRACTION_BITS;
    return (struct decomposed){exponent,
                               float_of(float_bits(x) - ((uint32_t)exponent << FRACTION_BITS))};
}

/* log x, where x = 2^exponent (1 + f). Writing 2 s as f - s f keeps the largest term exact. */
ALWAYS_INLINE float log_of_parts(float x, int32_t exponent, float f)
{
    float s = f / (2.0f + f), square = s * s, n = (float)exponent;
    float series = ((square * (2.0f / 9) + 2.0f / 7) * square + 2.0f / 5) * square + 2.0f / 3;
    float y = n * LN_2_HIGH + (f + (n * LN_2_LOW - s * (f - series * square)));
    return pick(x < FLT_MIN, pick(x < 0.0f, NAN, -INFINITY), pick(x < INFINITY, y, x));
}

ALWAYS_INLINE float inline_log(float x)
{
    struct decomposed parts = decompose(x);
    return log_of_parts(x, parts.exponent, parts.mantissa - 1.0f);
}

ALWAYS_INLINE float inline_log1p(float x)
{
    struct decomposed parts = decompose(1.0f + x);
    float f = pick(parts.exponent == 0, x, parts.mantissa - 1.0f);
    return copysignf(log_of_parts(1.0f + x, parts.exponent, f), x);
}

/* x^y = 2^(y log2 x), for a finite x > 0. That power may be over 100, so it takes doubles to keep
 * a float's precision in its fraction. A result that a float can hold exactly is then exact. */
ALWAYS_INLINE float positive_power(float x, float y)
{
    const double ln_2 = 0.6931471805599453;
    struct decomposed parts = decompose(x);
    double s = (parts.mantissa - 1.0) / (parts.mantissa + 1.0), square = s * s;
    double series = (square * (1.0 / 11) + 1.0 / 9) * square + 1.0 / 7;
    series = ((series * square + 1.0 / 5) * square + 1.0 / 3) * square + 1.0;
    double power = y * (parts.exponent + series * s * (2 / ln_2));
    double shifted = power + DOUBLE_ROUNDER, r = (power - (shifted - DOUBLE_ROUNDER)) * ln_2;
    series = ((r * (1.0 / 40320) + 1.0 / 5040) * r + 1.0 / 720) * r + 1.0 / 120;
    series = ((((series * r + 1.0 / 24) * r + 1.0 / 6) * r + 0.5) * r + 1.0) * r + 1.0;
    float result = (float)double_of(double_bits(series) + (double_bits(shifted) << 52));
    return pick((float)power < -200.0f, 0.0f, pick((float)power > 200.0f, INFINITY, result));
}

ALWAYS_INLINE float inline_pow(float x, float y)
{
    float base = fabsf(x), result = positive_power(base, y);
    result = pick((base < FLT_MIN) | (base == INFINITY),
                  pick((base < FLT_MIN) == (y < 0.0f), INFINITY, 0.0f), result);
    result = pick(base == 1.0f, 1.0f, result);
    /* From 2^24 on, every float is even. */
    float small = pick(fabsf(y) < 0x1p24f, y, 0.0f);
    bool is_whole = (float)(int32_t)small == small;
    uint32_t sign = float_bits(x) & ((uint32_t)(int32_t)small << 31);
    result = pick(is_whole, float_of(float_bits(result) | sign),
                  pick((x < 0.0f) & (x > -INFINITY), NAN, result));
    return pick((x == 1.0f) | (y == 0.0f), 1.0f, pick(isunordered(x, y), NAN, result));
}

/* erfc(x) = exp(-x^2) P(x / (x + 2)) / (x + 2) for x >= 0, where P is a least-squares fit. */
ALWAYS_INLINE float positive_erfc(float x)
{
    float inverse = 1.0f / (x + 2.0f), q = x * inverse;
    float fit = ((-0.0329459757f * q + 0.00628285808f) * q + 0.179534003f) * q - 0.130278662f;
    fit = ((fit * q - 0.130327225f) * q - 0.213001311f) * q + 0.425544143f;
    fit = ((fit * q + 0.972817361f) * q - 2.51351309f) * q + 2.0f;
    /* The exponential would magnify the rounding of x^2. That of 12 bits of x is exact. */
    float high = float_of(float_bits(x) & 0xfffff000u);
    float gaussian = join_exp(split_exp(-high * high, (high - x) * (high + x)));
    /* By then the result has underflowed. */
    return pick(x > 9.25f, 0.0f, gaussian * (fit * inverse));
}

ALWAYS_INLINE float inline_erfc(float x)
{
    float tail = positive_erfc(fabsf(x));
    return pick(x < 0.0f, 2.0f - tail, tail);
}

/* Below 1 it is x P(x^2), with another such fit. */
ALWAYS_INLINE float inline_erf(float x)
{
    float square = x * x;
    float fit = (-0.000561377616f * square + 0.00491277827f) * square - 0.0267066397f;
    fit = ((fit * square + 0.112799816f) * square - 0.376122922f) * square + 1.12837911f;
    return pick(square < 1.0f, x * fit, copysignf(1.0f - positive_erfc(fabsf(x)), x));
}

/* sin(x + phase pi) for x >= 0, by Payne and Hanek's reduction. Only x / pi modulo 2 matters. So
 * 1 / pi is cut into pieces of 28 bits, whose products with a float are exact doubles. The pieces
 * whose products are even integers are skipped, and the next two and the rest are used. */
ALWAYS_INLINE float shifted_sine(float magnitude, double phase)
{
    double x = magnitude;
    double first = 0x1.45f306cp-2, second = 0x1.c9c8828p-30, rest = 0x1.29fc2757d1f53p-57;
    if (x >= 0x1p52)
        first = second, second = 0x1.29fc274p-57, rest = 0x1.7d1f534ddc0dbp-85;
    if (x >= 0x1p80)
        first = second, second = 0x1.7d1f534p-85, rest = 0x1.bb81b6c52b328p-114;
    if (x >= 0x1p108)
        first = second, second = 0x1.bb81b6cp-114, rest = 0x1.4acc9e21c821p-144;
    double turns = x * first - (x * first + 2 * DOUBLE_ROUNDER - 2 * DOUBLE_ROUNDER);
    double shifted = turns + phase + x * second + x * rest + DOUBLE_ROUNDER;
    turns += phase - (shifted - DOUBLE_ROUNDER);
    double r = (turns + x * second + x * rest) * 3.141592653589793, square = r * r;
    double series = (square * (1.0 / 6227020800) - 1.0 / 39916800) * square + 1.0 / 362880;
    series = (((series * square - 1.0 / 5040) * square + 1.0 / 120) * square - 1.0 / 6) * square;
    return (float)double_of(double_bits(series * r + r) ^ (double_bits(shifted) << 63));
}

ALWAYS_INLINE float inline_sin(float x)
{
    return float_of(float_bits(shifted_sine(fabsf(x), 0)) ^ (float_bits(x) & FLOAT_SIGN));
}

ALWAYS_INLINE float inline_cos(float x)
{
    return shifted_sine(fabsf(x), 0.5);
}

#endif
