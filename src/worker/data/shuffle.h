/* The order of shuffled samples: a Feistel network, so that any place in it costs no memory.
 * docs/protocol.md defines it for clients. */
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
