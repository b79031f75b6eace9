/* The bfloat16 arithmetic of AVX-512, on vectors whose lanes each hold a pair of such numbers.
 *
 * Not every processor with AVX-512 has it, so these are written as assembly: the compiler must not
 * use the instructions elsewhere. They are reached only by an instruction whose precision is
 * bfloat16, which backend.c offers only where the processor does. */
#ifndef RECURD_ENGINE_BACKEND_CPU_BFLOAT16_H
#define RECURD_ENGINE_BACKEND_CPU_BFLOAT16_H

#include "engine/backend/cpu/vector.h"

#ifdef __AVX512F__
#define HAS_BFLOAT16 1

/* Neighbours become pairs, those of `low` first. Rounding is to the nearest, and ties to even. */
ALWAYS_INLINE vector pair_neighbours(vector low, vector high)
{
    vector pairs;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
    return pairs;
}

/* Each lane of `first` is paired with the same lane of `second`. */
ALWAYS_INLINE vector pair_lanes(vector first, vector second)
{
    const vector_bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const vector_bits places = lanes | (lanes + 16) << 16;
    return (vector)_mm512_permutexvar_epi16((__m512i)places,
                                            (__m512i)pair_neighbours(first, second));
}

/* `sum` plus the two products of `left`'s pair with each of `right`'s. */
ALWAYS_INLINE vector add_pair_products(vector sum, float left, vector right)
{
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(_mm512_set1_ps(left)), "v"(right));
    return sum;
}
#else
#define HAS_BFLOAT16 0
#endif

#endif
