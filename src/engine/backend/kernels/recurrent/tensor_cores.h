/* Products on the tensor cores of Ampere and later cards.
 *
 * A fragment has TILE lines of 8 words. A word is one term in TF32, or two of 16 bits.
 * It lies in memory as the mma instruction wants it in registers: with g = lane / 4 and
 * t = lane % 4, a lane's quad has the words (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4).
 * A warp multiplies a fragment of rows by one of columns. Each lane keeps the sums of rows g and
 * g + 8 by columns 2t and 2t + 1, and then those of columns 2t + 8 and 2t + 9. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_TENSOR_CORES_H
#define RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_TENSOR_CORES_H

#include "engine/backend/kernels/recurrent/gates.h"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

#define WARP_LANES 32
#define FRAGMENT_WORDS 8

union float_bits {
    float value;
    uint32_t bits;
};

INLINE uint32_t bits_of_float(float value)
{
    union float_bits both = {value};
    return both.bits;
}

INLINE float float_of_bits(uint32_t bits)
{
    union float_bits both;
    both.bits = bits;
    return both.value;
}

/* To the nearest, with ties to even. */
INLINE float without_low_bits(float value, int dropped)
{
    uint32_t bits = bits_of_float(value), low = (1u << dropped) - 1;
    return value != value ? value : float_of_bits((bits + low / 2 + (bits >> dropped & 1)) & ~low);
}

INLINE uint16_t float16_bits(float value)
{
#ifdef __CUDACC__
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    union {
        _Float16 value;
        uint16_t bits;
    } both = {(_Float16)value};
    return both.bits;
#endif
}

INLINE int terms_in_a_word(int factors)
{
    return factors >= FACTORS_BFLOAT16 ? 2 : 1;
}

INLINE int32_t word_offset(int line, int32_t word)
{
    return word / FRAGMENT_WORDS * TILE * FRAGMENT_WORDS + (line % 8 * 4 + word % 4) * 4 +
           word / 4 % 2 * 2 + line / 8;
}

/* The terms run on from one fragment to the next. */
INLINE void store_in_fragments(int factors, GLOBAL float *fragments, int line, int32_t term,
                               float value)
{
    if (terms_in_a_word(factors) == 1)
        fragments[word_offset(line, term)] = without_low_bits(value, 13);
    else
        ((GLOBAL uint16_t *)fragments)[2 * word_offset(line, term / 2) + term % 2] =
            factors == FACTORS_FLOAT16
                ? float16_bits(value)
                : (uint16_t)(bits_of_float(without_low_bits(value, 16)) >> 16);
}

#ifdef __CUDACC__

/* A lane's share. */
struct fragment {
    struct quad words;
};

INLINE struct fragment load_fragment(const GLOBAL struct quad *at, int lane)
{
    struct fragment loaded = {at[lane]};
    return loaded;
}

#define MMA(shape, type)                                                                           \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                   \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
                 : "r"(bits_of_float(rows.words.at[0])), "r"(bits_of_float(rows.words.at[1])),     \
                   "r"(bits_of_float(rows.words.at[2])), "r"(bits_of_float(rows.words.at[3])),     \
                   "r"(bits_of_float(columns.words.at[half])),                                     \
                   "r"(bits_of_float(columns.words.at[half + 2])))

INLINE void add_fragments(int factors, float *sums, struct fragment rows, struct fragment columns,
                          int lane)
{
#if __CUDA_ARCH__ >= 800
    UNROLLED
    for (int half = 0; half < 2; half++, sums += 4) {
        if (factors == FACTORS_BFLOAT16)
            MMA("m16n8k16", "bf16");
        else if (factors == FACTORS_FLOAT16)
            MMA("m16n8k16", "f16");
        else
            MMA("m16n8k8", "tf32");
    }
#endif
}

#else

/* On the host each lane reads all that it needs. */
struct fragment {
    const float *words;
};

INLINE struct fragment load_fragment(const struct quad *at, int lane)
{
    (void)lane;
    return (struct fragment){at->at};
}

INLINE float stored_term(int factors, struct fragment fragment, int line, int term)
{
    if (terms_in_a_word(factors) == 1)
        return fragment.words[word_offset(line, term)];
    union {
        uint16_t bits;
        _Float16 value;
    } both = {((const uint16_t *)fragment.words)[2 * word_offset(line, term / 2) + term % 2]};
    return factors == FACTORS_FLOAT16 ? (float)both.value
                                      : float_of_bits((uint32_t)both.bits << 16);
}

INLINE void add_fragments(int factors, float *sums, struct fragment rows, struct fragment columns,
                          int lane)
{
    for (int i = 0; i < 8; i++)
        for (int term = 0; term < FRAGMENT_WORDS * terms_in_a_word(factors); term++)
            sums[i] += stored_term(factors, rows, lane / 4 + i / 2 % 2 * 8, term) *
                       stored_term(factors, columns, i / 4 * 8 + lane % 4 * 2 + i % 2, term);
}

#endif

// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
#endif
