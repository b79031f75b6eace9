/* The recurrent layers in their default form; test_recurrent.c sweeps the others. */
#include "cases.h"

#include "base/util.h"
#include "recurrent_reference.h"
#include "reference.h"

#include <stdlib.h>

struct op_case *add_recurrent_cases(struct op_case *end)
{
    static const struct {
        int batch, steps, inputs, units, states;
        uint32_t unused, fixed;
    } sizes[] = {
        {1, 1, 1, 1, 0, 0, 0},    {1, 20, 1, 80, 2, 1, 1}, {2, 5, 3, 16, 1, 0, 0},
        {7, 4, 9, 13, 2, 6, 0},   {3, 6, 2, 8, 0, 5, 0},   {3, 6, 2, 8, 2, 0, 14},
        {23, 12, 5, 37, 2, 0, 0}, {2, 3, 4, 5, 2, 0, 10},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int batch = sizes[i].batch, inputs = sizes[i].inputs, units = sizes[i].units;
        struct shape x = SHAPE(batch, sizes[i].steps, inputs), state = SHAPE(batch, units);
        ADD("lstm", 4 + sizes[i].states,
            {x, SHAPE(inputs, 4 * units), SHAPE(units, 4 * units), SHAPE(4 * units), state, state},
            .fixed_inputs = sizes[i].fixed, .unused = sizes[i].unused);
        ADD("gru", 4 + (sizes[i].states > 0),
            {x, SHAPE(inputs, 3 * units), SHAPE(units, 3 * units), SHAPE(2, 3 * units), state},
            .fixed_inputs = sizes[i].fixed, .unused = sizes[i].unused);
        /* With larger weights it is chaotic, and magnifies rounding. */
        ADD("simple_rnn", 4 + (sizes[i].states > 0),
            {x, SHAPE(inputs, units), SHAPE(units, units), SHAPE(units), state}, .spread = 0.3f,
            .fixed_inputs = sizes[i].fixed, .unused = sizes[i].unused);
    }
    return end;
}

int reference_recurrent(const struct node_spec *node, const struct tensor *in, struct tensor *out)
{
    const int32_t *x = in[IN_X].shape.dims, units = in[IN_RECURRENT_KERNEL].shape.dims[0];
    struct plain_layer layer = {node->operation, "tanh", "sigmoid", "forward", true,
                                false,           x[0],   x[1],      x[2],      .units = units};
    for (size_t i = 0; i < node->input_count; i++)
        layer.in[i] = in[i].data;
    int count = plain_gates(&layer) == 4 ? OUT_LAST : OUT_CELL;
    double *results[PLAIN_RESULTS];
    for (int i = 0; i < PLAIN_RESULTS; i++) {
        struct tensor result =
            tensor_zeros(i == OUT_SEQUENCE ? SHAPE(x[0], x[1], units) : SHAPE(x[0], units));
        results[i] = result.data;
        if (i < count)
            out[i] = result;
    }
    plain_run(&layer, results);
    for (int i = count; i < PLAIN_RESULTS; i++)
        free(results[i]);
    return count;
}
