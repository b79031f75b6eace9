/* The tiled time step of tile.h on tensor cores. The warps share out the gates and the terms, and
 * each makes all of a tile's sums over its share. */
#include "engine/backend/kernels/recurrent/tile.h"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

#define WARPS (GROUP_THREADS / WARP_LANES)
/* A warp has so many pairs of fragments on their way from memory. */
#define FRAGMENTS_AHEAD 8

/* `factors` is a constant once this is inlined. */
INLINE void multiply_share(struct cell_params c, int factors, const struct tile_tensors *t,
                           const struct tile_unit *own, int thread, IN_LOCAL float *exchange)
{
    int gates = c.layer.gates, feeds = feed_count(c, t->factors != 0), lane = thread % WARP_LANES;
    int gate = thread / WARP_LANES % gates, slice = thread / WARP_LANES / gates;
    int slices = WARPS / gates, stride = slices * WARP_LANES;
    int32_t fragments = padded_units(c.layer) / FRAGMENT_WORDS / terms_in_a_word(factors);
    int32_t count = slice < slices ? (fragments - slice + slices - 1) / slices : 0;
    int32_t feed = own->row / TILE * feeds + (feeds > 1 ? gate : 0);
    const GLOBAL struct quad *rows = t->feed + (feed * fragments + slice) * WARP_LANES;
    const GLOBAL struct quad *columns =
        t->matrix + ((own->unit / TILE * gates + gate) * fragments + slice) * WARP_LANES;
    struct fragment ahead[FRAGMENTS_AHEAD][2];
    float sums[8] = {0};
    ROLLED
    for (int32_t first = -FRAGMENTS_AHEAD; first < count; first += FRAGMENTS_AHEAD) {
        UNROLLED
        for (int i = 0; i < FRAGMENTS_AHEAD; i++) {
            int32_t next = first + i + FRAGMENTS_AHEAD;
            if (first >= 0 && first + i < count)
                add_fragments(factors, sums, ahead[i][0], ahead[i][1], lane);
            if (next < count) {
                ahead[i][0] = load_fragment(rows + next * stride, lane);
                ahead[i][1] = load_fragment(columns + next * stride, lane);
            }
        }
    }
    IN_LOCAL float *tile = exchange + thread / WARP_LANES * TILE * TILE;
    UNROLLED
    for (int i = 0; i < 8; i++)
        tile[(lane / 4 + i / 2 % 2 * 8) * TILE + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

/* The cell and its number of gates are constants once this is inlined. */
INLINE void run_tensor_tile(struct cell_params c, int cell, int gates, const struct tile_tensors *t,
                            IN_LOCAL float *exchange)
{
    PRIVATE(struct tile_unit, units, GROUP_THREADS);
    c.layer.cell = cell;
    c.layer.gates = gates;
    uint32_t across = (uint32_t)padded_units(c.layer) / TILE, group = (uint32_t)GROUP_ID;
    FOR_EACH_THREAD(thread) {
        struct tile_unit *own = PRIVATE_OF(units, thread);
        own->row = (int32_t)(group / across) * TILE + thread / TILE;
        own->unit = (int32_t)(group % across) * TILE + thread % TILE;
        read_unit(c, t, own);
        if (!t->feed)
            continue;
        if (c.factors == FACTORS_TF32)
            multiply_share(c, FACTORS_TF32, t, own, thread, exchange);
        else if (c.factors == FACTORS_BFLOAT16)
            multiply_share(c, FACTORS_BFLOAT16, t, own, thread, exchange);
        else
            multiply_share(c, FACTORS_FLOAT16, t, own, thread, exchange);
    }
    BARRIER();
    FOR_EACH_THREAD(thread) {
        struct tile_unit *own = PRIVATE_OF(units, thread);
        UNROLLED
        for (int warp = 0; warp < WARPS; warp++)
            if (t->feed)
                own->product.at[warp % gates] += exchange[warp * TILE * TILE + thread];
        apply_gates(c, t, own);
    }
}

/* As recurrent_tile. */
KERNEL(recurrent_tensor_tile)
{
    LOCAL float exchange[WARPS * TILE * TILE];
    struct cell_params c = args.params.recurrent.cell;
    struct tile_tensors t = TILE_TENSORS;
    if (c.layer.cell == CELL_LSTM)
        run_tensor_tile(c, CELL_LSTM, 4, &t, exchange);
    else if (c.layer.cell == CELL_GRU)
        run_tensor_tile(c, CELL_GRU, 3, &t, exchange);
    else
        run_tensor_tile(c, CELL_SIMPLE, 1, &t, exchange);
}
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
