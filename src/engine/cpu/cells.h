/* The gate arithmetic of one time step, for `count` units of one sample starting at `at`.
 *
 * Each step of each sample has a record of blocks that are `units` wide. It starts as the input's
 * projection, the forward pass turns it into what the backward pass needs, and that leaves the
 * gates' gradients in their place:
 *   LSTM  input, forget, candidate, output | previous cell | previous hidden
 *   GRU   update, reset, candidate | the candidate's recurrent term | previous hidden */
#ifndef RECURD_ENGINE_CPU_CELLS_H
#define RECURD_ENGINE_CPU_CELLS_H

#include "engine/cpu/vector.h"

struct cell_row {
    ptrdiff_t units;
    float *record;
    float *recurrent;     /* forward: hidden times the recurrent kernel; backward: its gradient */
    float *hidden, *cell; /* the state or its gradient, updated in place */
};

#define BLOCK(base, index) ((base) + (index) * row.units + at)
#define GET(base, index) load(BLOCK(base, index), count)
#define PUT(base, index, value) store(BLOCK(base, index), value, count)

ALWAYS_INLINE void lstm_forward(struct cell_row row, bool saves, ptrdiff_t at, ptrdiff_t count)
{
    vector input = vector_sigmoid(GET(row.record, 0) + GET(row.recurrent, 0));
    vector forget = vector_sigmoid(GET(row.record, 1) + GET(row.recurrent, 1));
    vector candidate = vector_tanh(GET(row.record, 2) + GET(row.recurrent, 2));
    vector output = vector_sigmoid(GET(row.record, 3) + GET(row.recurrent, 3));
    vector previous = GET(row.cell, 0), cell = forget * previous + input * candidate;
    if (saves) {
        PUT(row.record, 0, input);
        PUT(row.record, 1, forget);
        PUT(row.record, 2, candidate);
        PUT(row.record, 3, output);
        PUT(row.record, 4, previous);
        PUT(row.record, 5, GET(row.hidden, 0));
    }
    PUT(row.cell, 0, cell);
    PUT(row.hidden, 0, output * vector_tanh(cell));
}

/* `hidden` is left with what reaches the previous state other than through the kernel. */
ALWAYS_INLINE void lstm_backward(struct cell_row row, ptrdiff_t at, ptrdiff_t count)
{
    vector input = GET(row.record, 0), forget = GET(row.record, 1);
    vector candidate = GET(row.record, 2), output = GET(row.record, 3);
    vector previous = GET(row.record, 4), dhidden = GET(row.hidden, 0);
    vector squashed = vector_tanh(forget * previous + input * candidate);
    vector dcell = GET(row.cell, 0) + dhidden * output * (1.0f - squashed * squashed);
    vector gradients[] = {
        dcell * candidate * input * (1.0f - input),
        dcell * previous * forget * (1.0f - forget),
        dcell * input * (1.0f - candidate * candidate),
        dhidden * squashed * output * (1.0f - output),
    };
    for (int gate = 0; gate < 4; gate++) {
        PUT(row.record, gate, gradients[gate]);
        PUT(row.recurrent, gate, gradients[gate]);
    }
    PUT(row.cell, 0, dcell * forget);
    PUT(row.hidden, 0, (vector){0});
}

ALWAYS_INLINE void gru_forward(struct cell_row row, bool saves, ptrdiff_t at, ptrdiff_t count)
{
    vector update = vector_sigmoid(GET(row.record, 0) + GET(row.recurrent, 0));
    vector reset = vector_sigmoid(GET(row.record, 1) + GET(row.recurrent, 1));
    vector term = GET(row.recurrent, 2), previous = GET(row.hidden, 0);
    vector candidate = vector_tanh(GET(row.record, 2) + reset * term);
    if (saves) {
        PUT(row.record, 0, update);
        PUT(row.record, 1, reset);
        PUT(row.record, 2, candidate);
        PUT(row.record, 3, term);
        PUT(row.record, 4, previous);
    }
    PUT(row.hidden, 0, update * previous + (1.0f - update) * candidate);
}

ALWAYS_INLINE void gru_backward(struct cell_row row, ptrdiff_t at, ptrdiff_t count)
{
    vector update = GET(row.record, 0), reset = GET(row.record, 1);
    vector candidate = GET(row.record, 2), dhidden = GET(row.hidden, 0);
    vector dcandidate = dhidden * (1.0f - update) * (1.0f - candidate * candidate);
    vector gradients[] = {
        dhidden * (GET(row.record, 4) - candidate) * update * (1.0f - update),
        dcandidate * GET(row.record, 3) * reset * (1.0f - reset),
        dcandidate * reset,
    };
    for (int gate = 0; gate < 3; gate++) {
        PUT(row.record, gate == 2 ? 3 : gate, gradients[gate]);
        PUT(row.recurrent, gate, gradients[gate]);
    }
    PUT(row.record, 2, dcandidate);
    PUT(row.hidden, 0, dhidden * update);
}

#endif
