#include "worker/data/shuffle.h"

#include "base/util.h"

static uint64_t mix(uint64_t z)
{
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

struct shuffle shuffle_of(uint64_t count, uint64_t seed)
{
    int bits = count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
    struct shuffle shuffle = {count, seed == 0, .half_bits = GREATER(3, DIVIDE_UP(bits, 2))};
    for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++)
        shuffle.keys[round] = mix(seed + (round + 1) * UINT64_C(0x9e3779b97f4a7c15));
    return shuffle;
}

/* The network permutes a larger range. Its cycle through `place` comes back below the count. */
uint64_t shuffle_sample(const struct shuffle *shuffle, uint64_t place)
{
    if (shuffle->in_order)
        return place;
    uint64_t mask = (UINT64_C(1) << shuffle->half_bits) - 1;
    do {
        uint64_t left = place >> shuffle->half_bits, right = place & mask;
        for (int round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint64_t next = left ^ (mix(right + shuffle->keys[round]) & mask);
            left = right;
            right = next;
        }
        place = left << shuffle->half_bits | right;
    } while (place >= shuffle->count);
    return place;
}
