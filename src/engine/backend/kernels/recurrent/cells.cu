/* The cells' time loop: see gpu/recurrent_cells.c. A record keeps its gates' sums. One thread has
 * one unit of one row for the whole of a stage, and only a product reads another thread's work. */
#include "engine/backend/kernels/recurrent_record.h"

/* Everything of one unit of one row. */
struct unit {
    struct recurrent_params p;
    GLOBAL float *hidden, *cell, *feed, *product, *factors;
    GLOBAL float *record, *output, *bias; /* the output's gradient, going backward */
};

/* The tensors of recurrent_stage and recurrent_loop:
 *   state       see enum state_part
 *   factors?    [batch, gates, units], of recurrent dropout
 *   records     [batch, steps, record_floats]
 *   sequence?   [batch, steps, units], or its gradient
 *   bias?       [gates * units], or [2, gates * units] for a GRU that resets after its product
 *   lengths?    [batch] */
struct cell_tensors {
    GLOBAL float *state, *factors, *records, *sequence, *bias;
    GLOBAL int32_t *lengths;
};

#define CELL_TENSORS                                                                               \
    {TENSOR(float, 0), TENSOR(float, 1), TENSOR(float, 2),                                         \
     TENSOR(float, 3), TENSOR(float, 4), TENSOR(int32_t, 5)}
#define BLOCK(part, index) u.part[(int64_t)(index) * u.p.units]
#define GATE(part, gate) u.part[(int64_t)(gate) * state_gate_stride(u.p, u.factors != 0)]

INLINE struct unit state_of(struct recurrent_params p, GLOBAL float *state, GLOBAL float *factors,
                            int64_t row, int32_t unit)
{
    int64_t single = row * p.units + unit, gated = row * state_row_stride(p, factors != 0) + unit;
    struct unit u;
    u.p = p;
    u.hidden = state + state_offset(p, STATE_HIDDEN) + single;
    u.cell = state + state_offset(p, STATE_CELL) + single;
    u.feed = state + state_offset(p, STATE_FEED) + gated;
    u.product = state + state_offset(p, STATE_PRODUCT) + gated;
    u.factors = factors ? factors + row * p.gates * p.units + unit : factors;
    u.record = u.output = u.bias = 0;
    return u;
}

INLINE float factor_of(struct unit u, int gate)
{
    return u.factors ? BLOCK(factors, gate) : 1.0f;
}

INLINE void feed_gates(struct unit u, float hidden)
{
    ROLLED
    for (int gate = 0; gate < u.p.gates; gate++)
        GATE(feed, gate) = hidden * factor_of(u, gate);
}

INLINE float input_term(struct unit u, int gate)
{
    return BLOCK(record, gate) + (u.bias ? BLOCK(bias, gate) : 0.0f);
}

INLINE float recurrent_term(struct unit u, int gate)
{
    int has_bias = u.bias && u.p.cell == CELL_GRU;
    return GATE(product, gate) + (has_bias ? BLOCK(bias, u.p.gates + gate) : 0.0f);
}

INLINE int function_of(struct recurrent_params p, int gate)
{
    return gate == CANDIDATE || p.cell == CELL_SIMPLE ? p.activation : p.gate_activation;
}

INLINE void unit_forward(struct unit u)
{
    float value[MAX_GATES] = {0}, previous = *u.hidden;
    ROLLED
    for (int gate = 0; gate < u.p.gates; gate++) {
        float term = recurrent_term(u, gate);
        if (u.p.cell == CELL_GRU && gate == CANDIDATE) {
            BLOCK(record, GRU_TERM) = term;
            term *= value[GRU_RESET];
        }
        float sum = input_term(u, gate) + term;
        BLOCK(record, gate) = sum;
        value[gate] = activation_value(function_of(u.p, gate), sum);
    }
    float hidden = value[SIMPLE_SUM];
    if (u.p.cell == CELL_LSTM) {
        BLOCK(record, LSTM_PREVIOUS_CELL) = *u.cell;
        *u.cell = value[LSTM_FORGET] * *u.cell + value[LSTM_INPUT] * value[CANDIDATE];
        hidden = value[LSTM_OUTPUT] * activation_value(u.p.activation, *u.cell);
    } else if (u.p.cell != CELL_SIMPLE) {
        hidden = value[GRU_UPDATE] * previous + (1.0f - value[GRU_UPDATE]) * value[CANDIDATE];
    }
    BLOCK(record, previous_hidden_block(u.p)) = previous;
    *u.hidden = hidden;
    if (u.output)
        *u.output = hidden;
    feed_gates(u, hidden);
}

INLINE void reset_forward(struct unit u)
{
    float reset = activation_value(u.p.gate_activation,
                                   input_term(u, GRU_RESET) + recurrent_term(u, GRU_RESET));
    BLOCK(record, GRU_TERM) = reset * *u.hidden;
    GATE(feed, CANDIDATE) = reset * *u.hidden * factor_of(u, CANDIDATE);
}

/* With what the later step's products carry back. */
INLINE float whole_hidden(struct unit u, uint32_t carried)
{
    float sum = *u.hidden;
    ROLLED
    for (int gate = 0; gate < u.p.gates; gate++)
        if (carried >> gate & 1u)
            sum += GATE(product, gate) * factor_of(u, gate);
    return sum;
}

INLINE void set_gradient(struct unit u, int gate, float gradient)
{
    BLOCK(record, gate) = gradient;
    GATE(feed, gate) = gradient;
}

/* `value` and `derivative` are each gate's, at its sum. Its block gets that sum's gradient. */
INLINE void lstm_backward(struct unit u, const float *value, const float *derivative, float dhidden)
{
    float previous = BLOCK(record, LSTM_PREVIOUS_CELL);
    float cell = value[LSTM_FORGET] * previous + value[LSTM_INPUT] * value[CANDIDATE];
    float squashed = activation_value(u.p.activation, cell);
    float dcell = *u.cell + dhidden * value[LSTM_OUTPUT] *
                                activation_derivative(u.p.activation, cell, squashed);
    set_gradient(u, LSTM_INPUT, dcell * value[CANDIDATE] * derivative[LSTM_INPUT]);
    set_gradient(u, LSTM_FORGET, dcell * previous * derivative[LSTM_FORGET]);
    set_gradient(u, CANDIDATE, dcell * value[LSTM_INPUT] * derivative[CANDIDATE]);
    set_gradient(u, LSTM_OUTPUT, dhidden * squashed * derivative[LSTM_OUTPUT]);
    *u.cell = dcell * value[LSTM_FORGET];
}

INLINE void gru_backward(struct unit u, const float *value, const float *derivative, float dhidden)
{
    float previous = BLOCK(record, previous_hidden_block(u.p));
    float dsum = dhidden * (1.0f - value[GRU_UPDATE]) * derivative[CANDIDATE];
    set_gradient(u, GRU_UPDATE, dhidden * (previous - value[CANDIDATE]) * derivative[GRU_UPDATE]);
    set_gradient(u, CANDIDATE, dsum);
    *u.hidden = dhidden * value[GRU_UPDATE];
    if (u.p.cell == CELL_GRU) {
        set_gradient(u, GRU_RESET, dsum * BLOCK(record, GRU_TERM) * derivative[GRU_RESET]);
        BLOCK(record, GRU_TERM) = dsum * value[GRU_RESET];
        GATE(feed, CANDIDATE) = dsum * value[GRU_RESET];
    }
}

INLINE void unit_backward(struct unit u, uint32_t carried)
{
    float value[MAX_GATES] = {0}, derivative[MAX_GATES] = {0};
    ROLLED
    for (int gate = 0; gate < u.p.gates; gate++) {
        value[gate] = activation_value(function_of(u.p, gate), BLOCK(record, gate));
        derivative[gate] =
            activation_derivative(function_of(u.p, gate), BLOCK(record, gate), value[gate]);
    }
    float dhidden = whole_hidden(u, carried) + (u.output ? *u.output : 0.0f);
    *u.hidden = 0.0f;
    if (u.p.cell == CELL_LSTM)
        lstm_backward(u, value, derivative, dhidden);
    else if (u.p.cell == CELL_SIMPLE)
        set_gradient(u, SIMPLE_SUM, dhidden * derivative[SIMPLE_SUM]);
    else
        gru_backward(u, value, derivative, dhidden);
}

INLINE void reset_backward(struct unit u)
{
    float sum = BLOCK(record, GRU_RESET), reset = activation_value(u.p.gate_activation, sum);
    float dterm = GATE(product, CANDIDATE) * factor_of(u, CANDIDATE);
    set_gradient(u, GRU_RESET,
                 dterm * BLOCK(record, previous_hidden_block(u.p)) *
                     activation_derivative(u.p.gate_activation, sum, reset));
    *u.hidden += dterm * reset;
}

/* Beyond its row's length a record is zeros, which add nothing to any gradient. */
INLINE void run_stage(struct cell_params c, struct cell_tensors t, int64_t row, int32_t unit)
{
    struct unit u = state_of(c.layer, t.state, t.factors, row, unit);
    int64_t place = row * u.p.steps + c.step;
    u.record = t.records + place * record_floats(u.p) + unit;
    u.output = t.sequence ? t.sequence + place * u.p.units + unit : t.sequence;
    u.bias = t.bias ? t.bias + unit : t.bias;
    if (t.lengths && c.step >= t.lengths[row]) {
        ROLLED
        for (int block = 0; c.stage == STAGE_FORWARD && block <= previous_hidden_block(u.p);
             block++)
            BLOCK(record, block) = 0.0f;
    } else if (c.stage == STAGE_FORWARD) {
        unit_forward(u);
    } else if (c.stage == STAGE_BACKWARD) {
        unit_backward(u, c.carried);
    } else if (c.stage == STAGE_RESET_FORWARD) {
        reset_forward(u);
    } else {
        reset_backward(u);
    }
}

/* Starts the state, or its gradient.
 * state | factors?[batch, gates, units], hidden?[batch, units], cell?[batch, units] */
KERNEL(recurrent_begin)
{
    struct cell_params c = args.params.recurrent.cell;
    GLOBAL float *hidden = TENSOR(float, 2), *cell = TENSOR(float, 3);
    FOR_EACH_ITEM(i, args.count) {
        struct unit u = state_of(c.layer, TENSOR(float, 0), TENSOR(float, 1), i / c.layer.units,
                                 (int32_t)i % c.layer.units);
        *u.hidden = hidden ? hidden[i] : 0.0f;
        *u.cell = cell ? cell[i] : 0.0f;
        feed_gates(u, c.stage == STAGE_FORWARD ? *u.hidden : 0.0f);
        ROLLED
        for (int gate = 0; gate < u.p.gates; gate++)
            GATE(product, gate) = 0.0f;
    }
}

/* Writes the last state, or the gradient of the first, to `hidden` and `cell`. The tensors are
 * those of recurrent_begin. */
KERNEL(recurrent_end)
{
    struct cell_params c = args.params.recurrent.cell;
    GLOBAL float *hidden = TENSOR(float, 2), *cell = TENSOR(float, 3);
    FOR_EACH_ITEM(i, args.count) {
        struct unit u = state_of(c.layer, TENSOR(float, 0), TENSOR(float, 1), i / c.layer.units,
                                 (int32_t)i % c.layer.units);
        if (hidden)
            hidden[i] = whole_hidden(u, c.carried);
        if (cell)
            cell[i] = *u.cell;
    }
}

/* One stage of one time step, for each of [batch, units]: see struct cell_tensors. */
KERNEL(recurrent_stage)
{
    struct cell_params c = args.params.recurrent.cell;
    struct cell_tensors tensors = CELL_TENSORS;
    FOR_EACH_ITEM(i, args.count)
        run_stage(c, tensors, (int32_t)i / c.layer.units, (int32_t)i % c.layer.units);
}

/* One row's products for the gates from `first` up to `end`. Threads read neighbouring weights. */
INLINE void multiply_gates(struct recurrent_params p, struct cell_tensors t,
                           const GLOBAL float *matrix, int64_t row, int first, int end)
{
    int32_t width = p.gates * p.units;
    FOR_EACH_THREAD(thread) {
        for (int32_t column = first * p.units + thread; column < end * p.units;
             column += GROUP_THREADS) {
            struct unit u = state_of(p, t.state, t.factors, row, 0);
            GLOBAL float *feed = &GATE(feed, column / p.units),
                         *product = &GATE(product, column / p.units);
            float sum = 0.0f;
            for (int32_t k = 0; k < p.units; k++)
                sum += feed[k] * matrix[k * width + column];
            product[column % p.units] = sum;
        }
    }
    BARRIER();
}

/* A group takes a row through the MAX_STEPS_IN_A_LAUNCH steps that start at `step`, or as many as
 * there are. The last tensor is the recurrent kernel, or going backward that of
 * recurrent_transpose. Every thread meets the same barriers. */
KERNEL(recurrent_loop)
{
    struct cell_params c = args.params.recurrent.cell;
    struct cell_tensors tensors = CELL_TENSORS;
    struct recurrent_params p = c.layer;
    int forward = c.stage == STAGE_FORWARD, halves = p.cell == CELL_GRU_RESET_BEFORE ? 2 : 1;
    int32_t first_step = c.step;
    FOR_EACH_GROUP(row, p.batch) {
        int32_t length = tensors.lengths ? tensors.lengths[row] : p.steps;
        int32_t left = (forward ? p.steps : length) - first_step;
        int32_t stages = (left < MAX_STEPS_IN_A_LAUNCH ? left : MAX_STEPS_IN_A_LAUNCH) * halves;
        for (int32_t i = 0; i < stages; i++) {
            /* Going backward undoes the same stages in the opposite order. */
            int32_t position = forward ? i : stages - 1 - i;
            int resets = halves == 2 && position % 2 == 0;
            int first = halves == 2 && !resets ? CANDIDATE : 0, end = resets ? CANDIDATE : p.gates;
            c.step = first_step + position / halves;
            c.stage = resets ? (forward ? STAGE_RESET_FORWARD : STAGE_RESET_BACKWARD)
                             : (forward ? STAGE_FORWARD : STAGE_BACKWARD);
            if (forward && c.step < length)
                multiply_gates(p, tensors, TENSOR(float, 6), row, first, end);
            FOR_EACH_THREAD(thread)
                for (int32_t unit = thread; unit < p.units; unit += GROUP_THREADS)
                    run_stage(c, tensors, row, unit);
            BARRIER();
            if (!forward)
                multiply_gates(p, tensors, TENSOR(float, 6), row, first, end);
        }
    }
}

/* Transposes each gate's block of the recurrent kernel where it stands.
 * out[units, gates * units] | kernel[units, gates * units] */
KERNEL(recurrent_transpose)
{
    GLOBAL float *out = TENSOR(float, 0), *weights = TENSOR(float, 1);
    FOR_EACH_ITEM(i, args.count)
        out[i] = weights[transposed_index(args.params.recurrent.cell.layer, (int32_t)i)];
}

/* Applies one gate's dropout.
 * to[batch, steps, width] | from?[batch, steps, from_stride], factors?[batch, gates, width] */
KERNEL(recurrent_factors)
{
    struct factor_params p = args.params.recurrent.factors;
    GLOBAL float *to = TENSOR(float, 0), *from = TENSOR(float, 1), *factors = TENSOR(float, 2);
    FOR_EACH_ITEM(i, args.count) {
        int64_t place = (int32_t)i / p.width, column = (int32_t)i % p.width;
        float value = from ? from[place * p.from_stride + column] : 1.0f;
        if (factors)
            value *= factors[(place / p.steps * p.gates + p.gate) * p.width + column];
        to[i] = p.adds ? to[i] + value : value;
    }
}

#undef BLOCK
#undef GATE
