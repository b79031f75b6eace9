/* Operations that tell the lanes of a vector apart. */
#ifndef RECURD_ENGINE_BACKEND_CPU_LANES_H
#define RECURD_ENGINE_BACKEND_CPU_LANES_H

#include "engine/backend/cpu/vector.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Each of these lanes is a pair of the usual ones, of which the even one is the low half. */
typedef uint64_t vector_pairs __attribute__((vector_size(sizeof(vector))));

ALWAYS_INLINE vector_bits lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vector_bits lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* As `load`, but missing lanes read as `padding`. */
ALWAYS_INLINE vector load_padded(const float *from, ptrdiff_t count, float padding)
{
    if (count == LANES || padding == 0)
        return load(from, count);
    return choose(lane_numbers() < (int32_t)count, load(from, count), (vector){0} + padding);
}

/* Lane i gets lane i ^ distance. */
ALWAYS_INLINE vector swap_lanes(vector x, const int distance)
{
#ifdef __clang__
    return __builtin_shufflevector(x, lane_numbers() ^ distance);
#else
    return __builtin_shuffle(x, lane_numbers() ^ distance);
#endif
}

/* The whole products of the low halves. */
ALWAYS_INLINE vector_pairs multiply_low_halves(vector_pairs x, vector_pairs y)
{
#if defined(__AVX512F__)
    return (vector_pairs)_mm512_mul_epu32((__m512i)x, (__m512i)y);
#elif defined(__AVX2__)
    return (vector_pairs)_mm256_mul_epu32((__m256i)x, (__m256i)y);
#elif defined(__SSE2__)
    return (vector_pairs)_mm_mul_epu32((__m128i)x, (__m128i)y);
#elif defined(__aarch64__)
    return (vector_pairs)vmull_u32(vmovn_u64((uint64x2_t)x), vmovn_u64((uint64x2_t)y));
#else
    return (x & UINT32_MAX) * (y & UINT32_MAX);
#endif
}

#endif
