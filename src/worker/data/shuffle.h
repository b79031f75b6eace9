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
#ifndef RECURD_WORKER_DATA_SHUFFLE_H
#define RECURD_WORKER_DATA_SHUFFLE_H

#include <stdbool.h>
#include <stdint.h>

#define SHUFFLE_ROUNDS 6

struct shuffle {
    uint64_t count;
    bool in_order;
    int half_bits;
    uint64_t keys[SHUFFLE_ROUNDS];
};

/* `count` is at least 1. */
struct shuffle shuffle_of(uint64_t count, uint64_t seed);
/* `place` is below the count. */
uint64_t shuffle_sample(const struct shuffle *shuffle, uint64_t place);

#endif
