/* Positions, and work along one line of a tensor, shared by the GPU kernels and the CPU. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_LINES_H
#define RECURD_ENGINE_BACKEND_KERNELS_LINES_H

#include "engine/backend/kernels/scalar.h"

/* Where an input has what the output has at `element`. */
INLINE int32_t strided_source(const struct strided_params *p, int input, int32_t element)
{
    int32_t at = 0;
    for (int axis = p->rank - 1; axis > 0; axis--) {
        at += element % p->dims[axis] * p->strides[input][axis];
        element /= p->dims[axis];
    }
    return at + element * p->strides[input][0];
}

/* The same for windows; -1 where they are filled. */
INLINE int64_t window_source(struct window_params p, int32_t element)
{
    int32_t row = element / p.inner, window = row / p.width;
    int64_t position =
        p.start + (int64_t)(window % p.count) * p.stride + (int64_t)(row % p.width) * p.dilation;
    if (position < 0 || position >= p.length)
        return -1;
    return ((int64_t)(window / p.count) * p.length + position) * p.inner + element % p.inner;
}

/* -1 for an id that is out of range. */
INLINE int32_t id_position(struct lookup_params p, int32_t id)
{
    id += id < 0 && p.from_end ? p.length : 0;
    return id >= 0 && id < p.length ? id : -1;
}

INLINE float reduction_start(int reduction)
{
    if (reduction != REDUCE_MAX && reduction != REDUCE_MIN)
        return truth(reduction == REDUCE_PRODUCT);
    return reduction == REDUCE_MAX ? -INFINITY : INFINITY;
}

INLINE float reduction_step(int reduction, float so_far, float x)
{
    if (reduction == REDUCE_SQUARES)
        return so_far + x * x;
    if (reduction == REDUCE_SUM || reduction == REDUCE_PRODUCT)
        return reduction == REDUCE_SUM ? so_far + x : so_far * x;
    return reduction == REDUCE_MAX ? larger(so_far, x) : smaller(so_far, x);
}

/* Lines are numbered over [outer, inner], and their elements are `inner` apart. */
INLINE int64_t line_start(int32_t line, int32_t length, int32_t inner)
{
    return (int64_t)(line / inner) * length * inner + line % inner;
}

INLINE void scan_line(struct axis_params p, GLOBAL float *out, const GLOBAL float *x)
{
    float so_far = reduction_start(p.reduction);
    for (int64_t i = 0; i < p.length; i++) {
        int64_t at = (p.reverse ? p.length - 1 - i : i) * p.inner;
        float next = reduction_step(p.reduction, so_far, x[at]);
        out[at] = p.exclusive ? so_far : next;
        so_far = next;
    }
}

/* A NaN is larger than any number. */
INLINE int exceeds(float x, float y)
{
    return x > y || (x != x && y == y);
}

INLINE int32_t extreme_of_integers(struct axis_params p, const GLOBAL int32_t *x)
{
    int32_t best = x[0], position = 0;
    for (int32_t i = 1; i < p.length; i++) {
        int32_t value = x[(int64_t)i * p.inner];
        if (p.reduction == REDUCE_MAX ? value > best : value < best) {
            position = i;
            best = value;
        }
    }
    return position;
}

/* The first of the largest, or of the smallest; the first NaN, if there is one. */
INLINE int32_t extreme_of_line(struct axis_params p, const GLOBAL float *x)
{
    if (p.on_integers)
        return extreme_of_integers(p, (const GLOBAL int32_t *)x);
    float sign = p.reduction == REDUCE_MAX ? 1.0f : -1.0f, best = sign * x[0];
    int32_t position = 0;
    for (int32_t i = 1; i < p.length; i++) {
        float value = sign * x[(int64_t)i * p.inner];
        position = exceeds(value, best) ? i : position;
        best = exceeds(value, best) ? value : best;
    }
    return position;
}

INLINE int ranks_after(struct row_params p, const GLOBAL float *row, int32_t a, int32_t b)
{
    const GLOBAL int32_t *whole = (const GLOBAL int32_t *)row;
    if (p.on_integers)
        return whole[b] > whole[a] || (whole[b] == whole[a] && a > b);
    return exceeds(row[b], row[a]) || (!exceeds(row[a], row[b]) && a > b);
}

/* Puts a position at or below `slot` of a heap whose root ranks last. */
INLINE void sink(struct row_params p, GLOBAL int32_t *heap, int32_t size, const GLOBAL float *row,
                 int64_t slot, int32_t position)
{
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
        child += child + 1 < size && ranks_after(p, row, heap[child + 1], heap[child]);
        if (!ranks_after(p, row, heap[child], position))
            break;
        heap[slot] = heap[child];
    }
    heap[slot] = position;
}

/* The positions of a row's largest elements, in falling order. */
INLINE void top_of_row(struct row_params p, GLOBAL int32_t *top, const GLOBAL float *row)
{
    for (int32_t i = p.k - 1; i >= 0; i--)
        sink(p, top, p.k, row, i, i);
    for (int32_t i = p.k; i < p.width; i++)
        if (ranks_after(p, row, top[0], i))
            sink(p, top, p.k, row, 0, i);
    for (int32_t size = p.k - 1; size > 0; size--) {
        int32_t displaced = top[size];
        top[size] = top[0];
        sink(p, top, size, row, 0, displaced);
    }
}

#endif
