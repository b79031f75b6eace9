/* The labels and both lengths are drawn from one range. */
#include "cases.h"

#define N NUMBER_ATTRIBUTE

struct op_case *add_ctc_cases(struct op_case *end)
{
    ADD("ctc_loss", 2, {SHAPE(1, 1, 2), IDS(1, 1)}, {N("blank", 1)}, .spread = 4);
    ADD("ctc_loss", 2, {SHAPE(3, 9, 4), IDS(3, 4)}, .spread = 4, .ids = {1, 3});
    ADD("ctc_loss", 2, {SHAPE(2, 40, 37), IDS(2, 16)}, {N("blank", 2)}, .spread = 9,
        .ids = {3, 36});
    ADD("ctc_loss", 2, {SHAPE(2, 170, 9), IDS(2, 130)}, .spread = 4, .ids = {1, 8});
    ADD("ctc_loss", 3, {SHAPE(9, 7, 5), IDS(9, 3), IDS(9)}, {N("blank", -1)}, .spread = 4,
        .ids = {0, 3});
    ADD("ctc_loss", 3, {SHAPE(5, 300, 10), IDS(5, 8), IDS(5)}, {N("blank", -1)}, .spread = 4,
        .ids = {0, 8});
    ADD("ctc_loss", 4, {SHAPE(24, 6, 7), IDS(24, 8), IDS(24), IDS(24)},
        {N("blank", 6), N("zero_infinity", 1)}, .spread = 4, .ids = {0, 5});
    for (int keeps = 0; keeps < 2; keeps++)
        ADD("ctc_greedy_decode", 1 + keeps, {SHAPE(9, 12, 3), IDS(9)},
            {N("blank", keeps), N("keep_repeats", keeps)}, .ids = {0, 12}, .is_flat = true);
    ADD("ctc_beam_decode", 1, {SHAPE(2, 1, 1)}, {N("beam_width", 3)}, .is_flat = true);
    ADD("ctc_beam_decode", 2, {SHAPE(7, 9, 5), IDS(7)}, {N("beam_width", 1)}, .spread = 4,
        .ids = {0, 9}, .is_flat = true);
    ADD("ctc_beam_decode", 1, {SHAPE(3, 4, 3)},
        {N("beam_width", 100), N("top_paths", 9), N("blank", -1)}, .spread = 4, .is_flat = true);
    /* With few classes and a narrow beam, prefixes leave it and come back. */
    ADD("ctc_beam_decode", 2, {SHAPE(12, 30, 3), IDS(12)},
        {N("beam_width", 5), N("top_paths", 5), N("blank", 1)}, .spread = 5, .ids = {20, 30},
        .is_flat = true);
    return end;
}
