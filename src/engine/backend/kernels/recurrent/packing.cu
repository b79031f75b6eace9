/* Moves each row's valid steps to its front and back again: see gpu/recurrent.h.
 * The first tensor of each kernel is the order. */
#include "engine/backend/kernels/recurrent_record.h"

/* The order is each row's length, then the iteration of each of its packed steps, and then for each
 * iteration the packed step that was computed last, or -1. */
struct row_order {
    GLOBAL int32_t *length, *iterations, *latest;
};

INLINE struct row_order order_of(struct recurrent_params p, GLOBAL int32_t *order, int64_t row)
{
    struct row_order own;
    own.length = order + row;
    own.iterations = order + p.batch + row * p.steps;
    own.latest = own.iterations + (int64_t)p.batch * p.steps;
    return own;
}

INLINE int is_valid(struct row_order order, int32_t iteration)
{
    return order.latest[iteration] >= 0 && order.iterations[order.latest[iteration]] == iteration;
}

/* The packed step whose result is the output at this iteration, or -1 for zeros. */
INLINE int32_t shown_at(struct recurrent_params p, struct row_order order, int32_t iteration)
{
    return p.zeros_where_masked && !is_valid(order, iteration) ? -1 : order.latest[iteration];
}

/* order[batch + 2 * batch * steps] | mask?[batch, steps] */
KERNEL(recurrent_order)
{
    struct recurrent_params p = args.params.recurrent.cell.layer;
    GLOBAL float *mask = TENSOR(float, 1);
    FOR_EACH_ITEM(row, p.batch) {
        struct row_order order = order_of(p, TENSOR(int32_t, 0), row);
        int32_t length = 0;
        for (int32_t iteration = 0; iteration < p.steps; iteration++) {
            if (!mask || mask[row * p.steps + input_step(p, iteration)] != 0.0f)
                order.iterations[length++] = iteration;
            order.latest[iteration] = length - 1;
        }
        *order.length = length;
    }
}

/* Tensors: order; packed x and x, both [batch, steps, inputs]. */
KERNEL(recurrent_gather)
{
    struct recurrent_params p = args.params.recurrent.cell.layer;
    GLOBAL float *packed = TENSOR(float, 1), *x = TENSOR(float, 2);
    FOR_EACH_ITEM(i, args.count) {
        int32_t place = (int32_t)i / p.inputs, column = (int32_t)i % p.inputs;
        int32_t row = place / p.steps, step = place % p.steps;
        struct row_order order = order_of(p, TENSOR(int32_t, 0), row);
        packed[i] =
            step < *order.length
                ? x[(row * p.steps + input_step(p, order.iterations[step])) * p.inputs + column]
                : 0.0f;
    }
}

/* Tensors: order, sequence?, hidden?, last?, packed sequence, first hidden?
 * Sequences are [batch, steps, units], and the rest [batch, units]. */
KERNEL(recurrent_spread)
{
    struct recurrent_params p = args.params.recurrent.cell.layer;
    GLOBAL float *sequence = TENSOR(float, 1), *hidden = TENSOR(float, 2), *last = TENSOR(float, 3);
    GLOBAL float *packed = TENSOR(float, 4), *first = TENSOR(float, 5);
    int32_t iterations = sequence ? p.steps : 1;
    FOR_EACH_ITEM(i, args.count) {
        int32_t place = (int32_t)i / p.units, unit = (int32_t)i % p.units;
        int32_t row = place / iterations, iteration = p.steps - 1 - place % iterations;
        struct row_order order = order_of(p, TENSOR(int32_t, 0), row);
        int32_t start = row * p.steps * p.units + unit, state = row * p.units + unit;
        int32_t shown = shown_at(p, order, iteration);
        float output = shown < 0 ? 0.0f : packed[start + shown * p.units];
        if (sequence)
            sequence[start + output_step(p, iteration) * p.units] = output;
        if (iteration == p.steps - 1 && last)
            last[state] = output;
        if (iteration == p.steps - 1 && hidden)
            hidden[state] = *order.length > 0 ? packed[start + (*order.length - 1) * p.units]
                                              : (first ? first[state] : 0.0f);
    }
}

/* Tensors: order, and the gradients of the packed sequence, the sequence?, hidden? and last?
 * Their shapes are as in recurrent_spread. */
KERNEL(recurrent_collect)
{
    struct recurrent_params p = args.params.recurrent.cell.layer;
    GLOBAL float *dpacked = TENSOR(float, 1), *dsequence = TENSOR(float, 2);
    GLOBAL float *dhidden = TENSOR(float, 3), *dlast = TENSOR(float, 4);
    FOR_EACH_ITEM(i, args.count) {
        int32_t place = (int32_t)i / p.units, unit = (int32_t)i % p.units;
        int32_t row = place / p.steps, step = place % p.steps, state = row * p.units + unit;
        struct row_order order = order_of(p, TENSOR(int32_t, 0), row);
        float sum = dhidden && step == *order.length - 1 ? dhidden[state] : 0.0f;
        if (dlast && shown_at(p, order, p.steps - 1) == step)
            sum += dlast[state];
        for (int32_t iteration = dsequence && step < *order.length ? order.iterations[step]
                                                                   : p.steps;
             iteration < p.steps && shown_at(p, order, iteration) == step; iteration++)
            sum += dsequence[(row * p.steps + output_step(p, iteration)) * p.units + unit];
        dpacked[i] = sum;
    }
}

/* Tensors: order, and the gradients of x?, first hidden?, packed x and hidden? Those of x are
 * [batch, steps, inputs], and the others [batch, units]. A row with no valid step hands its first
 * state on as its last. */
KERNEL(recurrent_scatter)
{
    struct recurrent_params p = args.params.recurrent.cell.layer;
    GLOBAL float *dx = TENSOR(float, 1), *dfirst = TENSOR(float, 2);
    GLOBAL float *dpacked = TENSOR(float, 3), *dhidden = TENSOR(float, 4);
    FOR_EACH_ITEM(i, dx ? args.count : 0) {
        int32_t place = (int32_t)i / p.inputs, column = (int32_t)i % p.inputs;
        int32_t row = place / p.steps, iteration = input_step(p, place % p.steps);
        struct row_order order = order_of(p, TENSOR(int32_t, 0), row);
        dx[i] = is_valid(order, iteration)
                    ? dpacked[(row * p.steps + order.latest[iteration]) * p.inputs + column]
                    : 0.0f;
    }
    FOR_EACH_ITEM(i, dfirst && dhidden ? p.batch * p.units : 0)
        if (TENSOR(int32_t, 0)[i / p.units] == 0)
            dfirst[i] = dhidden[i];
}
