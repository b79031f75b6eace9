/* What the CPU's recurrent layers and the GPU kernels agree on.
 * A step takes an input x[inputs] and a hidden state h[units], and an LSTM's also a cell state
 * c[units]. The kernel W[inputs, gates * units], the recurrent kernel U[units, gates * units] and
 * the bias b have a block of columns for each gate. With the activation f, the gates' activation s
 * and `*` for products of elements:
 *   LSTM     input, forget, output = s(x W + h U + b)        candidate = f(x W + h U + b)
 *            c' = forget * c + input * candidate             h' = output * f(c')
 *   GRU      update, reset = s(x W + b + h U + b2)
 *            candidate = f(x W + b + reset * (h U + b2))
 *            h' = update * h + (1 - update) * candidate
 *            If it resets before its product, there is no b2, and
 *            candidate = f(x W + b + (reset * h) U)
 *   simple   h' = f(x W + h U + b)
 *
 * Each step of each sample has a record of blocks that are `units` wide. It starts as the input's
 * projection, the forward pass turns it into what the backward pass needs, and that leaves the
 * gates' gradients in their place:
 *   LSTM              input, forget, candidate, output | previous cell | previous hidden
 *   GRU               update, reset, candidate | the candidate's recurrent term | previous hidden
 *   GRU, reset before update, reset, candidate | reset times previous hidden | previous hidden
 *   simple            the sum | previous hidden */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_RECORD_H
#define RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_RECORD_H

#include "engine/backend/kernels/scalar.h"

#define LSTM_INPUT 0
#define LSTM_FORGET 1
#define CANDIDATE 2 /* in an LSTM and in a GRU */
#define LSTM_OUTPUT 3
#define LSTM_PREVIOUS_CELL 4
#define LSTM_PREVIOUS_HIDDEN 5

#define GRU_UPDATE 0
#define GRU_RESET 1
#define GRU_TERM 3
#define GRU_PREVIOUS_HIDDEN 4

#define SIMPLE_SUM 0
#define SIMPLE_PREVIOUS_HIDDEN 1

INLINE int blocks_of(int cell)
{
    return 1 + (cell == CELL_LSTM     ? LSTM_PREVIOUS_HIDDEN
                : cell == CELL_SIMPLE ? SIMPLE_PREVIOUS_HIDDEN
                                      : GRU_PREVIOUS_HIDDEN);
}

/* The last block of a record. */
INLINE int previous_hidden_block(struct recurrent_params p)
{
    return blocks_of(p.cell) - 1;
}

INLINE int64_t record_floats(struct recurrent_params p)
{
    return (int64_t)blocks_of(p.cell) * p.units;
}

/* The parts of the kernels' state: two of [batch, units], then two of [batch, gates, units]. FEED
 * is what each gate's block of the recurrent kernel multiplies next, and PRODUCT what that gave. */
enum state_part {
    STATE_HIDDEN,
    STATE_CELL,
    STATE_FEED,
    STATE_PRODUCT,
    STATE_END,
};

INLINE int64_t state_offset(struct recurrent_params p, int part)
{
    int blocks = part <= STATE_FEED ? part : STATE_FEED + (part - STATE_FEED) * p.gates;
    return (int64_t)p.batch * p.units * blocks;
}

/* With dropout the gates come first instead, since a library's batch of products may not
 * interleave. */
INLINE int32_t state_row_stride(struct recurrent_params p, int has_dropout)
{
    return has_dropout ? p.units : p.gates * p.units;
}

INLINE int32_t state_gate_stride(struct recurrent_params p, int has_dropout)
{
    return has_dropout ? p.batch * p.units : p.units;
}

/* An iteration counts steps in the order in which they are computed. */
INLINE int32_t input_step(struct recurrent_params p, int32_t iteration)
{
    return p.direction == DIRECTION_FORWARD ? iteration : p.steps - 1 - iteration;
}

INLINE int32_t output_step(struct recurrent_params p, int32_t iteration)
{
    return p.direction == DIRECTION_BACKWARD_ALIGNED ? p.steps - 1 - iteration : iteration;
}

/* Where an element of the recurrent kernel lies once each gate's block has been transposed. */
INLINE int32_t transposed_index(struct recurrent_params p, int32_t index)
{
    int32_t width = p.gates * p.units, column = index % width, unit = column % p.units;
    return unit * width + column - unit + index / width;
}

#define ACTIVATION_VALUE_CASE(name, function, a)                                                   \
    case ACTIVATION_##name:                                                                        \
        return unary_value(UNARY_##function, x, a, 0.0f);
OUT_OF_LINE float activation_value(int activation, float x)
{
    switch (activation) {
        CELL_ACTIVATIONS(ACTIVATION_VALUE_CASE)
    default:
        return NAN;
    }
}

#define ACTIVATION_DERIVATIVE_CASE(name, function, a)                                              \
    case ACTIVATION_##name:                                                                        \
        return unary_derivative(UNARY_##function, x, y, a, 0.0f);
OUT_OF_LINE float activation_derivative(int activation, float x, float y)
{
    switch (activation) {
        CELL_ACTIVATIONS(ACTIVATION_DERIVATIVE_CASE)
    default:
        return NAN;
    }
}

#endif
