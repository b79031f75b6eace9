/* Positions in attention's tensors, shared by the GPU kernels and the CPU. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_ATTENTION_H
#define RECURD_ENGINE_BACKEND_KERNELS_ATTENTION_H

#include "engine/backend/kernels/random.h"

/* What a query's largest score starts as. With -infinity, a masked score less it would be NaN. */
#define NO_LARGEST_SCORE (-3.40282347e38f)

struct score_place {
    int64_t sample, head, query, key;
};

struct positions {
    int64_t first, end;
};

INLINE int64_t score_offset(struct score_strides strides, struct score_place at)
{
    return at.sample * strides.sample + at.head * strides.head + at.query * strides.query +
           at.key * strides.key;
}

/* Rows of the query and the output, and of the key and the value. */
INLINE int64_t query_row(const struct attention_params *p, struct score_place at)
{
    return (at.sample * p->queries + at.query) * p->heads + at.head;
}

INLINE int64_t key_row(const struct attention_params *p, struct score_place at)
{
    return (at.sample * p->keys + at.key) * p->key_heads + at.head / (p->heads / p->key_heads);
}

/* The inverse is `queries` further on. */
INLINE int64_t largest_offset(const struct attention_params *p, struct score_place at)
{
    return (at.sample * p->heads + at.head) * 2 * p->queries + at.query;
}

/* Those from `first` up to `end` that lie within `limits`. */
INLINE struct positions positions_within(struct positions limits, int64_t first, int64_t end)
{
    struct positions found = {first > limits.first ? first : limits.first,
                              end < limits.end ? end : limits.end};
    return found;
}

/* Dropout numbers the weights as the operation `dropout` would, if they were a tensor. Element e
 * has word e % 4 of block e / 4, and `draw` takes the bits for which a block has no room. */
struct weight_draws {
    uint32_t block, word, draw;
};

INLINE struct weight_draws weight_draws(const struct attention_params *p, struct score_place at)
{
    uint64_t row =
        (uint64_t)(((at.sample + p->first_sample) * p->heads + at.head) * p->queries + at.query) *
        (uint64_t)p->keys;
    uint64_t element = row + (uint64_t)at.key;
    struct weight_draws draws = {(uint32_t)(element / 4), (uint32_t)(element % 4),
                                 (uint32_t)(row >> 34)};
    return draws;
}

#endif
