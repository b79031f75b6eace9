/* The gate arithmetic of one time step, for `count` units of one sample starting at `at`.
 * Going forward, a record's gates already hold their sums. Going backward, `hidden` is left with
 * what reaches the previous state other than through the recurrent kernel. */
#ifndef RECURD_ENGINE_BACKEND_CPU_RECURRENT_CELLS_H
#define RECURD_ENGINE_BACKEND_CPU_RECURRENT_CELLS_H

#include "engine/backend/cpu/vector.h"
#include "engine/backend/kernels/recurrent_record.h"

#include <stdbool.h>

/* With sigmoid gates, and tanh or relu, `usual` is a constant and a record keeps a gate's value,
 * from which its derivative follows. With any others it keeps the gate's sum. */
struct cell_functions {
    bool usual;
    int activation, gate;
};

struct cell_row {
    ptrdiff_t units;
    bool saves;
    float *record;
    float *hidden, *cell; /* the state or its gradient, updated in place */
    const float *dterm;   /* the gradient of reset times previous hidden */
};

struct gate {
    vector value, derivative;
};

ALWAYS_INLINE vector ramp(vector x)
{
    return choose(x < 0.0f, (vector){0}, x);
}

ALWAYS_INLINE vector ramp_derivative(vector x)
{
    return choose(x > 0.0f, (vector){0} + 1.0f, (vector){0});
}

__attribute__((noinline)) static vector any_value(int activation, vector x)
{
    const vector zero = {0};
    switch (activation) {
    case ACTIVATION_tanh:
        return vector_tanh(x);
    case ACTIVATION_sigmoid:
        return vector_sigmoid(x);
    case ACTIVATION_linear:
        return x;
    case ACTIVATION_relu:
        return ramp(x);
    case ACTIVATION_hard_sigmoid:
        return choose(x < -3.0f, zero, choose(x > 3.0f, zero + 1.0f, x / 6.0f + 0.5f));
    default:
        for (int i = 0; i < LANES; i++)
            x[i] = activation_value(activation, x[i]);
        return x;
    }
}

__attribute__((noinline)) static vector any_derivative(int activation, vector x, vector y)
{
    const vector zero = {0};
    switch (activation) {
    case ACTIVATION_tanh:
        return 1.0f - y * y;
    case ACTIVATION_sigmoid:
        return (1.0f - y) * y;
    case ACTIVATION_linear:
        return zero + 1.0f;
    case ACTIVATION_relu:
        return ramp_derivative(x);
    case ACTIVATION_hard_sigmoid:
        return choose((x > -3.0f) & (x < 3.0f), zero + 1.0f / 6.0f, zero);
    default:
        for (int i = 0; i < LANES; i++)
            x[i] = activation_derivative(activation, x[i], y[i]);
        return x;
    }
}

ALWAYS_INLINE vector activate(bool usual, int activation, vector x)
{
    if (!usual)
        return any_value(activation, x);
    if (activation == ACTIVATION_sigmoid)
        return vector_sigmoid(x);
    return activation == ACTIVATION_tanh ? vector_tanh(x) : ramp(x);
}

/* From what a record keeps. */
ALWAYS_INLINE struct gate recall(bool usual, int activation, vector saved)
{
    if (usual && activation == ACTIVATION_sigmoid)
        return (struct gate){saved, (1.0f - saved) * saved};
    if (usual)
        return (struct gate){saved, activation == ACTIVATION_tanh ? 1.0f - saved * saved
                                                                  : ramp_derivative(saved)};
    vector value = any_value(activation, saved);
    return (struct gate){value, any_derivative(activation, saved, value)};
}

#define CELL_PARAMETERS struct cell_row row, struct cell_functions f, ptrdiff_t at, ptrdiff_t count
#define GET(base, block) load((base) + (block) * row.units + at, count)
#define PUT(base, block, value) store((base) + (block) * row.units + at, value, count)
#define RECALL(function, block) recall(f.usual, function, GET(row.record, block))

/* Notes a gate's value in its block, if that is what the record keeps. */
#define KEEP(block, value) (f.usual && row.saves ? PUT(row.record, block, value) : (void)0)
#define SAVE(block, value) (row.saves ? PUT(row.record, block, value) : (void)0)

/* A step is two passes, in each of which no activation waits for another. */
ALWAYS_INLINE void lstm_cell_forward(CELL_PARAMETERS)
{
    vector input = activate(f.usual, f.gate, GET(row.record, LSTM_INPUT));
    vector forget = activate(f.usual, f.gate, GET(row.record, LSTM_FORGET));
    vector candidate = activate(f.usual, f.activation, GET(row.record, CANDIDATE));
    vector previous = GET(row.cell, 0);
    KEEP(LSTM_INPUT, input);
    KEEP(LSTM_FORGET, forget);
    KEEP(CANDIDATE, candidate);
    SAVE(LSTM_PREVIOUS_CELL, previous);
    PUT(row.cell, 0, forget * previous + input * candidate);
}

ALWAYS_INLINE void lstm_output_forward(CELL_PARAMETERS)
{
    vector output = activate(f.usual, f.gate, GET(row.record, LSTM_OUTPUT));
    vector squashed = activate(f.usual, f.activation, GET(row.cell, 0));
    KEEP(LSTM_OUTPUT, output);
    SAVE(LSTM_PREVIOUS_HIDDEN, GET(row.hidden, 0));
    PUT(row.hidden, 0, output * squashed);
}

ALWAYS_INLINE void lstm_backward(CELL_PARAMETERS)
{
    struct gate input = RECALL(f.gate, LSTM_INPUT), forget = RECALL(f.gate, LSTM_FORGET);
    struct gate candidate = RECALL(f.activation, CANDIDATE), output = RECALL(f.gate, LSTM_OUTPUT);
    vector previous = GET(row.record, LSTM_PREVIOUS_CELL), dhidden = GET(row.hidden, 0);
    vector cell = forget.value * previous + input.value * candidate.value;
    struct gate squashed =
        recall(f.usual, f.activation, f.usual ? activate(true, f.activation, cell) : cell);
    vector dcell = GET(row.cell, 0) + dhidden * output.value * squashed.derivative;
    PUT(row.record, LSTM_INPUT, dcell * candidate.value * input.derivative);
    PUT(row.record, LSTM_FORGET, dcell * previous * forget.derivative);
    PUT(row.record, CANDIDATE, dcell * input.value * candidate.derivative);
    PUT(row.record, LSTM_OUTPUT, dhidden * squashed.value * output.derivative);
    PUT(row.cell, 0, dcell * forget.value);
    PUT(row.hidden, 0, (vector){0});
}

ALWAYS_INLINE void gru_candidate_forward(vector sum, CELL_PARAMETERS)
{
    vector update = activate(f.usual, f.gate, GET(row.record, GRU_UPDATE));
    vector candidate = activate(f.usual, f.activation, sum), previous = GET(row.hidden, 0);
    KEEP(GRU_UPDATE, update);
    SAVE(CANDIDATE, f.usual ? candidate : sum);
    SAVE(GRU_PREVIOUS_HIDDEN, previous);
    PUT(row.hidden, 0, update * previous + (1.0f - update) * candidate);
}

/* Returns the gradient of the candidate's sum. */
ALWAYS_INLINE vector gru_candidate_backward(CELL_PARAMETERS)
{
    struct gate update = RECALL(f.gate, GRU_UPDATE), candidate = RECALL(f.activation, CANDIDATE);
    vector dhidden = GET(row.hidden, 0),
           dsum = dhidden * (1.0f - update.value) * candidate.derivative;
    PUT(row.record, GRU_UPDATE,
        dhidden * (GET(row.record, GRU_PREVIOUS_HIDDEN) - candidate.value) * update.derivative);
    PUT(row.record, CANDIDATE, dsum);
    PUT(row.hidden, 0, dhidden * update.value);
    return dsum;
}

ALWAYS_INLINE void gru_forward(CELL_PARAMETERS)
{
    vector reset = activate(f.usual, f.gate, GET(row.record, GRU_RESET));
    vector sum = GET(row.record, CANDIDATE) + reset * GET(row.record, GRU_TERM);
    gru_candidate_forward(sum, row, f, at, count);
    KEEP(GRU_RESET, reset);
}

ALWAYS_INLINE void gru_backward(CELL_PARAMETERS)
{
    struct gate reset = RECALL(f.gate, GRU_RESET);
    vector dsum = gru_candidate_backward(row, f, at, count);
    PUT(row.record, GRU_RESET, dsum * GET(row.record, GRU_TERM) * reset.derivative);
    PUT(row.record, GRU_TERM, dsum * reset.value);
}

/* A GRU that resets before its product has two halves, with that product between them. */
ALWAYS_INLINE void reset_forward(CELL_PARAMETERS)
{
    vector reset = activate(f.usual, f.gate, GET(row.record, GRU_RESET));
    KEEP(GRU_RESET, reset);
    PUT(row.record, GRU_TERM, reset * GET(row.hidden, 0));
}

ALWAYS_INLINE void candidate_forward(CELL_PARAMETERS)
{
    gru_candidate_forward(GET(row.record, CANDIDATE), row, f, at, count);
}

ALWAYS_INLINE void reset_backward(CELL_PARAMETERS)
{
    struct gate reset = RECALL(f.gate, GRU_RESET);
    vector dterm = GET(row.dterm, 0);
    PUT(row.record, GRU_RESET, dterm * GET(row.record, GRU_PREVIOUS_HIDDEN) * reset.derivative);
    PUT(row.hidden, 0, GET(row.hidden, 0) + dterm * reset.value);
}

ALWAYS_INLINE void simple_forward(CELL_PARAMETERS)
{
    vector hidden = activate(f.usual, f.activation, GET(row.record, SIMPLE_SUM));
    KEEP(SIMPLE_SUM, hidden);
    SAVE(SIMPLE_PREVIOUS_HIDDEN, GET(row.hidden, 0));
    PUT(row.hidden, 0, hidden);
}

ALWAYS_INLINE void simple_backward(CELL_PARAMETERS)
{
    PUT(row.record, SIMPLE_SUM, GET(row.hidden, 0) * RECALL(f.activation, SIMPLE_SUM).derivative);
    PUT(row.hidden, 0, (vector){0});
}

#endif
