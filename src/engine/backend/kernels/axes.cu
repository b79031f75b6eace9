/* Kernels that work along an axis. */
#include "engine/backend/kernels/lines.h"

/* out[outer, inner] | x[outer, length, inner] */
KERNEL(reduce_short)
{
    struct axis_params p = args.params.axis;
    FOR_EACH_ITEM(line, args.count) {
        GLOBAL float *x = TENSOR(float, 1) + line_start((int32_t)line, p.length, p.inner);
        float so_far = reduction_start(p.reduction);
        for (int64_t i = 0; i < p.length; i++)
            so_far = reduction_step(p.reduction, so_far, x[i * p.inner]);
        TENSOR(float, 0)[line] = so_far * p.scale;
    }
}

/* A thread may have millions of terms, so a sum is Kahan's: added plainly they would lose 1e-4. */
INLINE float reduce_rows(int reduction, GLOBAL float *x, int64_t count, int64_t stride)
{
    float so_far = reduction_start(reduction), excess = 0.0f;
    for (int64_t i = 0; i < count; i++) {
        if (reduction != REDUCE_SUM && reduction != REDUCE_SQUARES) {
            so_far = reduction_step(reduction, so_far, x[i * stride]);
            continue;
        }
        float term = reduction_step(reduction, -excess, x[i * stride]), next = so_far + term;
        excess = fabsf(next) < INFINITY ? (next - so_far) - term : 0.0f;
        so_far = next;
    }
    return so_far;
}

/* A group takes up to 32 neighbouring columns, its threads sharing out the rows.
 * out[outer, inner] | x[outer, length, inner] */
KERNEL(reduce_long)
{
    struct axis_params p = args.params.axis;
    GLOBAL float *out = TENSOR(float, 0), *x = TENSOR(float, 1);
    LOCAL float partial[GROUP_THREADS];
    int columns = p.inner < 32 ? p.inner : 32, parts = GROUP_THREADS / columns;
    int joining = p.reduction == REDUCE_SQUARES ? REDUCE_SUM : p.reduction;
    int64_t strips = ((int64_t)p.inner + columns - 1) / columns;
    FOR_EACH_GROUP(group, p.outer * strips) {
        int64_t outer = group / strips, first = group % strips * columns;
        FOR_EACH_THREAD(thread) {
            int64_t column = first + thread % columns, row = thread / columns;
            int has_rows = column < p.inner && row < parts && row < p.length;
            partial[thread] =
                has_rows
                    ? reduce_rows(p.reduction, x + (outer * p.length + row) * p.inner + column,
                                  (p.length - row + parts - 1) / parts, (int64_t)parts * p.inner)
                    : reduction_start(p.reduction);
        }
        BARRIER();
        FOR_EACH_THREAD(thread) {
            if (thread < columns && first + thread < p.inner) {
                float so_far = partial[thread];
                for (int part = 1; part < parts; part++)
                    so_far = reduction_step(joining, so_far, partial[part * columns + thread]);
                out[outer * p.inner + first + thread] = so_far * p.scale;
            }
        }
        BARRIER();
    }
}

/* out[outer, length, inner] | x[outer, length, inner] */
KERNEL(scan)
{
    struct axis_params p = args.params.axis;
    FOR_EACH_ITEM(line, args.count) {
        int64_t start = line_start((int32_t)line, p.length, p.inner);
        scan_line(p, TENSOR(float, 0) + start, TENSOR(float, 1) + start);
    }
}

/* positions[outer, inner] | x[outer, length, inner] */
KERNEL(extreme_position)
{
    struct axis_params p = args.params.axis;
    GLOBAL int32_t *positions = TENSOR(int32_t, 0);
    FOR_EACH_ITEM(line, args.count)
        positions[line] =
            extreme_of_line(p, TENSOR(float, 1) + line_start((int32_t)line, p.length, p.inner));
}

/* positions[rows, k] | x[rows, width] */
KERNEL(top_k)
{
    struct row_params p = args.params.row;
    FOR_EACH_ITEM(row, p.rows)
        top_of_row(p, TENSOR(int32_t, 0) + row * p.k, TENSOR(float, 1) + row * p.width);
}

/* Without an order, every run has one element. */
INLINE int32_t listed(const GLOBAL int32_t *order, int64_t place)
{
    return order ? order[place] : (int32_t)place;
}

/* One pass of a merge sort. A thread makes MERGED_PER_THREAD elements of the result. It finds by
 * bisection how many of those before them come from the left run, and merges on from there.
 * order[rows, width] | x[rows, width], the order before this pass? */
KERNEL(merge)
{
    struct order_params p = args.params.order;
    int64_t run = p.run, pieces = ((int64_t)p.width + MERGED_PER_THREAD - 1) / MERGED_PER_THREAD;
    FOR_EACH_ITEM(item, args.count) {
        int64_t row = item / pieces * p.width, first = item % pieces * MERGED_PER_THREAD;
        GLOBAL int32_t *to = TENSOR(int32_t, 0) + row, *from = TENSOR(int32_t, 2);
        GLOBAL uint32_t *x = TENSOR(uint32_t, 1) + row;
        from = from ? from + row : from;
        int64_t left = 0, right = 0, middle = 0, end = 0;
        ROLLED for (int64_t at = first; at < first + MERGED_PER_THREAD && at < p.width; at++)
        {
            if (at >= end) {
                int64_t start = at / (2 * run) * (2 * run);
                middle = start + run < p.width ? start + run : p.width;
                end = middle + run < p.width ? middle + run : p.width;
                left = at - (end - middle) > start ? at - (end - middle) : start;
                for (int64_t high = at < middle ? at : middle; left < high;) {
                    int64_t tried = (left + high) / 2;
                    if (sort_key(p, x[listed(from, tried)]) <=
                        sort_key(p, x[listed(from, middle + at - tried - 1)]))
                        left = tried + 1;
                    else
                        high = tried;
                }
                right = middle + at - left;
            }
            int is_left =
                right == end || (left < middle && sort_key(p, x[listed(from, left)]) <=
                                                      sort_key(p, x[listed(from, right)]));
            to[at] = listed(from, is_left ? left++ : right++);
        }
    }
}

/* places[count] | sorted[width], values[count] */
KERNEL(search)
{
    GLOBAL int32_t *places = TENSOR(int32_t, 0);
    FOR_EACH_ITEM(i, args.count)
        places[i] = search_line(args.params.order, TENSOR(uint32_t, 1), TENSOR(uint32_t, 2)[i]);
}

/* out[length, inner] | x[rows, inner], order[rows], starts[length + 1], halt? */
KERNEL(segments)
{
    FOR_EACH_ITEM(i, args.count)
        reduce_segment(args.params.axis, (int32_t)i, TENSOR(float, 0), TENSOR(float, 1),
                       TENSOR(int32_t, 2), TENSOR(int32_t, 3), TENSOR(int32_t, 4), args.halt_code);
}

/* roots[2, length] */
KERNEL(roots)
{
    FOR_EACH_ITEM(k, args.count)
        fill_root(args.params.fourier, TENSOR(float, 0), k);
}

/* The sum that lines.h gives above `fourier_radix`.
 * y[2, rows, length] | x[2, rows, length], roots[2, length] */
KERNEL(fourier_pass)
{
    struct fourier_params p = args.params.fourier;
    GLOBAL float *y = TENSOR(float, 0), *x = TENSOR(float, 1), *roots = TENSOR(float, 2);
    int32_t n = p.length, radix = fourier_radix(n / p.stride), turn = n / radix;
    FOR_EACH_ITEM(i, args.count) {
        int32_t column = (int32_t)i % n, k = column / p.stride % radix;
        int32_t first = column / p.stride / radix * p.stride, root = k * first;
        int64_t at = i - column + first + column % p.stride;
        float real = 0.0f, imaginary = 0.0f;
        ROLLED for (int j = 0; j < radix; j++, at += turn)
        {
            float c = roots[root], s = p.inverse ? -roots[n + root] : roots[n + root];
            real += x[at] * c - x[args.count + at] * s;
            imaginary += x[at] * s + x[args.count + at] * c;
            root += k * turn - (root + k * turn >= n ? n : 0);
        }
        y[i] = real;
        y[args.count + i] = imaginary;
    }
}

/* Combines one value from each thread, in a fixed order, and gives every thread the result. */
INLINE float combine_threads(IN_LOCAL float *partial, int take_largest)
{
    BARRIER();
    for (int gap = GROUP_THREADS / 2; gap > 0; gap /= 2) {
        FOR_EACH_THREAD(thread) {
            if (thread < gap)
                partial[thread] = take_largest ? fmaxf(partial[thread], partial[thread + gap])
                                               : partial[thread] + partial[thread + gap];
        }
        BARRIER();
    }
    float result = partial[0];
    BARRIER();
    return result;
}

/* sums[count] | x[terms], weights[terms], thresholds[count] */
KERNEL(sum_above)
{
    GLOBAL float *x = TENSOR(float, 1), *weights = TENSOR(float, 2);
    LOCAL float partial[GROUP_THREADS];
    FOR_EACH_GROUP(which, args.count) {
        float threshold = TENSOR(float, 3)[which];
        FOR_EACH_THREAD(thread) {
            float sum = 0.0f;
            for (int64_t i = thread; i < args.params.terms; i += GROUP_THREADS)
                sum += x[i] > threshold ? weights[i] : 0.0f;
            partial[thread] = sum;
        }
        float total = combine_threads(partial, 0);
        FOR_EACH_THREAD(thread)
            if (thread == 0)
                TENSOR(float, 0)[which] = total;
    }
}

INLINE float row_largest(IN_LOCAL float *partial, const GLOBAL float *row, int32_t width)
{
    FOR_EACH_THREAD(thread) {
        float largest = -INFINITY;
        for (int64_t i = thread; i < width; i += GROUP_THREADS)
            largest = fmaxf(largest, row[i]);
        partial[thread] = largest;
    }
    return combine_threads(partial, 1);
}

INLINE float row_exp_sum(IN_LOCAL float *partial, const GLOBAL float *row, int32_t width,
                         float largest)
{
    FOR_EACH_THREAD(thread) {
        float sum = 0.0f;
        for (int64_t i = thread; i < width; i += GROUP_THREADS)
            sum += expf(row[i] - largest);
        partial[thread] = sum;
    }
    return combine_threads(partial, 0);
}

/* y[rows, width] | x[rows, width] */
KERNEL(softmax)
{
    struct row_params p = args.params.row;
    LOCAL float partial[GROUP_THREADS];
    FOR_EACH_GROUP(row, p.rows) {
        GLOBAL float *y = TENSOR(float, 0) + row * p.width, *x = TENSOR(float, 1) + row * p.width;
        float largest = row_largest(partial, x, p.width);
        float sum = row_exp_sum(partial, x, p.width, largest);
        FOR_EACH_THREAD(thread)
            for (int64_t i = thread; i < p.width; i += GROUP_THREADS)
                y[i] = p.logarithm ? x[i] - largest - logf(sum) : expf(x[i] - largest) / sum;
    }
}

INLINE float target_share(struct row_params p, const GLOBAL char *targets, int64_t row, int64_t i)
{
    if (!p.sparse)
        return ((const GLOBAL float *)targets)[row * p.width + i];
    int32_t label = ((const GLOBAL int32_t *)targets)[row];
    return label < 0 || label >= p.width ? NAN : (float)(label == i);
}

/* losses?[rows], derivatives?[rows, width] | logits[rows, width], targets[rows, width] or [rows] */
KERNEL(crossentropy)
{
    struct row_params p = args.params.row;
    GLOBAL float *losses = TENSOR(float, 0), *derivatives = TENSOR(float, 1);
    GLOBAL char *targets = TENSOR(char, 3);
    LOCAL float partial[GROUP_THREADS];
    FOR_EACH_GROUP(row, p.rows) {
        GLOBAL float *x = TENSOR(float, 2) + row * p.width;
        float largest = row_largest(partial, x, p.width);
        float sum = row_exp_sum(partial, x, p.width, largest);
        FOR_EACH_THREAD(thread) {
            partial[thread] = 0.0f;
            for (int64_t i = thread; i < p.width; i += GROUP_THREADS)
                partial[thread] += crossentropy_term(target_share(p, targets, row, i),
                                                     logf(sum) - (x[i] - largest));
        }
        float loss = combine_threads(partial, 0);
        FOR_EACH_THREAD(thread) {
            partial[thread] = 0.0f;
            for (int64_t i = thread; i < p.width; i += GROUP_THREADS)
                partial[thread] += target_share(p, targets, row, i);
        }
        float total = combine_threads(partial, 0);
        FOR_EACH_THREAD(thread) {
            if (thread == 0 && losses)
                losses[row] = loss;
            for (int64_t i = thread; derivatives && i < p.width; i += GROUP_THREADS)
                derivatives[row * p.width + i] =
                    expf(x[i] - largest) / sum * total - target_share(p, targets, row, i);
        }
    }
}

/* From here on they combine int32 elements, and halt the step if a result does not fit. */

/* [outer, length, inner] -> [outer, inner]. A thread takes a short line, and a group a long one. */
KERNEL(integer_reduce)
{
    struct axis_params p = args.params.axis;
    GLOBAL int32_t *out = TENSOR(int32_t, 0), *x = TENSOR(int32_t, 1), *halt = TENSOR(int32_t, 2);
    LOCAL int64_t partial[GROUP_THREADS];
    int is_short = p.length <= GROUP_THREADS;
    FOR_EACH_ITEM(line, is_short ? args.count : 0) {
        int64_t result = reduce_integers(p, x + line_start((int32_t)line, p.length, p.inner), 0, 1);
        out[line] = narrowed(result, halt, args.halt_code, 0);
    }
    FOR_EACH_GROUP(line, is_short ? 0 : args.count) {
        int64_t start = line_start((int32_t)line, p.length, p.inner);
        FOR_EACH_THREAD(thread)
            partial[thread] = reduce_integers(p, x + start, thread, GROUP_THREADS);
        BARRIER();
        FOR_EACH_THREAD(thread) {
            if (thread == 0) {
                int64_t so_far = partial[0];
                for (int other = 1; other < GROUP_THREADS; other++)
                    so_far = integer_reduction_step(p.reduction, so_far, partial[other]);
                out[line] = narrowed(so_far, halt, args.halt_code, 0);
            }
        }
        BARRIER();
    }
}

/* out[outer, length, inner] | x[outer, length, inner], halt */
KERNEL(integer_scan)
{
    struct axis_params p = args.params.axis;
    FOR_EACH_ITEM(line, args.count) {
        int64_t start = line_start((int32_t)line, p.length, p.inner);
        scan_integers(p, TENSOR(int32_t, 0) + start, TENSOR(int32_t, 1) + start, TENSOR(int32_t, 2),
                      args.halt_code);
    }
}

/* out[n, rows, columns] | left[n, rows, depth], right[n, depth, columns], halt */
KERNEL(integer_matmul)
{
    GLOBAL int32_t *out = TENSOR(int32_t, 0), *halt = TENSOR(int32_t, 3);
    GLOBAL int32_t *left = TENSOR(int32_t, 1), *right = TENSOR(int32_t, 2);
    FOR_EACH_ITEM(i, args.count) {
        int64_t sum = integer_product(args.params.integer_matmul, left, right, (int32_t)i);
        out[i] = narrowed(sum, halt, args.halt_code, 0);
    }
}
