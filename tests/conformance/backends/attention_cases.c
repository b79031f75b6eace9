/* Sizes on both sides of the CPU's panels and blocks, and of a GPU's tiles. */
#include "cases.h"

#define N NUMBER_ATTRIBUTE
#define QKV(batch, queries, keys, heads, key_heads, width, value_width)                            \
    SHAPE(batch, queries, heads, width), SHAPE(batch, keys, key_heads, width),                     \
        SHAPE(batch, keys, key_heads, value_width)
#define DROPOUT N("dropout", 0.3), N("seed", 11), N("stream", 2)
#define BIAS_IS_FIXED .fixed_inputs = 8

static struct op_case *add_plain_cases(struct op_case *end)
{
    ADD("attention", 3, {QKV(1, 1, 2, 1, 1, 1, 1)}, .spread = 4);
    ADD("attention", 3, {QKV(2, 3, 1, 2, 2, 3, 2)}, .fixed_inputs = 3);
    ADD("attention", 3, {QKV(2, 5, 7, 3, 3, 4, 6)}, .spread = 4);
    ADD("attention", 3, {QKV(2, 5, 7, 4, 2, 4, 3)}, {N("scale", 30)}, .fixed_inputs = 2);
    ADD("attention", 3, {QKV(1, 33, 70, 2, 1, 35, 37)}, .spread = 4);
    ADD("attention", 3, {QKV(3, 64, 64, 4, 4, 8, 16)}, {N("causal", 1)}, .spread = 4);
    ADD("attention", 3, {QKV(1, 70, 131, 1, 1, 2, 3)}, {N("causal", 1)}, .spread = 6);
    ADD("attention", 3, {QKV(1, 99, 20, 2, 1, 2, 2)}, {N("window", 3)}, .spread = 4);
    ADD("attention", 3, {QKV(1, 140, 140, 1, 1, 3, 1)}, {N("causal", 1), N("window", 70)},
        .spread = 4, .fixed_inputs = 1);
    ADD("attention", 3, {QKV(2, 5, 6, 2, 1, 3, 3)}, {N("soft_cap", 1.5), N("causal", 1)},
        .spread = 4);
    ADD("attention", 3, {SHAPE(1, 4, 2, 3), SHAPE(3, 5, 2, 3), SHAPE(3, 5, 2, 2)}, .spread = 4);
    return end;
}

struct op_case *add_attention_cases(struct op_case *end)
{
    end = add_plain_cases(end);
    const struct shape biases[] = {SHAPE(2, 4, 9, 6), SHAPE(1, 4, 9, 6), SHAPE(2, 1, 9, 6),
                                   SHAPE(1, 1, 1, 6)};
    for (size_t i = 0; i < COUNT_OF(biases); i++)
        ADD("attention", 4, {QKV(2, 9, 6, 4, 2, 3, 2), biases[i]}, .spread = 4);
    ADD("attention", 4, {QKV(3, 40, 67, 2, 2, 5, 3), SHAPE(1, 2, 40, 67)}, {N("causal", 1)},
        .spread = 4, .fixed_inputs = 7);
    ADD("attention", 5, {QKV(2, 34, 68, 2, 1, 4, 4), SHAPE(2, 1, 34, 1), COUNTER}, {DROPOUT},
        .spread = 4, .ids = {5, 9}, BIAS_IS_FIXED);
    ADD("attention", 5, {QKV(2, 34, 67, 1, 1, 2, 2), SHAPE(1, 1, 1, 1), COUNTER},
        {DROPOUT, N("window", 30)}, .spread = 4, .ids = {5, 9}, BIAS_IS_FIXED);
    /* With so few keys, some queries see none. */
    const struct shape masks[] = {IDS(4, 1, 1, 4), IDS(4, 1, 7, 1), IDS(4, 2, 7, 4),
                                  IDS(1, 1, 7, 4), IDS(4, 2, 7, 1), IDS(4, 2, 1, 1)};
    for (size_t i = 0; i < COUNT_OF(masks); i++)
        ADD("attention", 6, {QKV(4, 7, 4, 2, 1, 3, 2), SHAPE(1, 2, 7, 4), COUNTER, masks[i]},
            {DROPOUT}, .spread = 4, .ids = {0, 1});
    const struct shape long_masks[] = {IDS(3, 1, 1, 75), IDS(1, 1, 1, 75), IDS(3, 1, 41, 1),
                                       IDS(3, 1, 41, 75)};
    for (size_t i = 0; i < COUNT_OF(long_masks); i++)
        ADD("attention", 6,
            {QKV(3, 41, 75, 2, 2, 3, 2), SHAPE(3, 1, 1, 75), COUNTER, long_masks[i]},
            {N("causal", i == 0), DROPOUT}, .spread = 4, .ids = {0, 1});
    return end;
}
