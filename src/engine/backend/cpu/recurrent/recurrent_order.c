#include "engine/backend/cpu/recurrent/recurrent_order.h"

#include "base/util.h"
#include "engine/backend/kernels/recurrent_record.h"

#include <string.h>

size_t order_words(struct recurrent_params p)
{
    return 2 * ((size_t)p.batch + p.steps + 1) +
           (size_t)p.batch * p.steps * sizeof(struct visit) / sizeof(int32_t);
}

static int32_t length_of(struct recurrent_params p, const float *mask, ptrdiff_t sample)
{
    int32_t length = p.steps;
    for (ptrdiff_t step = 0; mask && step < p.steps; step++)
        length -= mask[sample * p.steps + step] == 0;
    return length;
}

static void list_visits(const struct order *order, struct recurrent_params p, const float *mask,
                        int32_t slot)
{
    int32_t sample = order->samples[slot], depth = 0;
    struct visit *visit = NULL;
    for (int32_t iteration = 0; iteration < p.steps; iteration++) {
        int32_t input_row = sample * p.steps + input_step(p, iteration);
        int32_t output_row = sample * p.steps + output_step(p, iteration);
        if (!mask || mask[input_row] != 0) {
            visit = &order->visits[order->first_rows[depth++] + slot];
            *visit = (struct visit){sample, input_row, output_row, 1};
        } else if (visit && !p.zeros_where_masked) {
            visit->output_row = LESSER(visit->output_row, output_row);
            visit->outputs++;
        }
    }
}

/* A counting sort, in which samples of one length keep their order. */
struct order order_steps(struct recurrent_params p, const float *mask, int32_t *words)
{
    struct order order = {.samples = words, .lengths = words + p.batch};
    order.first_rows = order.lengths + p.batch;
    int32_t *longer = order.first_rows + p.steps + 1; /* how many samples exceed each length */
    order.visits = (struct visit *)(longer + p.steps + 1);
    memset(longer, 0, ((size_t)p.steps + 1) * sizeof *longer);
    for (int32_t sample = 0; sample < p.batch; sample++) {
        int32_t length = length_of(p, mask, sample);
        if (length > 0)
            longer[length - 1]++;
    }
    for (int32_t length = p.steps - 1; length >= 0; length--)
        longer[length] += longer[length + 1];
    order.first_rows[0] = 0;
    for (int32_t depth = 0; depth < p.steps; depth++)
        order.first_rows[depth + 1] = order.first_rows[depth] + longer[depth];
    order.rows = order.first_rows[p.steps];
    for (int32_t sample = 0; sample < p.batch; sample++) {
        int32_t length = length_of(p, mask, sample), slot = longer[length]++;
        order.samples[slot] = sample;
        order.lengths[slot] = length;
        list_visits(&order, p, mask, slot);
    }
    return order;
}
