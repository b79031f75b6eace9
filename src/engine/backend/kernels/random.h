/* Random numbers: Philox 4x32-10, keyed by seed and stream, counted by step, draw and element. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_RANDOM_H
#define RECURD_ENGINE_BACKEND_KERNELS_RANDOM_H

#include "engine/backend/kernels/abi.h"
#include "engine/backend/kernels/dialect.h"

#define TWO_PI 6.28318531f

/* Those of elements 4 `block` to 4 `block` + 3. */
struct random_words {
    uint32_t a, b, c, d;
};

INLINE struct random_words random_block(struct random_params p, uint32_t step, uint32_t block)
{
    struct random_words w = {block, step, p.draw, 0};
    for (int pass = 0; pass < 10; pass++) {
        uint64_t first = (uint64_t)0xd2511f53u * w.a, second = (uint64_t)0xcd9e8d57u * w.c;
        w.a = (uint32_t)(second >> 32) ^ w.b ^ p.seed;
        w.b = (uint32_t)second;
        w.c = (uint32_t)(first >> 32) ^ w.d ^ p.stream;
        w.d = (uint32_t)first;
        p.seed += 0x9e3779b9u;
        p.stream += 0xbb67ae85u;
    }
    return w;
}

/* In [0, 1). */
INLINE float unit_fraction(uint32_t word)
{
    return (float)(int32_t)(word >> 8) * (1.0f / 16777216.0f);
}

INLINE float masked_value(float rate, uint32_t word, float x)
{
    return unit_fraction(word) < rate ? 0.0f : x / (1.0f - rate);
}

/* Box and Muller's method makes two numbers of two words. */
INLINE float normal_value(uint32_t first, uint32_t second, uint32_t which)
{
    float angle = TWO_PI * unit_fraction(second);
    return sqrtf(-2.0f * logf(1.0f - unit_fraction(first))) * (which ? sinf(angle) : cosf(angle));
}

/* `x` is what a mask applies to. */
INLINE float random_value(struct random_params p, uint32_t step, uint32_t element, float x)
{
    struct random_words w = random_block(p, step, element / 4);
    uint32_t first = element & 2 ? w.c : w.a, second = element & 2 ? w.d : w.b;
    if (p.distribution == RANDOM_NORMAL)
        return normal_value(first, second, element & 1);
    uint32_t word = element & 1 ? second : first;
    return p.distribution == RANDOM_MASK ? masked_value(p.rate, word, x) : unit_fraction(word);
}

INLINE float random_uniform(uint32_t seed, uint32_t stream, uint32_t step, uint32_t element)
{
    struct random_params p = {RANDOM_UNIFORM, 0.0f, seed, stream, 0, 0};
    return random_value(p, step, element, 0.0f);
}

#endif
