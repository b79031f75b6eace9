/* The loops in which the fake CUDA spends its time, written so that a compiler vectorises them. */
#include <math.h>
#include <string.h>

#include "core/sim.h"

#define PARTIAL_SUMS 8

/* TF32 keeps 10 of a float's 23 fraction bits. */
static float round_to_tf32(float value)
{
    if (isnan(value))
        return value;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0x1000) & ~UINT32_C(0x1fff);
    memcpy(&value, &bits, sizeof bits);
    return value;
}

float sim_dot(const float *a, const float *b, size_t count, bool tf32)
{
    float partial[PARTIAL_SUMS] = {0}, sum = 0;
    size_t i = 0;
    for (; !tf32 && i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)
        for (size_t lane = 0; lane < PARTIAL_SUMS; lane++)
            partial[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sum += tf32 ? round_to_tf32(a[i]) * round_to_tf32(b[i]) : a[i] * b[i];
    for (size_t lane = 0; lane < PARTIAL_SUMS; lane++)
        sum += partial[lane];
    return sum;
}

void sim_add_scaled(float *restrict sum, float scale, const float *restrict values, size_t count,
                    bool tf32)
{
    if (tf32) {
        for (size_t i = 0; i < count; i++)
            sum[i] += round_to_tf32(scale) * round_to_tf32(values[i]);
    } else {
        for (size_t i = 0; i < count; i++)
            sum[i] += scale * values[i];
    }
}

/* Each step is one-to-one, so a change to any single word changes the result. */
static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ (hash >> 32);
}

uint64_t sim_fingerprint(const void *memory, size_t bytes)
{
    if (!memory)
        return 0;
    const unsigned char *data = memory;
    uint64_t hash = bytes, word;
    size_t at = 0;
    for (; at + sizeof word <= bytes; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        hash = mix(hash, word);
    }
    for (; at < bytes; at++)
        hash = mix(hash, data[at]);
    return hash;
}
