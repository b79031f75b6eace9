/* One time step of a layer that is too large for the persistent kernel: the product with the
 * recurrent kernel U and the gates, in one launch. A group takes a tile of TILE rows by TILE units.
 * This is all but the product, which tiled.cu and tensor_tiled.cu each make in their own way.
 *
 * Both ways, each gate's product is its feed[rows, units] times its block of a matrix. The matrix
 * is U, or going backward its blocks transposed. The feed is the hidden state, or the gates'
 * gradients. Going forward without dropout, the gates share one feed. Both are packed, so that a
 * tile's part of each is contiguous and is read straight into registers. A line is a row of a feed
 * or a column of the matrix, and a term is a place along it:
 *   FACTORS_PLAIN  [tiles of lines, padded terms, gates or feeds, TILE]
 *   the others     [tiles of lines, gates or feeds, fragments]: see tensor_cores.h */
#ifndef RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_TILE_H
#define RECURD_ENGINE_BACKEND_KERNELS_RECURRENT_TILE_H

#include "engine/backend/kernels/recurrent/tensor_cores.h"

/* Offsets fit in 32 bits, which saves a GPU registers and instructions. */
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

/* The one row and unit whose gates a thread applies. */
struct tile_unit {
    struct quad product, factors;
    struct quad bias; /* going backward, its gradient so far */
    int32_t row, unit;
    float read[SAVED_BLOCKS], doutput;
    struct unit_state state;
    int is_active;
};

/* Going backward the states and the sequence are gradients.
 *   records    [batch, steps, record_floats]
 *   sequence?  [batch, steps, units]
 *   bias?      as for recurrent_stage; going backward, [batch] of its gradient
 *   lengths?   [batch]
 *   factors?   [batch, gates, units], of recurrent dropout
 *   feed?      absent for zeros
 *   next_feed? absent in the last launch
 *   before?, after?  [batch, units]: the hidden state, and the cell state
 *   totals     [batch, units] quads: going backward, the bias's gradient so far */
struct tile_tensors {
    GLOBAL float *records, *sequence, *bias;
    GLOBAL int32_t *lengths;
    GLOBAL float *factors;
    GLOBAL struct quad *matrix, *feed;
    GLOBAL float *next_feed, *before[2], *after[2];
    GLOBAL struct quad *totals;
};

INLINE int32_t padded_units(struct recurrent_params p)
{
    return (p.units + TILE - 1) / TILE * TILE;
}

INLINE int feed_count(struct cell_params c, int has_dropout)
{
    return c.stage == STAGE_FORWARD && !has_dropout ? 1 : c.layer.gates;
}

// clang-format off
#define TILE_TENSORS                                                                               \
    {TENSOR(float, 0), TENSOR(float, 1), TENSOR(float, 2), TENSOR(int32_t, 3), TENSOR(float, 4),   \
     TENSOR(struct quad, 5), TENSOR(struct quad, 6), TENSOR(float, 7),                             \
     {TENSOR(float, 8), TENSOR(float, 9)}, {TENSOR(float, 10), TENSOR(float, 11)},                 \
     TENSOR(struct quad, 12)}
// clang-format on

/* Into one of the `parts` of a packed matrix or feed. */
INLINE void store_factor(struct cell_params c, GLOBAL float *packed, int parts, int part,
                         int32_t line, int32_t term, float value)
{
    int32_t padded = padded_units(c.layer);
    if (c.factors == FACTORS_PLAIN)
        packed[((line / TILE * padded + term) * parts + part) * TILE + line % TILE] = value;
    else
        store_in_fragments(c.factors, packed, line % TILE,
                           (line / TILE * parts + part) * padded + term, value);
}

/* Starts the loads of all that the gates will need, which arrive while the product is made. */
INLINE void read_unit(struct cell_params c, const struct tile_tensors *t, struct tile_unit *own)
{
    struct recurrent_params p = c.layer;
    int forward = c.stage == STAGE_FORWARD, is_inside = own->row < p.batch && own->unit < p.units;
    int32_t state = own->row * p.units + own->unit;
    int has_step = is_inside && c.step >= 0;
    int64_t place = (int64_t)own->row * p.steps + input_step(p, c.step);
    const GLOBAL float *record = t->records + place * record_floats(p) + own->unit;
    own->is_active = has_step && (!t->lengths || c.step < t->lengths[own->row]);
    own->state.hidden = is_inside && t->before[0] ? t->before[0][state] : 0.0f;
    own->state.cell = is_inside && t->before[1] ? t->before[1][state] : 0.0f;
    int blocks = forward || p.cell == CELL_SIMPLE ? p.gates : SAVED_BLOCKS;
    UNROLLED
    for (int i = 0; i < SAVED_BLOCKS; i++)
        own->read[i] = has_step && i < blocks ? record[i * p.units] : 0.0f;
    own->doutput =
        has_step && !forward && t->sequence
            ? t->sequence[(own->row * p.steps + output_step(p, c.step)) * p.units + own->unit]
            : 0.0f;
    UNROLLED
    for (int i = 0; i < 4; i++) {
        own->factors.at[i] = is_inside && t->factors && i < p.gates
                                 ? t->factors[(own->row * p.gates + i) * p.units + own->unit]
                                 : 1.0f;
        own->bias.at[i] =
            is_inside && forward ? bias_of(p.cell, p.units, t->bias, i, own->unit) : 0.0f;
        own->product.at[i] = 0.0f;
    }
    if (is_inside && !forward && t->feed)
        own->bias = t->totals[state];
}

INLINE void apply_forward(struct cell_params c, const struct tile_tensors *t, struct tile_unit *own,
                          GLOBAL float *record)
{
    struct recurrent_params p = c.layer;
    float block[MAX_BLOCKS] = {0};
    struct quad input;
    UNROLLED
    for (int i = 0; i < 4; i++)
        input.at[i] = own->read[i] + own->bias.at[i];
    if (own->is_active)
        gates_forward(p.cell, p.activation, input, own->product, &own->state, block);
    if (own->is_active && t->sequence)
        t->sequence[(own->row * p.steps + output_step(p, c.step)) * p.units + own->unit] =
            own->state.hidden;
    /* Beyond its row's length a record is zeros, which add nothing to any gradient. */
    UNROLLED
    for (int i = 0; i < MAX_BLOCKS; i++)
        if (i < blocks_of(p.cell))
            record[i * p.units] = block[i];
    UNROLLED
    for (int i = 0; i < 4; i++)
        own->product.at[i] = own->state.hidden * own->factors.at[i];
}

INLINE void apply_backward(struct cell_params c, const struct tile_tensors *t,
                           struct tile_unit *own, GLOBAL float *record)
{
    struct recurrent_params p = c.layer;
    UNROLLED
    for (int i = 0; i < 4; i++) {
        own->state.hidden += own->product.at[i] * own->factors.at[i];
        own->product.at[i] = 0.0f;
    }
    if (own->is_active) {
        own->state.hidden += own->doutput;
        own->product = gates_backward(p.cell, p.activation, own->read, &own->state);
        store_gradients(p.cell, p.units, record, own->product);
    }
    int32_t biases = (p.cell == CELL_GRU ? 2 : 1) * p.gates * p.units;
    UNROLLED
    for (int i = 0; i < 4; i++) {
        own->bias.at[i] += own->product.at[i];
        if (c.step == 0)
            store_bias_gradient(p.cell, p.units, t->bias + own->row * biases + own->unit, i,
                                own->bias.at[i]);
    }
    t->totals[own->row * p.units + own->unit] = own->bias;
}

/* Either way, the product is replaced by what the next step multiplies. */
INLINE void apply_gates(struct cell_params c, const struct tile_tensors *t, struct tile_unit *own)
{
    struct recurrent_params p = c.layer;
    int is_inside = own->row < p.batch && own->unit < p.units;
    if (is_inside) {
        int64_t place = (int64_t)own->row * p.steps + input_step(p, c.step);
        GLOBAL float *record = t->records + place * record_floats(p) + own->unit;
        if (c.stage == STAGE_FORWARD)
            apply_forward(c, t, own, record);
        else
            apply_backward(c, t, own, record);
        if (t->after[0])
            t->after[0][own->row * p.units + own->unit] = own->state.hidden;
        if (t->after[1])
            t->after[1][own->row * p.units + own->unit] = own->state.cell;
    }
    int feeds = feed_count(c, t->factors != 0);
    UNROLLED
    for (int i = 0; i < 4; i++)
        if (t->next_feed && i < feeds)
            store_factor(c, t->next_feed, feeds, i, own->row, own->unit,
                         is_inside ? own->product.at[i] : 0.0f);
}

// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
#endif
