/* Vectors as wide as the instruction set being compiled for, and the gate functions on them. */
#ifndef RECURD_ENGINE_CPU_VECTOR_H
#define RECURD_ENGINE_CPU_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX2__
#define LANES ((ptrdiff_t)8)
#define ISA_NAME "AVX2 with FMA"
#else
#define LANES ((ptrdiff_t)4)
#define ISA_NAME "portable code"
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t vector_bits __attribute__((vector_size(LANES * sizeof(float))));

/* `count` is LANES, or fewer at the end of a row; missing lanes read as 0. */
ALWAYS_INLINE vector load(const float *from, ptrdiff_t count)
{
    vector value = {0};
    if (count == LANES)
        memcpy(&value, from, sizeof value);
    else
        for (ptrdiff_t i = 0; i < count; i++)
            value[i] = from[i];
    return value;
}

ALWAYS_INLINE void store(float *to, vector value, ptrdiff_t count)
{
    if (count == LANES)
        memcpy(to, &value, sizeof value);
    else
        for (ptrdiff_t i = 0; i < count; i++)
            to[i] = value[i];
}

/* Calls `function(..., at, count)` along a row, so that the whole vectors compile on their own. */
#define ALONG_ROW(length, function, ...)                                                           \
    do {                                                                                           \
        ptrdiff_t at_ = 0;                                                                         \
        for (; at_ + LANES <= (length); at_ += LANES)                                              \
            function(__VA_ARGS__, at_, LANES);                                                     \
        if (at_ < (length))                                                                        \
            function(__VA_ARGS__, at_, (length) - at_);                                            \
    } while (0)

ALWAYS_INLINE vector choose(vector_bits mask, vector if_set, vector otherwise)
{
    return (vector)((mask & (vector_bits)if_set) | (~mask & (vector_bits)otherwise));
}

/* exp(x) = scale (1 + rest), where scale is a power of two. Keeping `rest` apart makes exp(x) - 1
 * accurate near 0. A NaN comes through. */
ALWAYS_INLINE vector exp_parts(vector x, vector *scale)
{
    const vector limit = (vector){0} + 87.0f;
    x = choose(x > limit, limit, choose(x < -limit, -limit, x));
    /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
    vector shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
    *scale = (vector)((((vector_bits)shifted + 127) & 0xff) << 23);
    vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vector series = r * (1.0f / 5040) + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    return series * r * r + r;
}

ALWAYS_INLINE vector vector_sigmoid(vector x)
{
    vector scale, rest = exp_parts(-x, &scale);
    return 1.0f / (scale * rest + (scale + 1.0f));
}

ALWAYS_INLINE vector vector_tanh(vector x)
{
    vector scale, rest = exp_parts(x + x, &scale);
    vector exp_minus_one = scale * rest + (scale - 1.0f);
    return exp_minus_one / (exp_minus_one + 2.0f);
}

#endif
