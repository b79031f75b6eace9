/* One time step of a layer that is too large for the persistent kernel: the product with the
 * recurrent kernel U and the gates, in one launch. A group takes a tile of TILE rows by TILE units.
 *
 * Both ways, each gate's product is its feed[rows, units] times its block of a matrix. Both are
 * packed, so that a tile's part of each is contiguous and is read straight into registers:
 *   matrix  [unit tiles, padded units, gates, TILE]: U, or going backward its blocks transposed
 *   feed    [row tiles, padded units, feeds, TILE]: the hidden state, or the gates' gradients.
 *           Going forward without dropout, the gates share one feed.
 * Four threads, a team, have 8 by 8 sums each. The teams share out the gates and the terms. */
#include "engine/backend/kernels/recurrent/gates.h"

/* Offsets fit in 32 bits, which saves a GPU registers and instructions. */
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

#define TEAMS (GROUP_THREADS / 4)
/* Of quads, and a little longer than the threads need, so that its readers use all the banks. */
#define EXCHANGE_ROW (GROUP_THREADS + 4)

struct tile_thread {
    struct quad sums[2][4][2]; /* rows in two quads, by columns in two quads */
    /* The rest is of the one row and unit whose gates the thread applies. */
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

INLINE GLOBAL float *feed_at(struct cell_params c, int feeds, GLOBAL float *feed, int32_t row,
                             int32_t unit)
{
    return feed + (row / TILE * padded_units(c.layer) + unit) * feeds * TILE + row % TILE;
}

/* The items are the elements of the matrix, and then the first feed's rows and units.
 * matrix, feed? | U, the first hidden state?, factors? */
KERNEL(recurrent_pack)
{
    struct cell_params c = args.params.recurrent.cell;
    struct recurrent_params p = c.layer;
    GLOBAL float *weights = TENSOR(float, 2), *hidden = TENSOR(float, 3);
    GLOBAL float *factors = TENSOR(float, 4);
    int32_t padded = padded_units(p), size = padded * padded * p.gates;
    FOR_EACH_ITEM(item, args.count) {
        int32_t i = (int32_t)item, line = i / TILE / p.gates, gate = i / TILE % p.gates;
        int32_t term = line % padded, unit = line / padded * TILE + i % TILE;
        int32_t from = c.stage == STAGE_FORWARD ? term : unit, to = term + unit - from;
        if (i < size) {
            TENSOR(float, 0)
            [i] = term < p.units && unit < p.units ? weights[(from * p.gates + gate) * p.units + to]
                                                   : 0.0f;
            continue;
        }
        int32_t row = (i - size) / padded, feeds = feed_count(c, factors != 0);
        unit = (i - size) % padded;
        int is_inside = row < p.batch && unit < p.units;
        for (gate = 0; gate < feeds; gate++)
            feed_at(c, feeds, TENSOR(float, 1), row, unit)[gate * TILE] =
                is_inside ? hidden[row * p.units + unit] *
                                (factors ? factors[(row * p.gates + gate) * p.units + unit] : 1.0f)
                          : 0.0f;
    }
}

/* Starts the loads of all that the gates will need, which arrive while the product is made. */
INLINE void read_unit(struct cell_params c, const struct tile_tensors *t, struct tile_thread *own)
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

/* The factors of two of a thread's terms. */
struct factor_pairs {
    struct quad rows[2][2], columns[2][2];
};

/* Where those of its next terms are, and how many quads lie from one term to the next. */
struct term_cursor {
    const GLOBAL struct quad *rows, *columns;
    int row_stride, column_stride, count;
};

INLINE struct term_cursor first_terms(struct cell_params c, const struct tile_tensors *t,
                                      const struct tile_thread *own, int thread)
{
    int gates = c.layer.gates, feeds = feed_count(c, t->factors != 0), quads = TILE / 4;
    int gate = thread / 4 % gates, slice = thread / 4 / gates, slices = TEAMS / gates;
    int32_t padded = padded_units(c.layer);
    int32_t row = (own->row / TILE * padded + slice) * feeds + (feeds > 1 ? gate : 0);
    int32_t column = (own->unit / TILE * padded + slice) * gates + gate;
    struct term_cursor at = {t->feed + (row * quads + thread / 2 % 2),
                             t->matrix + (column * quads + thread % 2), slices * feeds * quads,
                             slices * gates * quads,
                             slice < slices ? (c.layer.units - slice + slices - 1) / slices : 0};
    return at;
}

/* It may read beyond the last term, by up to TILE_SLACK_FLOATS. */
INLINE struct factor_pairs load_terms(struct term_cursor *at)
{
    struct factor_pairs loaded;
    UNROLLED
    for (int i = 0; i < 2; i++, at->rows += at->row_stride, at->columns += at->column_stride) {
        loaded.rows[i][0] = at->rows[0];
        loaded.rows[i][1] = at->rows[2];
        loaded.columns[i][0] = at->columns[0];
        loaded.columns[i][1] = at->columns[2];
    }
    return loaded;
}

INLINE void add_terms_to_sums(struct tile_thread *own, const struct factor_pairs *f, int count)
{
    UNROLLED
    for (int term = 0; term < 2 && term < count; term++) {
        UNROLLED
        for (int i = 0; i < 64; i++)
            own->sums[i / 32][i / 8 % 4][i / 4 % 2].at[i % 4] +=
                f->rows[term][i / 32].at[i / 8 % 4] * f->columns[term][i / 4 % 2].at[i % 4];
    }
}

/* Two terms are multiplied while the factors of the next two are on their way. */
INLINE void multiply_tile(struct cell_params c, const struct tile_tensors *t,
                          struct tile_thread *own, int thread)
{
    struct term_cursor at = first_terms(c, t, own, thread);
    struct factor_pairs even = load_terms(&at), odd = load_terms(&at);
    read_unit(c, t, own);
    UNROLLED
    for (int i = 0; i < 64; i++)
        own->sums[i / 32][i / 8 % 4][i / 4 % 2].at[i % 4] = 0.0f;
    ROLLED
    for (; at.count > 4; at.count -= 4) {
        add_terms_to_sums(own, &even, 2);
        even = load_terms(&at);
        add_terms_to_sums(own, &odd, 2);
        odd = load_terms(&at);
    }
    add_terms_to_sums(own, &even, at.count);
    add_terms_to_sums(own, &odd, at.count - 2);
}

/* Adds up the teams' sums for one row and unit. */
INLINE void gather_product(int gates, const IN_LOCAL struct quad *exchange, struct tile_thread *own,
                           int thread)
{
    const IN_LOCAL float *sums = exchange[thread / 16 % 8 * EXCHANGE_ROW].at + thread % 16;
    UNROLLED
    for (int team = 0; team < TEAMS; team++)
        own->product.at[team % gates] += sums[team * 16];
}

INLINE void apply_forward(struct cell_params c, const struct tile_tensors *t,
                          struct tile_thread *own, GLOBAL float *record)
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
                           struct tile_thread *own, GLOBAL float *record)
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
INLINE void apply_gates(struct cell_params c, const struct tile_tensors *t, struct tile_thread *own)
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
            feed_at(c, feeds, t->next_feed, own->row, own->unit)[i * TILE] =
                is_inside ? own->product.at[i] : 0.0f;
}

/* The cell and its number of gates are constants once this is inlined. */
INLINE void run_tile(struct cell_params c, int cell, int gates, const struct tile_tensors *t,
                     IN_LOCAL struct quad *exchange)
{
    PRIVATE(struct tile_thread, threads, GROUP_THREADS);
    c.layer.cell = cell;
    c.layer.gates = gates;
    uint32_t across = (uint32_t)padded_units(c.layer) / TILE, group = (uint32_t)GROUP_ID;
    FOR_EACH_THREAD(thread) {
        /* The bits of `thread` are, from the highest, those of sums' indices and of a team's. */
        struct tile_thread *own = PRIVATE_OF(threads, thread);
        own->row = (int32_t)(group / across) * TILE + thread / 128 * 8 + thread / 8 % 2 * 4 +
                   thread / 32 % 4;
        own->unit = (int32_t)(group % across) * TILE + thread / 16 % 2 * 8 + thread % 8;
        if (t->feed)
            multiply_tile(c, t, own, thread);
        else
            read_unit(c, t, own);
    }
    UNROLLED
    for (int half = 0; t->feed && half < 2; half++) {
        FOR_EACH_THREAD(thread) {
            UNROLLED
            for (int i = 0; i < 8; i++)
                exchange[i * EXCHANGE_ROW + thread] =
                    PRIVATE_OF(threads, thread)->sums[half][i / 2][i % 2];
        }
        BARRIER();
        FOR_EACH_THREAD(thread)
            if (thread / 128 == half)
                gather_product(gates, exchange, PRIVATE_OF(threads, thread), thread);
        if (half == 0)
            BARRIER();
    }
    FOR_EACH_THREAD(thread)
        apply_gates(c, t, PRIVATE_OF(threads, thread));
}

/* The tensors are those of struct tile_tensors. Going backward, step -1 only carries the gradient
 * to the first state. */
KERNEL(recurrent_tile)
{
    LOCAL struct quad exchange[8 * EXCHANGE_ROW];
    struct cell_params c = args.params.recurrent.cell;
    // clang-format off
    struct tile_tensors t = {
        TENSOR(float, 0), TENSOR(float, 1), TENSOR(float, 2), TENSOR(int32_t, 3), TENSOR(float, 4),
        TENSOR(struct quad, 5), TENSOR(struct quad, 6), TENSOR(float, 7),
        {TENSOR(float, 8), TENSOR(float, 9)}, {TENSOR(float, 10), TENSOR(float, 11)},
        TENSOR(struct quad, 12)};
    // clang-format on
    if (c.layer.cell == CELL_LSTM)
        run_tile(c, CELL_LSTM, 4, &t, exchange);
    else if (c.layer.cell == CELL_GRU)
        run_tile(c, CELL_GRU, 3, &t, exchange);
    else
        run_tile(c, CELL_SIMPLE, 1, &t, exchange);
}
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
