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

/* Every try of a rejection method takes the element's next block of words. */
#define MAX_GAMMA_TRIES 16
/* So many trials of a binomial are made one by one. */
#define FEW_TRIALS 16.0f
#define MAX_TRIALS 16777216.0f

/* Marsaglia and Tsang's method, for a shape of at least 1: d (1 + t)^3, with t normal. At least 95%
 * of the tries are accepted. */
INLINE float gamma_value(struct random_params *p, uint32_t step, uint32_t element, float shape)
{
    float d = shape - 1.0f / 3.0f;
    ROLLED for (int tries = 0; tries < MAX_GAMMA_TRIES; tries++)
    {
        struct random_words w = random_block(*p, step, element);
        p->draw++;
        float z = normal_value(w.a, w.b, 0), t = z / sqrtf(9.0f * d);
        if (t > -1.0f && logf(1.0f - unit_fraction(w.c)) <=
                             0.5f * z * z + d * (3.0f * (log1pf(t) - t) - t * t * (3.0f + t)))
            return d * (1.0f + t) * (1.0f + t) * (1.0f + t);
    }
    return d;
}

/* It counts how many of n uniform numbers are below the chance. The middle one of those has a beta
 * distribution, and drawing it settles half of them. */
INLINE float binomial_value(struct random_params *p, uint32_t step, uint32_t element, float n,
                            float chance)
{
    float successes = 0.0f;
    ROLLED while (n > FEW_TRIALS)
    {
        float rank = floorf(0.5f * n) + 1.0f, below = gamma_value(p, step, element, rank);
        float middle = below / (below + gamma_value(p, step, element, n - rank + 1.0f));
        successes += middle < chance ? rank : 0.0f;
        n = middle < chance ? n - rank : rank - 1.0f;
        chance = middle < chance ? (chance - middle) / (1.0f - middle) : chance / middle;
    }
    ROLLED for (int trial = 0; trial < (int)n; trial++, p->draw++) successes +=
        unit_fraction(random_block(*p, step, element).a) < chance ? 1.0f : 0.0f;
    return successes;
}

/* NaN for parameters that are out of range. */
INLINE float sampled_value(struct random_params p, uint32_t step, uint32_t element, float a,
                           float b)
{
    if (p.distribution == RANDOM_GAMMA)
        return a >= 1.0f && a < INFINITY ? gamma_value(&p, step, element, a) : NAN;
    if (!(a >= 0.0f && a <= MAX_TRIALS && b >= 0.0f && b <= 1.0f))
        return NAN;
    /* Small chances are the ones that a float holds exactly. */
    float n = floorf(a), rarer = binomial_value(&p, step, element, n, b > 0.5f ? 1.0f - b : b);
    return b > 0.5f ? n - rarer : rarer;
}

#endif
