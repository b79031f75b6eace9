/* One unit's gates, forward and backward, for the persistent and the tiled kernels. Those take the
 * cells whose gates are sigmoid and whose activation is tanh or ReLU, but no GRU that resets before
 * its product. Their records are those of recurrent_record.h, and keep the gates' values. */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_GATES_H
#define RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_GATES_H

#include "engine/backend/kernels/cuda_abi.h"
#include "engine/backend/kernels/recurrent_record.h"

/* Offsets fit in 32 bits, which saves a GPU registers and instructions. */
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

#define MAX_BLOCKS (LSTM_PREVIOUS_HIDDEN + 1)
/* Those that the backward pass reads. */
#define SAVED_BLOCKS 5

struct QUAD_ALIGNED quad {
    float at[4];
};

/* Or their gradients. */
struct unit_state {
    float hidden, cell;
};

/* Those that end as gradients. */
INLINE int gradient_blocks_of(int cell)
{
    return cell == CELL_SIMPLE ? 1 : 4;
}

INLINE float gate_value(float sum)
{
    return QUICK_DIVIDE(1.0f, 1.0f + expf(-sum));
}

INLINE float squash(int activation, float x)
{
    float smooth = tanhf(x);
    return activation == ACTIVATION_tanh ? smooth : x < 0.0f ? 0.0f : x;
}

INLINE float squash_derivative(int activation, float y)
{
    return activation == ACTIVATION_tanh ? 1.0f - y * y : truth(y > 0.0f);
}

/* What to add to a block of the input's projection. A GRU's fourth block has no projection, and
 * gets the bias of the candidate's recurrent term. */
INLINE float bias_of(int cell, int units, const GLOBAL float *bias, int block, int unit)
{
    if (!bias || block >= gradient_blocks_of(cell))
        return 0.0f;
    float input_side = cell != CELL_GRU || block != GRU_TERM ? bias[block * units + unit] : 0.0f;
    if (cell != CELL_GRU || block == CANDIDATE)
        return input_side;
    return input_side + bias[(3 + (block == GRU_TERM ? CANDIDATE : block)) * units + unit];
}

/* `input` has the biases in it. Fills in the record's blocks. */
INLINE void gates_forward(int cell, int activation, struct quad input, struct quad product,
                          struct unit_state *state, float *block)
{
    struct quad sum;
    UNROLLED
    for (int i = 0; i < 4; i++)
        sum.at[i] = input.at[i] + product.at[i];
    if (cell == CELL_LSTM) {
        UNROLLED
        for (int i = 0; i < 4; i++)
            block[i] = i == CANDIDATE ? squash(activation, sum.at[i]) : gate_value(sum.at[i]);
        block[LSTM_PREVIOUS_CELL] = state->cell;
        block[LSTM_PREVIOUS_HIDDEN] = state->hidden;
        state->cell = block[LSTM_FORGET] * state->cell + block[LSTM_INPUT] * block[CANDIDATE];
        state->hidden = block[LSTM_OUTPUT] * squash(activation, state->cell);
    } else if (cell == CELL_GRU) {
        float update = block[GRU_UPDATE] = gate_value(sum.at[GRU_UPDATE]);
        block[GRU_RESET] = gate_value(sum.at[GRU_RESET]);
        block[GRU_TERM] = product.at[CANDIDATE] + input.at[GRU_TERM];
        block[CANDIDATE] =
            squash(activation, input.at[CANDIDATE] + block[GRU_RESET] * block[GRU_TERM]);
        block[GRU_PREVIOUS_HIDDEN] = state->hidden;
        state->hidden = update * state->hidden + (1.0f - update) * block[CANDIDATE];
    } else {
        block[SIMPLE_PREVIOUS_HIDDEN] = state->hidden;
        state->hidden = block[SIMPLE_SUM] = squash(activation, sum.at[SIMPLE_SUM]);
    }
}

/* `v` is the record, and `state` has the whole of this step's gradients. It is left with the
 * earlier step's, but for what the product carries there. Returns the gradients of the gates'
 * recurrent products, and after a GRU's that of its candidate's sum. */
INLINE struct quad gates_backward(int cell, int activation, const float *v,
                                  struct unit_state *state)
{
    float dhidden = state->hidden;
    struct quad d = {{0.0f, 0.0f, 0.0f, 0.0f}};
    state->hidden = 0.0f;
    if (cell == CELL_LSTM) {
        float input = v[LSTM_INPUT], forget = v[LSTM_FORGET], output = v[LSTM_OUTPUT];
        float squashed = squash(activation, forget * v[LSTM_PREVIOUS_CELL] + input * v[CANDIDATE]);
        float dcell = state->cell + dhidden * (output * squash_derivative(activation, squashed));
        d.at[LSTM_INPUT] = dcell * (v[CANDIDATE] * (1.0f - input) * input);
        d.at[LSTM_FORGET] = dcell * (v[LSTM_PREVIOUS_CELL] * (1.0f - forget) * forget);
        d.at[CANDIDATE] = dcell * (input * squash_derivative(activation, v[CANDIDATE]));
        d.at[LSTM_OUTPUT] = dhidden * (squashed * (1.0f - output) * output);
        state->cell = dcell * forget;
    } else if (cell == CELL_GRU) {
        float update = v[GRU_UPDATE], reset = v[GRU_RESET];
        float dsum = dhidden * ((1.0f - update) * squash_derivative(activation, v[CANDIDATE]));
        d.at[GRU_UPDATE] =
            dhidden * ((v[GRU_PREVIOUS_HIDDEN] - v[CANDIDATE]) * (1.0f - update) * update);
        d.at[GRU_RESET] = dsum * (v[GRU_TERM] * (1.0f - reset) * reset);
        d.at[CANDIDATE] = dsum * reset;
        d.at[GRU_TERM] = dsum;
        state->hidden = dhidden * update;
    } else {
        d.at[SIMPLE_SUM] = dhidden * squash_derivative(activation, v[SIMPLE_SUM]);
    }
    return d;
}

INLINE void store_gradients(int cell, int units, GLOBAL float *record, struct quad d)
{
    UNROLLED
    for (int i = 0; i < 4; i++)
        if (i < gradient_blocks_of(cell))
            record[i * units] = cell == CELL_GRU && i >= CANDIDATE ? d.at[i ^ 1] : d.at[i];
}

/* `gradient` is the sum over time of one element of gates_backward's result. A GRU's two biases
 * share those of their first two gates. */
INLINE void store_bias_gradient(int cell, int units, GLOBAL float *dbias, int element,
                                float gradient)
{
    if (cell == CELL_GRU && element != GRU_TERM)
        dbias[(3 + element) * units] = gradient;
    if (cell == CELL_GRU ? element != CANDIDATE : element < gradient_blocks_of(cell))
        dbias[(cell == CELL_GRU && element == GRU_TERM ? CANDIDATE : element) * units] = gradient;
}

// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
#endif
