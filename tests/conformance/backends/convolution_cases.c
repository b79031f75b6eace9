#include "cases.h"

#define PAIR(x, kernel)                                                                            \
    2,                                                                                             \
    {                                                                                              \
        x, kernel                                                                                  \
    }
#define BIASED(x, kernel, count)                                                                   \
    3,                                                                                             \
    {                                                                                              \
        x, kernel, SHAPE(count)                                                                    \
    }
#define PADDING(word) TEXT_ATTRIBUTE("padding", word)
#define STRIDES(...) INTEGERS_ATTRIBUTE("strides", __VA_ARGS__)
#define DILATIONS(...) INTEGERS_ATTRIBUTE("dilations", __VA_ARGS__)
#define PADS(...) INTEGERS_ATTRIBUTE("pads", __VA_ARGS__)
#define SIZES(...) INTEGERS_ATTRIBUTE("sizes", __VA_ARGS__)
#define GROUPS(count) NUMBER_ATTRIBUTE("groups", count)

static struct op_case *add_convolutions(struct op_case *end)
{
    ADD("conv", BIASED(SHAPE(2, 7, 6, 3), SHAPE(3, 2, 3, 5), 5), .spread = 1);
    ADD("conv", PAIR(SHAPE(2, 7, 6, 1), SHAPE(3, 3, 1, 18)), .attributes = {PADDING("same")});
    ADD("conv", PAIR(SHAPE(1, 8, 9, 5), SHAPE(2, 3, 5, 4)),
        .attributes = {PADDING("same"), STRIDES(3, 2), DILATIONS(1, 2)});
    ADD("conv", PAIR(SHAPE(2, 4, 5, 3, 2), SHAPE(2, 3, 2, 2, 3)),
        .attributes = {PADDING("causal"), STRIDES(1, 2, 1), DILATIONS(2, 1, 1)});
    /* Some windows hold only padding, and some positions are in no window. */
    ADD("conv", BIASED(SHAPE(2, 1, 8, 2), SHAPE(2, 2, 2, 3), 3),
        .attributes = {PADS(3, 2, 0, 1), STRIDES(1, 3)});
    ADD("conv", PAIR(SHAPE(2, 3, 4, 3), SHAPE(1, 1, 3, 4)), .attributes = {STRIDES(2, 1)});
    /* Groups; several cuts of the columns; one filter; enough work for threads and slices. */
    ADD("conv", BIASED(SHAPE(2, 5, 4, 6), SHAPE(2, 2, 2, 9), 9), .attributes = {PADDING("same")});
    ADD("conv", PAIR(SHAPE(1, 6, 2), SHAPE(3, 1, 34)), .spread = 1);
    ADD("conv", BIASED(SHAPE(1, 6, 70), SHAPE(3, 70, 67), 67), .attributes = {PADDING("same")});
    ADD("conv", BIASED(SHAPE(2, 5, 5, 25), SHAPE(3, 3, 25, 1), 1), .spread = 1);
    ADD("conv", PAIR(SHAPE(1, 29, 28, 6), SHAPE(3, 3, 6, 17)), .attributes = {PADDING("same")});
    /* Enough channels to be read in place: with groups, with strides, with several cuts of the
     * taps, with more padding than a window spans, and in slices. */
    ADD("conv", BIASED(SHAPE(2, 5, 18), SHAPE(2, 9, 38), 38), .attributes = {PADDING("causal")});
    ADD("conv", PAIR(SHAPE(1, 5, 7, 8), SHAPE(2, 3, 8, 41)),
        .attributes = {PADDING("same"), STRIDES(2, 3)});
    ADD("conv", BIASED(SHAPE(1, 3, 4, 3, 8), SHAPE(3, 2, 3, 8, 9), 9),
        .attributes = {PADDING("same"), DILATIONS(1, 2, 1)});
    ADD("conv", PAIR(SHAPE(1, 4, 11), SHAPE(2, 11, 8)), .attributes = {PADS(3, 4)});
    ADD("conv", PAIR(SHAPE(3, 270, 9), SHAPE(2, 9, 10)), .attributes = {DILATIONS(3)});
    /* Depthwise: plain, with a multiplier, wider than a band, and in slices. */
    ADD("conv", BIASED(SHAPE(2, 6, 7, 5), SHAPE(3, 2, 1, 5), 5),
        .attributes = {PADDING("same"), STRIDES(1, 2), DILATIONS(2, 1)});
    ADD("conv", BIASED(SHAPE(2, 3, 4, 3, 3), SHAPE(2, 2, 2, 1, 6), 6), .spread = 1);
    ADD("conv", PAIR(SHAPE(1, 5, 83), SHAPE(2, 1, 83)), .attributes = {PADDING("causal")});
    ADD("conv", PAIR(SHAPE(3, 270, 9), SHAPE(5, 1, 9)), .attributes = {DILATIONS(3)});

    ADD("conv_transpose", BIASED(SHAPE(2, 5, 3), SHAPE(3, 4, 3), 4), .attributes = {STRIDES(2)});
    ADD("conv_transpose", PAIR(SHAPE(2, 3, 4, 5), SHAPE(3, 2, 2, 5)),
        .attributes = {STRIDES(2, 3), DILATIONS(1, 2), PADS(1, 2, 0, -2)});
    ADD("conv_transpose", BIASED(SHAPE(1, 2, 3, 2, 4), SHAPE(2, 2, 3, 3, 4), 6),
        .attributes = {STRIDES(3, 1, 2), GROUPS(2)});
    ADD("conv_transpose", BIASED(SHAPE(2, 4, 8), SHAPE(3, 9, 8), 9), .attributes = {PADS(3, -2)});
    ADD("conv_transpose", BIASED(SHAPE(2, 4, 3, 5), SHAPE(2, 3, 1, 5), 5),
        .attributes = {STRIDES(2, 2), PADS(0, 1, 1, 1), GROUPS(5)});
    return end;
}

struct op_case *add_convolution_cases(struct op_case *end)
{
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "max_pool" : "average_pool";
        ADD(name, 1, {SHAPE(2, 6, 7, 3)}, .attributes = {SIZES(2, 3)});
        ADD(name, 1, {SHAPE(2, 5, 6, 2)},
            .attributes = {SIZES(3, 4), STRIDES(2, 1), PADDING("same")}, .centre = -1);
        ADD(name, 1, {SHAPE(1, 4, 3, 5, 2)},
            .attributes = {SIZES(2, 2, 2), STRIDES(1, 2, 3), PADS(1, 0, 1, 1, 0, 1)});
        ADD(name, 1, {SHAPE(1, 4, 70)}, .attributes = {SIZES(2)});
        ADD(name, 1, {SHAPE(2, 4, 2)}, .attributes = {SIZES(40), STRIDES(3), PADDING("same")});
    }
    return add_convolutions(end);
}
