/* Vectors as wide as the instruction set being compiled for, and the gate functions on them. */
#ifndef RECURD_ENGINE_BACKEND_CPU_VECTOR_H
#define RECURD_ENGINE_BACKEND_CPU_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES ((ptrdiff_t)16)
#define REGISTERS 32
#define ISA_NAME "AVX-512"
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES ((ptrdiff_t)8)
#define REGISTERS 16
#define ISA_NAME "AVX2 with FMA"
#elif defined(__aarch64__)
#include <arm_neon.h>
#define LANES ((ptrdiff_t)4)
#define REGISTERS 32
#define ISA_NAME "NEON"
#else
#define LANES ((ptrdiff_t)4)
#define REGISTERS 16
#define ISA_NAME "portable code"
#endif

#define CACHE_LINE_FLOATS ((ptrdiff_t)16)
#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t vector_bits __attribute__((vector_size(LANES * sizeof(float))));
typedef vector unaligned_vector __attribute__((aligned(sizeof(float)), may_alias));

#if defined(__AVX512F__)
ALWAYS_INLINE vector load_part(const float *from, ptrdiff_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

ALWAYS_INLINE void store_part(float *to, vector value, ptrdiff_t count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
}
#elif defined(__AVX2__)
ALWAYS_INLINE __m256i first_lanes(ptrdiff_t count)
{
    return (__m256i)((vector_bits){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

ALWAYS_INLINE vector load_part(const float *from, ptrdiff_t count)
{
    return _mm256_maskload_ps(from, first_lanes(count));
}

/* A masked store is very slow on some processors. */
ALWAYS_INLINE void store_part(float *to, vector value, ptrdiff_t count)
{
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(value, 1);
    }
    if (count & 2) {
        memcpy(to + (count & 4), &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        to[count - 1] = rest[0];
}
#else
ALWAYS_INLINE vector load_part(const float *from, ptrdiff_t count)
{
    return (vector){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

ALWAYS_INLINE void store_part(float *to, vector value, ptrdiff_t count)
{
    to[0] = value[0];
    if (count > 1)
        to[1] = value[1];
    if (count > 2)
        to[2] = value[2];
}
#endif

/* `count` is LANES, or fewer (but not 0) at the end of a row; missing lanes read as 0. */
ALWAYS_INLINE vector load(const float *from, ptrdiff_t count)
{
    if (count != LANES)
        return load_part(from, count);
    return *(const unaligned_vector *)from;
}

ALWAYS_INLINE void store(float *to, vector value, ptrdiff_t count)
{
    if (count == LANES)
        *(unaligned_vector *)to = value;
    else
        store_part(to, value, count);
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

ALWAYS_INLINE void copy_lanes(float *to, const float *from, ptrdiff_t at, ptrdiff_t count)
{
    store(to + at, load(from + at, count), count);
}

ALWAYS_INLINE void prefetch_row(const float *row, ptrdiff_t width)
{
    for (ptrdiff_t j = 0; j < width; j += CACHE_LINE_FLOATS)
        __builtin_prefetch(row + j);
}

ALWAYS_INLINE float sum_of_lanes(vector x)
{
#ifdef __AVX512F__
    return _mm512_reduce_add_ps(x);
#else
    float sum = (x[0] + x[2]) + (x[1] + x[3]);
    for (int lane = 4; lane < LANES; lane += 4)
        sum += (x[lane] + x[lane + 2]) + (x[lane + 1] + x[lane + 3]);
    return sum;
#endif
}

ALWAYS_INLINE vector choose(vector_bits mask, vector if_set, vector otherwise)
{
    return (vector)((mask & (vector_bits)if_set) | (~mask & (vector_bits)otherwise));
}

/* A NaN comes through. */
ALWAYS_INLINE vector clamp_magnitude(vector x, float bound)
{
    const vector limit = (vector){0} + bound;
#if defined(__AVX512F__)
    return _mm512_min_ps(limit, _mm512_max_ps(-limit, x));
#elif defined(__AVX2__)
    return _mm256_min_ps(limit, _mm256_max_ps(-limit, x));
#elif defined(__aarch64__)
    return vminq_f32(limit, vmaxq_f32(-limit, x));
#else
    return choose(x > limit, limit, choose(x < -limit, -limit, x));
#endif
}

/* Returns the integer nearest to x, and sets `power` to 2 to that power. */
ALWAYS_INLINE vector round_exponent(vector x, vector *power)
{
    typedef uint32_t words __attribute__((vector_size(sizeof x)));
    /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits; 127 is the exponent's bias. */
    const float shift = 12582912.0f + 127;
    vector shifted = x + shift;
    *power = (vector)((words)shifted << 23);
    return shifted - shift;
}

/* exp(x) = scale (1 + rest), where scale is a power of two. Keeping `rest` apart makes exp(x) - 1
 * accurate near 0. A NaN comes through. */
ALWAYS_INLINE vector exp_parts(vector x, vector *scale)
{
    x = clamp_magnitude(x, 87.0f);
    vector n = round_exponent(x * 1.44269504f, scale);
    vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vector series = r * (1.0f / 5040) + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    return series * r * r + r;
}

/* exp(rate x) = scale (even + odd) / (even - odd), by Pade's approximant of degree 3. The gate
 * functions divide anyway, so this division costs them nothing. `rate` is a constant power of two.
 */
struct exp_ratio {
    vector scale, even, odd;
};

ALWAYS_INLINE struct exp_ratio exp_ratio(vector x, float rate)
{
    struct exp_ratio e;
    x = clamp_magnitude(x, 86.0f / rate);
    vector r = x - round_exponent(x * (rate * 1.44269504f), &e.scale) * (0.693147181f / rate);
    vector square = r * r;
    e.even = square * (rate * rate / 10) + 1.0f;
    e.odd = (square * (rate * rate * rate / 120) + rate / 2) * r;
    return e;
}

ALWAYS_INLINE vector vector_sigmoid(vector x)
{
    struct exp_ratio e = exp_ratio(x, 1);
    vector above = e.scale * (e.even + e.odd);
    return above / (above + (e.even - e.odd));
}

/* In this form it is accurate near 0, where the scale is 1. */
ALWAYS_INLINE vector vector_tanh(vector x)
{
    struct exp_ratio e = exp_ratio(x, 2);
    vector less = e.scale - 1.0f, more = e.scale + 1.0f;
    return (less * e.even + more * e.odd) / (more * e.even + less * e.odd);
}

#endif
