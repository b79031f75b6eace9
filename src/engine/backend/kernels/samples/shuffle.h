/* The order of shuffled samples. It is a permutation of 0 .. count - 1 that is computed for one
 * place at a time, so it takes no memory, and a resumed job can start anywhere in it.
 *
 * A place is split into halves L and R of h bits each, where h is the least number from 3 up with
 * 4^h >= count. Each of the six rounds of a Feistel network then does
 *
 *     (L, R) = (R, L xor (mix(R + key[round]) mod 2^h))
 *
 * where mix is SplitMix64's output function, and the keys come from the seed. A round can be undone
 * whatever mix is, so the network permutes 0 .. 4^h - 1. A result of count or more goes through it
 * again ("cycle walking"), which takes 4^h / count passes on average: at most 4, from 16 samples
 * up. Seed 0 keeps the samples in order. docs/protocol.md defines all this for clients. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_SAMPLES_SHUFFLE_H
#define RECURD_ENGINE_BACKEND_KERNELS_SAMPLES_SHUFFLE_H

#include "engine/backend/kernels/dialect.h"
#include "engine/backend/kernels/samples/abi.h"

INLINE uint64_t shuffle_mix(uint64_t z)
{
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

#ifndef __CUDACC__
/* `count` is at least 1. */
INLINE struct shuffle shuffle_of(uint64_t count, uint64_t seed)
{
    int bits = count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
    struct shuffle shuffle = {count, seed == 0, .half_bits = bits < 6 ? 3 : (bits + 1) / 2};
    for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++)
        shuffle.keys[round] = shuffle_mix(seed + (round + 1) * UINT64_C(0x9e3779b97f4a7c15));
    return shuffle;
}
#endif

/* `place` is below the count. The network permutes a larger range, and its cycle through `place`
 * comes back below the count. */
INLINE uint64_t shuffle_sample(const struct shuffle *shuffle, uint64_t place)
{
    if (shuffle->in_order)
        return place;
    uint64_t mask = (UINT64_C(1) << shuffle->half_bits) - 1;
    do {
        uint64_t left = place >> shuffle->half_bits, right = place & mask;
        UNROLLED
        for (int round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint64_t next = left ^ (shuffle_mix(right + shuffle->keys[round]) & mask);
            left = right;
            right = next;
        }
        place = left << shuffle->half_bits | right;
    } while (place >= shuffle->count);
    return place;
}

#endif
