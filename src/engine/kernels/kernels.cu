/* Every GPU kernel. Plain C inside, so that it also compiles for the host: see dialect.h.
 * A kernel's tensors are its instruction's outputs and then its inputs, as in instruction.h. */
#include "engine/kernels/recurrent.cu" // NOLINT(bugprone-suspicious-include)
#include "engine/kernels/scalar.h"

KERNEL(fill)
{
    GLOBAL uint32_t *out = TENSOR(uint32_t, 0);
    FOR_EACH_ITEM(i, args.count)
        out[i] = args.params.fill_bits;
}

KERNEL(cast)
{
    FOR_EACH_ITEM(i, args.count) {
        if (args.params.cast_to_float)
            TENSOR(float, 0)[i] = (float)TENSOR(int32_t, 1)[i];
        else
            TENSOR(int32_t, 0)[i] = truncate_to_int(TENSOR(float, 1)[i]);
    }
}

KERNEL(unary)
{
    struct unary_params p = args.params.unary;
    GLOBAL float *y = TENSOR(float, 0), *x = TENSOR(float, 1);
    FOR_EACH_ITEM(i, args.count)
        y[i] = unary_value(p.function, x[i], p.a, p.b);
}

KERNEL(unary_gradient)
{
    struct unary_params p = args.params.unary;
    GLOBAL float *dx = TENSOR(float, 0), *x = TENSOR(float, 1);
    GLOBAL float *y = TENSOR(float, 2), *dy = TENSOR(float, 3);
    FOR_EACH_ITEM(i, args.count)
        dx[i] = dy[i] * unary_slope(p.function, x[i], y[i], p.a, p.b);
}

KERNEL(binary)
{
    GLOBAL float *out = TENSOR(float, 0), *left = TENSOR(float, 1), *right = TENSOR(float, 2);
    FOR_EACH_ITEM(i, args.count) {
        int32_t rest = (int32_t)i, left_at = 0, right_at = 0;
        for (int axis = args.params.binary.rank - 1; axis >= 0; axis--) {
            int32_t position = rest % args.params.binary.dims[axis];
            rest /= args.params.binary.dims[axis];
            left_at += position * args.params.binary.left_strides[axis];
            right_at += position * args.params.binary.right_strides[axis];
        }
        out[i] = binary_value(args.params.binary.function, left[left_at], right[right_at]);
    }
}

KERNEL(dropout)
{
    GLOBAL float *y = TENSOR(float, 0), *x = TENSOR(float, 1);
    uint32_t step = *TENSOR(uint32_t, 2);
    FOR_EACH_ITEM(i, args.count)
        y[i] = dropout_value(args.params.dropout, step, (uint32_t)i, x[i]);
}

/* A group sums up to 32 neighbouring columns, its lanes sharing out the rows. */
KERNEL(reduce)
{
    struct reduce_params p = args.params.reduce;
    GLOBAL float *out = TENSOR(float, 0), *x = TENSOR(float, 1);
    LOCAL float partial[GROUP_LANES];
    int columns = p.inner < 32 ? p.inner : 32, parts = GROUP_LANES / columns;
    int64_t strips = ((int64_t)p.inner + columns - 1) / columns;
    FOR_EACH_GROUP(group, p.outer * strips) {
        int64_t outer = group / strips, first = group % strips * columns;
        FOR_EACH_LANE(lane) {
            int64_t column = first + lane % columns;
            float sum = 0.0f;
            if (column < p.inner && lane / columns < parts)
                for (int64_t row = lane / columns; row < p.length; row += parts)
                    sum += x[(outer * p.length + row) * p.inner + column];
            partial[lane] = sum;
        }
        BARRIER();
        FOR_EACH_LANE(lane) {
            if (lane < columns && first + lane < p.inner) {
                float sum = 0.0f;
                for (int part = 0; part < parts; part++)
                    sum += partial[part * columns + lane];
                out[outer * p.inner + first + lane] = sum * p.scale;
            }
        }
        BARRIER();
    }
}

KERNEL(argmax)
{
    struct row_params p = args.params.row;
    GLOBAL float *x = TENSOR(float, 1);
    FOR_EACH_ITEM(row, p.rows)
        TENSOR(int32_t, 0)[row] = largest_position(x + row * p.width, p.width);
}

/* Combines one value from each lane, in a fixed order, and gives every lane the result. */
INLINE float combine_lanes(float *partial, int take_largest)
{
    BARRIER();
    for (int half = GROUP_LANES / 2; half > 0; half /= 2) {
        FOR_EACH_LANE(lane) {
            if (lane < half)
                partial[lane] = take_largest ? fmaxf(partial[lane], partial[lane + half])
                                             : partial[lane] + partial[lane + half];
        }
        BARRIER();
    }
    float result = partial[0];
    BARRIER();
    return result;
}

INLINE float row_largest(float *partial, const GLOBAL float *row, int32_t width)
{
    FOR_EACH_LANE(lane) {
        float largest = -INFINITY;
        for (int64_t i = lane; i < width; i += GROUP_LANES)
            largest = fmaxf(largest, row[i]);
        partial[lane] = largest;
    }
    return combine_lanes(partial, 1);
}

INLINE float row_exp_sum(float *partial, const GLOBAL float *row, int32_t width, float largest)
{
    FOR_EACH_LANE(lane) {
        float sum = 0.0f;
        for (int64_t i = lane; i < width; i += GROUP_LANES)
            sum += expf(row[i] - largest);
        partial[lane] = sum;
    }
    return combine_lanes(partial, 0);
}

KERNEL(softmax)
{
    struct row_params p = args.params.row;
    LOCAL float partial[GROUP_LANES];
    FOR_EACH_GROUP(row, p.rows) {
        GLOBAL float *y = TENSOR(float, 0) + row * p.width, *x = TENSOR(float, 1) + row * p.width;
        float largest = row_largest(partial, x, p.width);
        float sum = row_exp_sum(partial, x, p.width, largest);
        FOR_EACH_LANE(lane)
            for (int64_t i = lane; i < p.width; i += GROUP_LANES)
                y[i] = expf(x[i] - largest) / sum;
    }
}

INLINE float target_share(struct row_params p, const GLOBAL char *targets, int64_t row, int64_t i)
{
    if (!p.sparse)
        return ((const GLOBAL float *)targets)[row * p.width + i];
    int32_t label = ((const GLOBAL int32_t *)targets)[row];
    return label < 0 || label >= p.width ? NAN : (float)(label == i);
}

KERNEL(crossentropy)
{
    struct row_params p = args.params.row;
    GLOBAL float *losses = TENSOR(float, 0), *slopes = TENSOR(float, 1);
    GLOBAL char *targets = TENSOR(char, 3);
    LOCAL float partial[GROUP_LANES];
    FOR_EACH_GROUP(row, p.rows) {
        GLOBAL float *x = TENSOR(float, 2) + row * p.width;
        float largest = row_largest(partial, x, p.width);
        float sum = row_exp_sum(partial, x, p.width, largest);
        FOR_EACH_LANE(lane) {
            partial[lane] = 0.0f;
            for (int64_t i = lane; i < p.width; i += GROUP_LANES)
                partial[lane] += crossentropy_term(target_share(p, targets, row, i),
                                                   logf(sum) - (x[i] - largest));
        }
        float loss = combine_lanes(partial, 0);
        FOR_EACH_LANE(lane) {
            partial[lane] = 0.0f;
            for (int64_t i = lane; i < p.width; i += GROUP_LANES)
                partial[lane] += target_share(p, targets, row, i);
        }
        float total = combine_lanes(partial, 0);
        FOR_EACH_LANE(lane) {
            if (lane == 0 && losses)
                losses[row] = loss;
            for (int64_t i = lane; slopes && i < p.width; i += GROUP_LANES)
                slopes[row * p.width + i] =
                    expf(x[i] - largest) / sum * total - target_share(p, targets, row, i);
        }
    }
}

/* Lanes that race here all write the same value. */
KERNEL(check_finite)
{
    GLOBAL float *x = TENSOR(float, 1);
    FOR_EACH_ITEM(i, args.count)
        if (!(fabsf(x[i]) < args.params.magnitude_limit))
            *TENSOR(int32_t, 0) = 1;
}

KERNEL(adam)
{
    if (*TENSOR(int32_t, 3))
        return;
    GLOBAL float *weight = TENSOR(float, 0), *mean = TENSOR(float, 1);
    GLOBAL float *variance = TENSOR(float, 2), *gradient = TENSOR(float, 4);
    float step_size = adam_step_size(args.params.adam, *TENSOR(float, 5), *TENSOR(int32_t, 6));
    FOR_EACH_ITEM(i, args.count)
        adam_element(args.params.adam, step_size, gradient[i], weight + i, mean + i, variance + i);
}

KERNEL(adam_group)
{
    if (*TENSOR(int32_t, 3))
        return;
    float step_size = adam_step_size(args.params.adam, *TENSOR(float, 5), *TENSOR(int32_t, 6));
    FOR_EACH_ITEM(i, args.count) {
        int which = 0;
        while (i >= args.group.ends[which])
            which++;
        int64_t at = i - (which > 0 ? args.group.ends[which - 1] : 0);
        adam_element(args.params.adam, step_size,
                     TENSOR(float, 4)[at + args.group.shifts[which][3]],
                     TENSOR(float, 0) + at + args.group.shifts[which][0],
                     TENSOR(float, 1) + at + args.group.shifts[which][1],
                     TENSOR(float, 2) + at + args.group.shifts[which][2]);
    }
}

/* Also the plain copy, which has no halt flag. */
KERNEL(assign)
{
    GLOBAL int32_t *halted = TENSOR(int32_t, 1);
    if (halted && *halted)
        return;
    GLOBAL uint32_t *to = TENSOR(uint32_t, 0), *from = TENSOR(uint32_t, 2);
    FOR_EACH_ITEM(i, args.count)
        to[i] = from[i];
}

KERNEL(increment)
{
    FOR_EACH_ITEM(i, args.count)
        TENSOR(uint32_t, 0)[i] += *TENSOR(int32_t, 1) ? 0u : 1u;
}

KERNEL(accumulate)
{
    if (*TENSOR(int32_t, 1))
        return;
    GLOBAL float *totals = TENSOR(float, 0), *x = TENSOR(float, 2);
    FOR_EACH_ITEM(i, args.count)
        add_compensated(totals + i, totals + args.count + i, x[i]);
}
