/* The tiled time step of tile.h in plain float32, and the packing of its factors. Four threads, a
 * team, have 8 by 8 sums each. The teams share out the gates and the terms. */
#include "engine/backend/kernels/recurrent/tile.h"

/* Offsets fit in 32 bits, which saves a GPU registers and instructions. */
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

#define TEAMS (GROUP_THREADS / 4)
/* Of quads, and a little longer than the threads need, so that its readers use all the banks. */
#define EXCHANGE_ROW (GROUP_THREADS + 4)

struct tile_thread {
    struct quad sums[2][4][2]; /* rows in two quads, by columns in two quads */
    struct tile_unit own;
};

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
            int is_weight = term < p.units && unit < p.units;
            store_factor(c, TENSOR(float, 0), p.gates, gate, unit, term,
                         is_weight ? weights[(from * p.gates + gate) * p.units + to] : 0.0f);
            continue;
        }
        int32_t row = (i - size) / padded, feeds = feed_count(c, factors != 0);
        unit = (i - size) % padded;
        for (gate = 0; gate < feeds; gate++) {
            float fed = 0.0f;
            if (row < p.batch && unit < p.units)
                fed = hidden[row * p.units + unit] *
                      (factors ? factors[(row * p.gates + gate) * p.units + unit] : 1.0f);
            store_factor(c, TENSOR(float, 1), feeds, gate, row, unit, fed);
        }
    }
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
                                      const struct tile_unit *own, int thread)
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

INLINE void add_terms_to_sums(struct tile_thread *self, const struct factor_pairs *f, int count)
{
    UNROLLED
    for (int term = 0; term < 2 && term < count; term++) {
        UNROLLED
        for (int i = 0; i < 64; i++)
            self->sums[i / 32][i / 8 % 4][i / 4 % 2].at[i % 4] +=
                f->rows[term][i / 32].at[i / 8 % 4] * f->columns[term][i / 4 % 2].at[i % 4];
    }
}

/* Two terms are multiplied while the factors of the next two are on their way. */
INLINE void multiply_tile(struct cell_params c, const struct tile_tensors *t,
                          struct tile_thread *self, int thread)
{
    struct term_cursor at = first_terms(c, t, &self->own, thread);
    struct factor_pairs even = load_terms(&at), odd = load_terms(&at);
    read_unit(c, t, &self->own);
    UNROLLED
    for (int i = 0; i < 64; i++)
        self->sums[i / 32][i / 8 % 4][i / 4 % 2].at[i % 4] = 0.0f;
    ROLLED
    for (; at.count > 4; at.count -= 4) {
        add_terms_to_sums(self, &even, 2);
        even = load_terms(&at);
        add_terms_to_sums(self, &odd, 2);
        odd = load_terms(&at);
    }
    add_terms_to_sums(self, &even, at.count);
    add_terms_to_sums(self, &odd, at.count - 2);
}

/* Adds up the teams' sums for one row and unit. */
INLINE void gather_product(int gates, const IN_LOCAL struct quad *exchange, struct tile_unit *own,
                           int thread)
{
    const IN_LOCAL float *sums = exchange[thread / 16 % 8 * EXCHANGE_ROW].at + thread % 16;
    UNROLLED
    for (int team = 0; team < TEAMS; team++)
        own->product.at[team % gates] += sums[team * 16];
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
        struct tile_unit *own = &PRIVATE_OF(threads, thread)->own;
        own->row = (int32_t)(group / across) * TILE + thread / 128 * 8 + thread / 8 % 2 * 4 +
                   thread / 32 % 4;
        own->unit = (int32_t)(group % across) * TILE + thread / 16 % 2 * 8 + thread % 8;
        if (t->feed)
            multiply_tile(c, t, PRIVATE_OF(threads, thread), thread);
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
                gather_product(gates, exchange, &PRIVATE_OF(threads, thread)->own, thread);
        if (half == 0)
            BARRIER();
    }
    FOR_EACH_THREAD(thread)
        apply_gates(c, t, &PRIVATE_OF(threads, thread)->own);
}

/* The tensors are those of struct tile_tensors. Going backward, step -1 only carries the gradient
 * to the first state. */
KERNEL(recurrent_tile)
{
    LOCAL struct quad exchange[8 * EXCHANGE_ROW];
    struct cell_params c = args.params.recurrent.cell;
    struct tile_tensors t = TILE_TENSORS;
    if (c.layer.cell == CELL_LSTM)
        run_tile(c, CELL_LSTM, 4, &t, exchange);
    else if (c.layer.cell == CELL_GRU)
        run_tile(c, CELL_GRU, 3, &t, exchange);
    else
        run_tile(c, CELL_SIMPLE, 1, &t, exchange);
}
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
