/* Kernels that work along an axis. */
#include "engine/backend/kernels/lines.h"

/* A thread may have millions of terms, so a sum is Kahan's: added plainly they would lose 1e-4. */
INLINE float reduce_rows(int reduction, GLOBAL float *x, int32_t count, int64_t stride)
{
    float start = reduction_start(reduction), so_far = start, excess = 0.0f;
    int is_sum = reduction == REDUCE_SUM || reduction == REDUCE_SQUARES;
    ROLLED
    for (int32_t left = count; left > 0; left -= LOADS_AT_ONCE) {
        float values[LOADS_AT_ONCE];
        UNROLLED
        for (int i = 0; i < LOADS_AT_ONCE; i++)
            values[i] = i < left ? x[(count - left + i) * stride] : start;
        UNROLLED
        for (int i = 0; is_sum && i < LOADS_AT_ONCE; i++) {
            float value = reduction == REDUCE_SUM ? values[i] : values[i] * values[i];
            float term = value - excess, next = so_far + term;
            excess = fabsf(next) < INFINITY ? (next - so_far) - term : 0.0f;
            so_far = next;
        }
        UNROLLED
        for (int i = 0; !is_sum && i < LOADS_AT_ONCE; i++)
            so_far = reduction_step(reduction, so_far, values[i]);
    }
    return so_far;
}

/* out[outer, inner] | x[outer, length, inner] */
KERNEL(reduce_short)
{
    struct axis_params p = args.params.axis;
    GLOBAL float *out = TENSOR(float, 0), *x = TENSOR(float, 1);
    FOR_EACH_ITEM(line, args.count) {
        GLOBAL float *first = x + line_start((int32_t)line, p.length, p.inner);
        out[line] = reduce_rows(p.reduction, first, p.length, p.inner) * p.scale;
    }
}

/* Each line is cut into `count` chunks. A group takes one chunk of some neighbouring columns, its
 * threads sharing out the rows.
 * out[outer, count, inner] | x[outer, length, inner] */
KERNEL(reduce_long)
{
    struct axis_params p = args.params.axis;
    GLOBAL float *out = TENSOR(float, 0), *x = TENSOR(float, 1);
    LOCAL float partial[GROUP_THREADS];
    int columns = p.inner < REDUCED_COLUMNS ? p.inner : REDUCED_COLUMNS;
    int parts = GROUP_THREADS / columns, gap = GROUP_THREADS;
    int joining = p.reduction == REDUCE_SQUARES ? REDUCE_SUM : p.reduction;
    int32_t chunks = (int32_t)args.count, strips = (p.inner - 1) / columns + 1;
    int32_t rows = (p.length - 1) / chunks + 1;
    while (gap >= parts)
        gap /= 2;
    FOR_EACH_GROUP(group, (int64_t)p.outer * chunks * strips) {
        int32_t line = (int32_t)group / strips, first = (int32_t)group % strips * columns;
        int64_t start = (int64_t)(line % chunks) * rows;
        int32_t length = (int32_t)(p.length - start < rows ? p.length - start : rows);
        FOR_EACH_THREAD(thread) {
            int32_t column = thread % columns, row = thread / columns;
            int64_t at = ((int64_t)(line / chunks) * p.length + start + row) * p.inner + first;
            partial[thread] =
                column < p.inner - first && row < parts && row < length
                    ? reduce_rows(p.reduction, x + at + column, (length - row - 1) / parts + 1,
                                  (int64_t)parts * p.inner)
                    : reduction_start(p.reduction);
        }
        ROLLED
        for (int apart = gap; apart > 0; apart /= 2) {
            BARRIER();
            FOR_EACH_THREAD(thread) {
                int other = thread + apart * columns;
                if (thread < apart * columns && other < parts * columns)
                    partial[thread] = reduction_step(joining, partial[thread], partial[other]);
            }
        }
        FOR_EACH_THREAD(thread)
            if (thread < columns && thread < p.inner - first)
                out[(int64_t)line * p.inner + first + thread] = partial[thread] * p.scale;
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
