/* Cuts batches from data sets, to the same bits as worker/data/samples.c. The host has made sure
 * that every sample lies within its data set, and that no element would be refused. */
#include "engine/backend/kernels/samples/shuffle.h"

INLINE int32_t stored_integer(const GLOBAL char *data, int32_t type, uint32_t at)
{
    switch (type) {
    case STORED_INT16:
        return ((const GLOBAL int16_t *)data)[at];
    case STORED_UINT16:
        return ((const GLOBAL uint16_t *)data)[at];
    case STORED_INT8:
        return (int32_t)((const GLOBAL int8_t *)data)[at];
    case STORED_UINT8:
        return ((const GLOBAL uint8_t *)data)[at];
    default:
        return ((const GLOBAL int32_t *)data)[at];
    }
}

/* The bits of one element of the sample that begins at `start`. */
INLINE int32_t cut_element(struct column_layout c, const GLOBAL char *data, uint32_t start,
                           uint32_t element)
{
    uint32_t read = c.one_hot ? element / c.one_hot : element;
    uint32_t at = start + read / c.run_length * c.run_step + read % c.run_length;
    union {
        int32_t integer;
        float real;
    } word = {stored_integer(data, c.type, at)};
    int is_float = c.type == STORED_AS_IS && c.to_float;
    if (c.one_hot)
        word.integer =
            (is_float ? (int32_t)word.real : word.integer) == (int32_t)(element % c.one_hot);
    if (c.to_float && (c.one_hot || !is_float))
        word.real = (float)word.integer;
    return word.integer;
}

/* A sample's items take its elements in turn, so that neighbouring threads read neighbours.
 * inputs[steps, step_words] | a data set for each column */
KERNEL(cut_batches)
{
    GLOBAL int32_t *inputs = TENSOR(int32_t, 0);
    FOR_EACH_ITEM(item, args.count) {
        int column = 0;
        while (item >= args.table.cut.ends[column])
            column++;
        struct column_layout c = args.table.cut.columns[column];
        int which = column + 1;
        const GLOBAL char *data = CHOSEN_TENSOR(char);
        uint32_t items = (c.width - 1) / CUT_PER_THREAD + 1, batch = args.table.cut.batch;
        int64_t number = item - (column > 0 ? args.table.cut.ends[column - 1] : 0);
        uint32_t row = (uint32_t)(number / items), first = (uint32_t)(number % items);
        uint64_t sample = shuffle_sample(&args.table.cut.order, args.table.cut.first + row);
        uint32_t start = c.first + (uint32_t)sample * c.sample_step;
        GLOBAL int32_t *to = inputs + row / batch * args.table.cut.step_words +
                             args.table.cut.addresses[column] + (uint64_t)(row % batch) * c.width;
        int32_t words[CUT_PER_THREAD];
        UNROLLED
        for (uint32_t i = 0; i < CUT_PER_THREAD; i++)
            words[i] =
                first + i * items < c.width ? cut_element(c, data, start, first + i * items) : 0;
        UNROLLED
        for (uint32_t i = 0; i < CUT_PER_THREAD; i++)
            if (first + i * items < c.width)
                to[first + i * items] = words[i];
    }
}
