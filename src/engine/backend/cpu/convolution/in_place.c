/* Convolutions with many channels, which read x where it lies.
 *
 * For each tap, a table has the address in x of each window of a block, or that of a row of zeros
 * for padding. A register tile follows the table, so no element of x is copied:
 *
 *     convolution       y[windows, filters] = the sum over taps of x[table, channels] kernel[tap]
 *     kernel gradient   kernel[tap][channels, filters] += x[table, channels]' y[windows, filters]
 *
 * Without strides, the transposed pass is a convolution of y with the kernel turned round. */
#include "engine/backend/cpu/convolution/passes.h"

#include "engine/backend/cpu/matmul.h"

/* With fewer, a tile would spend its time on the table. */
#define LEAST_CHANNELS 8
#define TILE_VECTORS (REGISTERS == 16 ? 2 : 4)
#define TILE_WIDTH (TILE_VECTORS * LANES)
#define TILE_SUMS (REGISTERS * 3 / 4)
/* Each divides BLOCK_WINDOWS. */
#define TILE_WINDOWS(vectors) LESSER(TILE_SUMS / (vectors), 12)
#define TILE_CHANNELS(vectors) LESSER(TILE_SUMS / (vectors), LEAST_CHANNELS)
#define SHORT_TILE ((ptrdiff_t)4)
/* The taps are cut so that a tile's part of the kernel stays in the second-level cache. */
#define MAX_CUT_TAPS 16
#define MAX_CUT_DEPTH 1024

typedef const float *window_table[BLOCK_WINDOWS];

/* Of the convolution that runs: the same for every group. */
struct layout {
    ptrdiff_t channels, filters; /* of a group */
    ptrdiff_t taps, cut, cuts;
    ptrdiff_t zero_floats, tap_floats; /* the latter of one group's packed kernel */
};

static struct convolution_params turned_round(struct convolution_params p)
{
    struct convolution_params turned = p;
    turned.channels = p.filters;
    turned.filters = p.channels;
    for (int i = 0; i < SPATIAL_AXES; i++) {
        struct spatial_axis a = p.axes[i];
        turned.axes[i].input = a.output;
        turned.axes[i].output = a.input;
        turned.axes[i].before = (a.size - 1) * a.dilation - a.before;
    }
    return turned;
}

static struct layout layout_of(const struct convolution_params *p)
{
    struct layout l = {p->channels / p->groups, p->filters / p->groups, .taps = count_taps(p)};
    ptrdiff_t depth = p->pass == PASS_KERNEL_GRADIENT ? MAX_CUT_DEPTH / 2 : MAX_CUT_DEPTH;
    l.cuts = DIVIDE_UP(l.taps, LESSER(GREATER(depth / l.channels, 1), MAX_CUT_TAPS));
    l.cut = DIVIDE_UP(l.taps, l.cuts);
    l.zero_floats = ROUND_UP((ptrdiff_t)p->channels, CACHE_LINE_FLOATS);
    l.tap_floats = (ptrdiff_t)packed_floats(l.channels, l.filters);
    return l;
}

bool runs_in_place(const struct convolution_params *p)
{
    int32_t channels = p->channels / p->groups, filters = p->filters / p->groups;
    if (p->pass != PASS_TRANSPOSED)
        return channels >= LEAST_CHANNELS && filters > 1;
    /* Panels are better at few channels, since theirs run across taps. */
    bool has_strides = p->axes[0].stride > 1 || p->axes[1].stride > 1 || p->axes[2].stride > 1;
    return !has_strides && filters >= LEAST_CHANNELS && channels >= LEAST_CHANNELS;
}

/* The scratch space has the sums of a kernel's gradient, then the zeros, and then the packed kernel
 * or each thread's packed part of y. */
static size_t zeros_offset(const struct convolution_params *p)
{
    return p->pass == PASS_KERNEL_GRADIENT ? slice_floats(p) : 0;
}

size_t in_place_scratch_floats(const struct convolution_params *given, int shares)
{
    struct convolution_params p = given->pass == PASS_TRANSPOSED ? turned_round(*given) : *given;
    struct layout l = layout_of(&p);
    ptrdiff_t packed = p.pass == PASS_KERNEL_GRADIENT ? shares * BLOCK_WINDOWS * TILE_WIDTH
                                                      : p.groups * l.taps * l.tap_floats;
    return zeros_offset(&p) + (size_t)(l.zero_floats + packed);
}

static void fill_tables(const struct window_block *block, ptrdiff_t first_tap, ptrdiff_t taps,
                        window_table *tables)
{
    const struct convolution_params *p = block->p;
    const float *zeros = block->task->scratch + zeros_offset(p);
    ptrdiff_t step = (ptrdiff_t)p->axes[2].stride * p->channels;
    struct stretch stretches[BLOCK_WINDOWS];
    for (ptrdiff_t tap = 0; tap < taps; tap++) {
        for (ptrdiff_t row = 0; row < BLOCK_WINDOWS; row++)
            tables[tap][row] = zeros;
        int count = find_stretches(block, first_tap + tap, stretches);
        for (const struct stretch *s = stretches; s < stretches + count; s++) {
            const float *x = block->task->operands[1] + s->position * p->channels;
            for (ptrdiff_t i = 0, end = s->count; i < end; i++)
                tables[tap][s->row + i] = x + i * step;
        }
    }
}

/* out[rows, columns] = start + a product, where `columns` is at most TILE_WIDTH. */
struct strip {
    window_table *tables;
    ptrdiff_t taps, windows;
    ptrdiff_t channel, channels; /* those of the group */
    const float *packed;
    ptrdiff_t tap_floats, columns;
    struct matrix start;
    float *out;
    ptrdiff_t out_stride;
    struct lookahead *ahead; /* two, for a kernel's gradient */
};

typedef vector tile[TILE_SUMS];

/* Only the tile's rows from `first` up to `end` exist. The first of all is `row` of the strip. */
struct tile_rows {
    ptrdiff_t row, first, end;
};

ALWAYS_INLINE void start_tile(tile sums, const struct strip *s, struct tile_rows r, const int rows,
                              const int vectors)
{
#pragma GCC unroll 12
    for (int i = 0; i < rows; i++) {
        bool has_start = s->start.data && i >= r.first && i < r.end;
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            sums[i * vectors + v] =
                has_start ? load(s->start.data + (r.row + i) * s->start.row_stride + v * LANES,
                                 v + 1 < vectors ? LANES : s->columns - v * LANES)
                          : (vector){0};
    }
}

ALWAYS_INLINE void store_tile(tile sums, const struct strip *s, struct tile_rows r, const int rows,
                              const int vectors)
{
#pragma GCC unroll 12
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            if (i >= r.first && i < r.end)
                store(s->out + (r.row + i) * s->out_stride + v * LANES, sums[i * vectors + v],
                      v + 1 < vectors ? LANES : s->columns - v * LANES);
}

ALWAYS_INLINE void add_to_row(tile sums, const int i, float x, const float *line,
                              ptrdiff_t panel_floats, const int vectors)
{
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++)
        sums[i * vectors + v] += x * load(line + v / 2 * panel_floats + v % 2 * LANES, LANES);
}

ALWAYS_INLINE void convolve_strip(const struct strip *s, const int vectors)
{
    const int rows = TILE_WINDOWS(vectors);
    const ptrdiff_t end = s->channel + s->channels, panel_floats = s->channels * PANEL_WIDTH;
    for (ptrdiff_t row = 0; row < s->windows; row += rows) {
        struct tile_rows r = {row, 0, s->windows - row};
        tile sums;
        start_tile(sums, s, r, rows, vectors);
        for (int i = 0; i < rows; i++)
            prefetch_row(s->out + (row + i) * s->out_stride, vectors * LANES);
        /* The last tap is the first to reach a row of x. */
        for (ptrdiff_t i = row + rows; i < LESSER(row + rows + rows, s->windows); i++)
            prefetch_row(s->tables[s->taps - 1][i] + s->channel, s->channels);
        for (ptrdiff_t tap = 0; tap < s->taps; tap++) {
            const float *line = s->packed + tap * s->tap_floats, *const *x = s->tables[tap] + row;
            for (ptrdiff_t k = s->channel; k < end; k++, line += PANEL_WIDTH)
#pragma GCC unroll 12
                for (int i = 0; i < rows; i++)
                    add_to_row(sums, i, x[i][k], line, panel_floats, vectors);
        }
        store_tile(sums, s, r, rows, vectors);
    }
}

/* Each tile fetches one column of the next block's cache lines behind its arithmetic. */
ALWAYS_INLINE struct matrix take_column(const struct strip *s)
{
    struct lookahead *ahead = s->ahead + (s->ahead->width <= 0);
    if (ahead->width <= 0 || ahead->rows < s->windows)
        return (struct matrix){.data = s->packed};
    ahead->width -= CACHE_LINE_FLOATS;
    ahead->data += CACHE_LINE_FLOATS;
    return (struct matrix){ahead->data - CACHE_LINE_FLOATS, ahead->row_stride, 1};
}

/* A tile that would pass the last channel moves back, and stores only what is new. */
ALWAYS_INLINE void add_tile_to_kernel(const struct strip *s, ptrdiff_t next, const int rows,
                                      const int vectors)
{
    const ptrdiff_t windows = s->windows, row = LESSER(next, s->channels - rows);
    struct tile_rows r = {row, next - row, rows};
    tile sums;
    start_tile(sums, s, r, rows, vectors);
    const float *line = s->packed, *const *table = *s->tables;
    struct matrix ahead = take_column(s);
    for (ptrdiff_t k = 0; k < windows; k++, line += PANEL_WIDTH) {
        const float *x = table[k] + s->channel + row;
        __builtin_prefetch(ahead.data + k * ahead.row_stride, 0, 2);
#pragma GCC unroll 12
        for (int i = 0; i < rows; i++)
            add_to_row(sums, i, x[i], line, windows * PANEL_WIDTH, vectors);
    }
    store_tile(sums, s, r, rows, vectors);
}

/* For one tap. One or two short tiles end it where a whole one would waste rows. */
ALWAYS_INLINE void add_strip_to_kernel(const struct strip *s, const int vectors)
{
    const int rows = TILE_CHANNELS(vectors);
    for (ptrdiff_t next = 0; next < s->channels;) {
        ptrdiff_t left = s->channels - next;
        bool is_short = left <= SHORT_TILE || (left > rows && left <= 2 * SHORT_TILE);
        if (is_short)
            add_tile_to_kernel(s, next, SHORT_TILE, vectors);
        else
            add_tile_to_kernel(s, next, rows, vectors);
        next += is_short ? SHORT_TILE : rows;
    }
}

#define WITH_CONSTANT_VECTORS(function, s)                                                         \
    ((s)->columns <= LANES                           ? function(s, 1)                              \
     : (s)->columns <= 2 * LANES || TILE_VECTORS < 3 ? function(s, 2)                              \
     : (s)->columns <= 3 * LANES                     ? function(s, 3)                              \
                                                     : function(s, 4))

static __attribute__((noinline)) void convolve_any_strip(struct strip s)
{
    WITH_CONSTANT_VECTORS(convolve_strip, &s);
}

static __attribute__((noinline)) void add_any_strip_to_kernel(struct strip s)
{
    WITH_CONSTANT_VECTORS(add_strip_to_kernel, &s);
}

/* An item is one tap of one group. */
static void pack_kernel(const struct task *task, int64_t first, int64_t end)
{
    const struct convolution_params *p = &task->params->convolution;
    struct layout l = layout_of(p);
    for (ptrdiff_t item = first; item < end; item++) {
        ptrdiff_t group = item / l.taps, tap = item % l.taps;
        const float *kernel = task->operands[2];
        struct matrix from = {kernel + tap * l.channels * p->filters + group * l.filters,
                              p->filters, 1};
        if (p->pass == PASS_TRANSPOSED)
            from = (struct matrix){kernel + (l.taps - 1 - tap) * l.filters * p->channels +
                                       group * l.channels,
                                   1, p->channels};
        pack_panels(task->scratch + l.zero_floats + item * l.tap_floats, from, l.channels,
                    l.filters);
    }
}

static void convolve_block(const struct window_block *block)
{
    const struct task *task = block->task;
    struct layout l = layout_of(block->p);
    window_table tables[MAX_CUT_TAPS];
    const float *bias = task->operands[3], *kernel = task->scratch + l.zero_floats;
    struct strip s = {tables, .windows = block->rows, .channels = l.channels,
                      .tap_floats = l.tap_floats, .out_stride = block->p->filters};
    for (ptrdiff_t tap = 0; tap < l.taps; tap += l.cut) {
        s.taps = LESSER(l.cut, l.taps - tap);
        fill_tables(block, tap, s.taps, tables);
        for (ptrdiff_t group = 0; group < block->p->groups; group++) {
            for (ptrdiff_t j = 0; j < l.filters; j += TILE_WIDTH) {
                ptrdiff_t filter = group * l.filters + j;
                s.channel = group * l.channels;
                s.packed = kernel + (group * l.taps + tap) * l.tap_floats + j * l.channels;
                s.columns = LESSER(TILE_WIDTH, l.filters - j);
                s.out = task->operands[0] + block->first * s.out_stride + filter;
                s.start = tap > 0 ? (struct matrix){s.out, s.out_stride, 1}
                                  : (struct matrix){bias ? bias + filter : NULL, 0, 1};
                convolve_any_strip(s);
            }
        }
    }
}

/* A part is one cut of the taps, by one strip of a group's filters. */
static void add_to_kernel(const struct window_block *block)
{
    const struct convolution_params *p = block->p;
    struct layout l = layout_of(p);
    ptrdiff_t strips = DIVIDE_UP(l.filters, TILE_WIDTH), strip = block->part / l.cuts;
    ptrdiff_t group = strip / strips, j = strip % strips * TILE_WIDTH;
    ptrdiff_t first = block->part % l.cuts * l.cut, filter = group * l.filters + j;
    float *packed = block->task->scratch + zeros_offset(p) + l.zero_floats +
                    block->share * BLOCK_WINDOWS * TILE_WIDTH;
    window_table table;
    struct strip s = {&table,
                      .windows = block->rows,
                      .channel = group * l.channels,
                      .channels = l.channels,
                      .packed = packed,
                      .columns = LESSER(TILE_WIDTH, l.filters - j),
                      .out_stride = p->filters};
    struct lookahead ahead[] = {next_y(block, block->task->operands[2] + filter), next_x(block)};
    ahead[0].width = s.columns;
    ahead[1].data += s.channel;
    ahead[1].width = l.channels;
    s.ahead = ahead;
    const float *y = block->task->operands[2] + block->first * p->filters + filter;
    pack_panels(packed, (struct matrix){y, p->filters, 1}, block->rows, s.columns);
    for (ptrdiff_t tap = first; tap < LESSER(first + l.cut, l.taps); tap++) {
        fill_tables(block, tap, 1, &table);
        s.out = block->sums + tap * l.channels * p->filters + filter;
        s.start = (struct matrix){block->starts_sums ? NULL : s.out, p->filters, 1};
        add_any_strip_to_kernel(s);
    }
}

void run_in_place(const struct task *given)
{
    union kernel_params params = *given->params;
    struct convolution_params *p = &params.convolution;
    struct task task = *given;
    task.params = &params;
    if (p->pass == PASS_TRANSPOSED)
        *p = turned_round(*p);
    struct layout l = layout_of(p);
    fill_rows(task.scratch + zeros_offset(p), NULL, 1, l.zero_floats);
    if (p->pass == PASS_KERNEL_GRADIENT) {
        sum_blocks(&task, l.cuts * p->groups * DIVIDE_UP(l.filters, TILE_WIDTH), add_to_kernel);
        return;
    }
    ptrdiff_t items = p->groups * l.taps;
    for_each_share(&task, items, (double)(items * l.tap_floats), pack_kernel);
    gather_blocks(&task, convolve_block);
}
