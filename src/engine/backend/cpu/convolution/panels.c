/* Convolutions as matrix products on small panels.
 *
 * Think of a matrix with a row for each window, and a column for each tap and channel of a group.
 * The kernel has a row for each of those columns, and y is the product of the two. That matrix is
 * never made. Each thread holds one panel of it, a block of windows by one cut of the columns,
 * which stays in the cache:
 *
 *     convolution       gather the panel from x;  y += panel kernel
 *     transposed        panel = y kernel';        add the panel to x
 *     kernel gradient   gather the panel from x;  kernel += panel' y
 *
 * An element is copied once and then used by every filter. Since a panel runs across taps, the
 * products are as efficient for one channel as for many, and strides waste nothing. */
#include "engine/backend/cpu/convolution/passes.h"

#include "engine/backend/cpu/matmul.h"

#define MAX_CUT ((ptrdiff_t)192)

/* The same for every group. A part is one cut of one group. */
struct layout {
    ptrdiff_t channels, filters; /* of a group */
    ptrdiff_t columns, cut, cuts, parts;
    ptrdiff_t stride;        /* between a panel's rows: an odd number of cache lines */
    ptrdiff_t packed_floats; /* of one part of the kernel */
    ptrdiff_t common_floats, share_floats;
};

/* With one filter, the windows or the columns take the place of the filters in a vector. */
static bool has_one_filter(const struct convolution_params *p)
{
    return p->filters == 1 && p->pass != PASS_TRANSPOSED;
}

static struct layout layout_of(const struct convolution_params *p)
{
    struct layout l = {.channels = p->channels / p->groups, .filters = p->filters / p->groups};
    l.columns = count_taps(p) * l.channels;
    l.cut = DIVIDE_UP(l.columns, DIVIDE_UP(l.columns, MAX_CUT));
    l.cut = LESSER(ROUND_UP(l.cut, 2 * CACHE_LINE_FLOATS), l.columns);
    l.cuts = DIVIDE_UP(l.columns, l.cut);
    l.parts = l.cuts * p->groups;
    l.stride = (DIVIDE_UP(l.cut, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS;
    l.packed_floats = (ptrdiff_t)(p->pass == PASS_TRANSPOSED ? packed_floats(l.filters, l.cut)
                                                             : packed_floats(l.cut, l.filters));
    l.share_floats = BLOCK_WINDOWS * l.stride;
    if (has_one_filter(p))
        l.share_floats += (ptrdiff_t)multiply_scratch_floats(NULL, 1, MAX_CUT, MAX_CUT);
    else if (p->pass == PASS_KERNEL_GRADIENT)
        l.share_floats += (ptrdiff_t)packed_floats(BLOCK_WINDOWS, l.filters);
    if (p->pass == PASS_KERNEL_GRADIENT)
        l.common_floats = (ptrdiff_t)slice_floats(p);
    else if (!has_one_filter(p))
        l.common_floats = ROUND_UP(l.parts * l.packed_floats, CACHE_LINE_FLOATS);
    return l;
}

bool rounds_convolution(const struct instruction *instruction)
{
    const struct convolution_params *p = &instruction->params.kernel.convolution;
    return instruction->precision == PRECISION_BFLOAT16 && !is_depthwise(p) &&
           repays_rounding(BLOCK_WINDOWS, p->filters / p->groups,
                           count_taps(p) * (p->channels / p->groups));
}

size_t panel_scratch_floats(const struct convolution_params *p, int shares)
{
    struct layout l = layout_of(p);
    return (size_t)(l.common_floats + shares * l.share_floats);
}

struct part {
    ptrdiff_t channel, filter; /* the first of its group */
    ptrdiff_t column, columns;
};

static struct part part_of(const struct layout *l, ptrdiff_t index)
{
    ptrdiff_t group = index / l->cuts, column = index % l->cuts * l->cut;
    return (struct part){group * l->channels, group * l->filters, column,
                         LESSER(l->cut, l->columns - column)};
}

static float *panel_of(const struct window_block *block, const struct layout *l)
{
    return block->task->scratch + l->common_floats + block->share * l->share_floats;
}

struct rows {
    float *data;
    ptrdiff_t stride;
};

enum move {
    MOVE_COPY,
    MOVE_ADD,
    MOVE_CLEAR,
};

ALWAYS_INLINE void move_lanes(enum move move, struct rows to, struct rows from, ptrdiff_t rows,
                              ptrdiff_t at, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < rows; i++) {
        float *out = to.data + i * to.stride + at;
        vector x = move == MOVE_CLEAR ? (vector){0} : load(from.data + i * from.stride + at, count);
        store(out, move == MOVE_ADD ? x + load(out, count) : x, count);
    }
}

/* Parts of vectors that overlap in memory would stall, so the narrowest rows go float by float. */
ALWAYS_INLINE void move_rows(enum move move, struct rows to, struct rows from, ptrdiff_t rows,
                             ptrdiff_t width)
{
    if (width > (move == MOVE_ADD ? 4 : 1)) {
        ALONG_ROW(width, move_lanes, move, to, from, rows);
        return;
    }
    for (ptrdiff_t j = 0; j < width; j++) {
        for (ptrdiff_t i = 0; i < rows; i++) {
            float *out = to.data + i * to.stride + j;
            float x = move == MOVE_CLEAR ? 0 : from.data[i * from.stride + j];
            *out = move == MOVE_ADD ? *out + x : x;
        }
    }
}

/* Copies x to the panel, with zeros for padding, or adds the panel to x. */
ALWAYS_INLINE void move_panel(enum move move, const struct window_block *block,
                              const struct layout *l, struct part part, float *x)
{
    const struct convolution_params *p = block->p;
    struct stretch stretches[BLOCK_WINDOWS + 1];
    ptrdiff_t tap = part.column / l->channels, channel = part.column % l->channels;
    for (ptrdiff_t j = 0, width; j < part.columns; j += width, tap++, channel = 0) {
        width = LESSER(l->channels - channel, part.columns - j);
        float *panel = panel_of(block, l) + j;
        int count = find_stretches(block, tap, stretches);
        stretches[count] = (struct stretch){.row = block->rows};
        for (ptrdiff_t i = 0, row = 0; i <= count; i++) {
            struct stretch s = stretches[i];
            struct rows gap = {panel + row * l->stride, l->stride};
            struct rows in_panel = {panel + s.row * l->stride, l->stride};
            struct rows in_x = {x + s.position * p->channels + part.channel + channel,
                                (ptrdiff_t)p->axes[2].stride * p->channels};
            if (move == MOVE_COPY && s.row > row)
                move_rows(MOVE_CLEAR, gap, gap, s.row - row, width);
            move_rows(move, move == MOVE_ADD ? in_x : in_panel, move == MOVE_ADD ? in_panel : in_x,
                      s.count, width);
            row = s.row + s.count;
        }
    }
}

static void gather_panel(const struct window_block *block, const struct layout *l, struct part part)
{
    move_panel(MOVE_COPY, block, l, part, block->task->operands[1]);
}

static void pack_kernel(const struct task *task, int64_t first, int64_t end)
{
    const struct convolution_params *p = &task->params->convolution;
    struct layout l = layout_of(p);
    for (ptrdiff_t i = first; i < end; i++) {
        struct part part = part_of(&l, i);
        const float *kernel = task->operands[2] + part.column * p->filters + part.filter;
        bool turns = p->pass == PASS_TRANSPOSED;
        pack_right(
            task->scratch + i * l.packed_floats,
            &(struct product){.columns = turns ? part.columns : l.filters,
                              .depth = turns ? l.filters : part.columns,
                              .right = {kernel, turns ? 1 : p->filters, turns ? p->filters : 1},
                              .rounds = rounds_convolution(task->instruction)});
    }
}

static void convolve_block(const struct window_block *block)
{
    const struct task *task = block->task;
    struct layout l = layout_of(block->p);
    ptrdiff_t filters = block->p->filters;
    const float *bias = task->operands[3];
    for (ptrdiff_t i = 0; i < l.parts; i++) {
        struct part part = part_of(&l, i);
        float *y = task->operands[0] + block->first * filters + part.filter;
        struct matrix start = {bias ? bias + part.filter : NULL, 0, 1};
        gather_panel(block, &l, part);
        multiply_packed(
            &(struct product){
                block->rows, l.filters, part.columns, .left = {panel_of(block, &l), l.stride, 1},
                .right = {.data = task->scratch + i * l.packed_floats},
                .start = part.column ? (struct matrix){y, filters, 1} : start, .out = y,
                .out_stride = filters, .rounds = rounds_convolution(task->instruction)},
            false, i == 0 ? next_x(block) : (struct lookahead){0});
    }
}

/* y' += kernel' panel' */
static void convolve_with_one_filter(const struct window_block *block)
{
    struct layout l = layout_of(block->p);
    float *const *operands = block->task->operands;
    float *y = operands[0] + block->first, *panel = panel_of(block, &l);
    fill_rows(y, operands[3], block->rows, 1);
    for (ptrdiff_t i = 0; i < l.parts; i++) {
        struct part part = part_of(&l, i);
        gather_panel(block, &l, part);
        multiply(NULL,
                 &(struct product){1, block->rows, part.columns,
                                   .left = {operands[2] + part.column, 0, 1},
                                   .right = {panel, 1, l.stride}, .start = {y, 0, 1}, .out = y},
                 panel + BLOCK_WINDOWS * l.stride);
    }
}

static void spread_block(const struct window_block *block)
{
    const struct task *task = block->task;
    struct layout l = layout_of(block->p);
    ptrdiff_t filters = block->p->filters;
    for (ptrdiff_t i = 0; i < l.parts; i++) {
        struct part part = part_of(&l, i);
        const float *y = task->operands[1] + block->first * filters + part.filter;
        multiply_packed(&(struct product){block->rows, part.columns, l.filters,
                                          .left = {y, filters, 1},
                                          .right = {.data = task->scratch + i * l.packed_floats},
                                          .out = panel_of(block, &l), .out_stride = l.stride,
                                          .rounds = rounds_convolution(task->instruction)},
                        false, i == 0 ? next_y(block, task->operands[1]) : (struct lookahead){0});
        move_panel(MOVE_ADD, block, &l, part, task->operands[0]);
    }
}

static void add_to_kernel(const struct window_block *block)
{
    struct layout l = layout_of(block->p);
    struct part part = part_of(&l, block->part);
    ptrdiff_t filters = block->p->filters;
    const float *y = block->task->operands[2] + block->first * filters + part.filter;
    float *panel = panel_of(block, &l), *spare = panel + BLOCK_WINDOWS * l.stride;
    float *sums = block->sums + part.column * filters + part.filter;
    struct matrix start = {block->starts_sums ? NULL : sums, filters, 1};
    gather_panel(block, &l, part);
    if (has_one_filter(block->p)) {
        multiply(NULL,
                 &(struct product){1, part.columns, block->rows, .left = {y, 0, 1},
                                   .right = {panel, l.stride, 1}, .start = start, .out = sums},
                 spare);
        return;
    }
    struct product product = {part.columns,
                              l.filters,
                              block->rows,
                              .left = {panel, 1, l.stride},
                              .right = {y, filters, 1},
                              .start = start,
                              .out = sums,
                              .out_stride = filters,
                              .rounds = rounds_convolution(block->task->instruction)};
    pack_right(spare, &product);
    product.right.data = spare;
    multiply_packed(&product, false, block->p->groups == 1 ? next_x(block) : (struct lookahead){0});
}

void run_in_panels(const struct task *task)
{
    const struct convolution_params *p = &task->params->convolution;
    struct layout l = layout_of(p);
    if (p->pass == PASS_KERNEL_GRADIENT) {
        sum_blocks(task, l.parts, add_to_kernel);
    } else if (has_one_filter(p)) {
        gather_blocks(task, convolve_with_one_filter);
    } else {
        for_each_share(task, l.parts, (double)l.common_floats, pack_kernel);
        if (p->pass == PASS_CONVOLVE)
            gather_blocks(task, convolve_block);
        else
            scatter_blocks(task, spread_block);
    }
}
