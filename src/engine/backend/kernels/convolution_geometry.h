/* The sizes and ranges that follow from `struct convolution_params`, for every back end. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_CONVOLUTION_GEOMETRY_H
#define RECURD_ENGINE_BACKEND_KERNELS_CONVOLUTION_GEOMETRY_H

#include "engine/backend/kernels/convolution_abi.h"
#include "engine/backend/kernels/dialect.h"

/* Of one sample of x. */
INLINE int32_t count_positions(const struct convolution_params *p)
{
    return p->axes[0].input * p->axes[1].input * p->axes[2].input;
}

/* Of one sample. */
INLINE int32_t count_windows(const struct convolution_params *p)
{
    return p->axes[0].output * p->axes[1].output * p->axes[2].output;
}

INLINE int64_t count_taps(const struct convolution_params *p)
{
    return (int64_t)p->axes[0].size * p->axes[1].size * p->axes[2].size;
}

INLINE int is_depthwise(const struct convolution_params *p)
{
    return p->groups == p->channels && p->groups == p->filters;
}

/* A GPU runs a pass that mixes channels as one such product for each group, in square tiles. */
#define CONVOLUTION_TILE 64

struct convolution_product {
    int32_t rows, columns, depth;
};

INLINE struct convolution_product product_of_pass(const struct convolution_params *p)
{
    int32_t channels = p->channels / p->groups, filters = p->filters / p->groups;
    int32_t taps = (int32_t)count_taps(p), windows = p->batch * count_windows(p);
    struct convolution_product forward = {windows, filters, taps * channels};
    struct convolution_product back = {p->batch * count_positions(p), channels, taps * filters};
    struct convolution_product for_kernel = {taps * channels, filters, windows};
    return p->pass == PASS_CONVOLVE ? forward : (p->pass == PASS_TRANSPOSED ? back : for_kernel);
}

INLINE int64_t tiles_along(int32_t length)
{
    return (length - 1) / CONVOLUTION_TILE + 1;
}

struct index_range {
    int32_t first, end;
};

/* The i below `count` for which start + i step is from 0 up to `length`. */
INLINE struct index_range steps_inside(int32_t start, int32_t step, int32_t count, int32_t length)
{
    struct index_range range = {0, count};
    if (start < 0)
        range.first = (-start - 1) / step + 1;
    if (start + (int64_t)(count - 1) * step >= length)
        range.end = start >= length ? 0 : (length - 1 - start) / step + 1;
    if (range.first > range.end)
        range.first = range.end;
    return range;
}

/* Those of a window's taps that are not padding. */
INLINE struct index_range taps_inside(struct spatial_axis a, int32_t window)
{
    return steps_inside(window * a.stride - a.before, a.dilation, a.size, a.input);
}

/* The windows whose first tap is not after a position, and whose last is not before it. */
INLINE struct index_range windows_around(struct spatial_axis a, int32_t position)
{
    int32_t reach = (a.size - 1) * a.dilation;
    return steps_inside(reach - a.before - position, a.stride, a.output, reach + 1);
}

#endif
