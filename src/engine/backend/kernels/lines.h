/* Positions, and work along one line of a tensor, shared by the GPU kernels and the CPU. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_LINES_H
#define RECURD_ENGINE_BACKEND_KERNELS_LINES_H

#include "engine/backend/kernels/integers.h"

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

/* Keys are in the order of their numbers. A NaN is larger than any number, and -0 equals 0. Only
 * bits are read, so denormal numbers keep their order where arithmetic flushes them to 0. */
#define KEY_OF_NAN 0xffffffffu
INLINE uint32_t order_key(uint32_t bits, int on_integers)
{
    uint32_t sign = 0x80000000u, size = bits & ~sign;
    if (on_integers)
        return bits ^ sign;
    return size > 0x7f800000u ? KEY_OF_NAN : (bits & sign ? sign - size : sign + size);
}

INLINE uint32_t sort_key(struct order_params p, uint32_t bits)
{
    return order_key(bits, p.on_integers) ^ (p.descending ? ~0u : 0u);
}

/* The first of the largest, or of the smallest; the first NaN, if there is one. */
INLINE int32_t extreme_of_line(struct axis_params p, const GLOBAL float *x)
{
    uint32_t best = 0, flip = p.reduction == REDUCE_MAX ? 0u : ~0u;
    int32_t position = 0;
    for (int32_t i = 0; i < p.length; i++) {
        uint32_t key = order_key(((const GLOBAL uint32_t *)x)[(int64_t)i * p.inner], p.on_integers);
        key = key == KEY_OF_NAN && !p.on_integers ? key : key ^ flip;
        position = key > best ? i : position;
        best = key > best ? key : best;
    }
    return position;
}

INLINE int ranks_after(struct row_params p, const GLOBAL float *row, int32_t a, int32_t b)
{
    const GLOBAL uint32_t *bits = (const GLOBAL uint32_t *)row;
    uint32_t of_a = order_key(bits[a], p.on_integers), of_b = order_key(bits[b], p.on_integers);
    return of_b > of_a || (of_b == of_a && a > b);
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

/* How many elements of a sorted line come before a value. */
INLINE int32_t search_line(struct order_params p, const GLOBAL uint32_t *sorted, uint32_t value)
{
    uint32_t key = sort_key(p, value);
    int32_t low = 0, high = p.width;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        uint32_t there = sort_key(p, sorted[middle]);
        if (there < key || (there == key && p.after_equal))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* One element of out[length, inner], from the rows of x[rows, inner] that `order` lists between two
 * `starts`. An empty segment gives what the reduction starts from. */
INLINE void reduce_segment(struct axis_params p, int32_t element, GLOBAL float *out,
                           const GLOBAL float *x, const GLOBAL int32_t *order,
                           const GLOBAL int32_t *starts, GLOBAL int32_t *halt, int32_t code)
{
    int32_t first = starts[element / p.inner], end = starts[element / p.inner + 1];
    x += element % p.inner;
    if (!p.on_integers) {
        float so_far = reduction_start(p.reduction);
        for (int32_t i = first; i < end; i++)
            so_far = reduction_step(p.reduction, so_far, x[(int64_t)order[i] * p.inner]);
        out[element] = so_far;
        return;
    }
    int64_t so_far = integer_reduction_start(p.reduction);
    for (int32_t i = first; i < end; i++)
        so_far = integer_reduction_step(p.reduction, so_far,
                                        ((const GLOBAL int32_t *)x)[(int64_t)order[i] * p.inner]);
    ((GLOBAL int32_t *)out)[element] = narrowed(so_far, halt, code, 0);
}

/* A Fourier transform of length n makes a pass for each factor r of n, in Stockham's order, which
 * needs no reordering at the end. With s the stride, q below s, k below r and w = exp(-2 pi i / n),
 *     y[(g r + k) s + q] = sum over j below r of x[g s + q + j n / r] w^(k (g s + j n / r)).
 * This is the r for what is left of the length, n / s; 0 if all its factors are too large. */
#define LARGEST_RADIX 31
INLINE int fourier_radix(int32_t rest)
{
    if (rest % 4 == 0)
        return 4;
    for (int radix = 2; radix <= LARGEST_RADIX; radix++)
        if (rest % radix == 0)
            return radix;
    return 0;
}

/* roots[2, length] */
INLINE void fill_root(struct fourier_params p, GLOBAL float *roots, int64_t k)
{
    int64_t n = p.is_chirp ? 2 * (int64_t)p.length : p.length;
    root_of_unity(p.is_chirp ? k * k % n : k, n, roots + k, roots + p.length + k);
}

#endif
