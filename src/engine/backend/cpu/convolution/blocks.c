#include "engine/backend/cpu/convolution/blocks.h"

#include "engine/backend/cpu/matmul.h"

#define MAX_SLICES 32
#define LEAST_SLICE_WINDOWS 384
#define MAX_SLICE_FLOATS ((ptrdiff_t)1 << 20)

static ptrdiff_t all_windows(const struct convolution_params *p)
{
    return (ptrdiff_t)p->batch * count_windows(p);
}

static ptrdiff_t kernel_floats(const struct convolution_params *p)
{
    return count_taps(p) * (p->channels / p->groups) * p->filters;
}

/* Cuts the block where the last axis starts again. */
static void move_block(struct window_block *block, ptrdiff_t first, ptrdiff_t end)
{
    const struct spatial_axis *axes = block->p->axes;
    block->first = first;
    block->rows = LESSER(BLOCK_WINDOWS, end - first);
    block->line_count = 0;
    for (int32_t row = 0; row < block->rows;) {
        struct window_line *line = &block->lines[block->line_count++];
        line->sample = (int32_t)first + row;
        for (int i = SPATIAL_AXES - 1; i >= 0; line->sample /= axes[i--].output)
            line->at[i] = line->sample % axes[i].output;
        line->row = row;
        line->count = LESSER((int32_t)block->rows - row, axes[2].output - line->at[2]);
        row += line->count;
    }
}

int find_stretches(const struct window_block *block, ptrdiff_t tap,
                   struct stretch stretches[BLOCK_WINDOWS])
{
    const struct spatial_axis *axes = block->p->axes, last = axes[2];
    int32_t shifts[SPATIAL_AXES];
    for (int i = SPATIAL_AXES - 1; i >= 0; tap /= axes[i--].size)
        shifts[i] = (int32_t)(tap % axes[i].size) * axes[i].dilation - axes[i].before;
    int count = 0;
    for (int i = 0; i < block->line_count; i++) {
        const struct window_line *line = &block->lines[i];
        int32_t plane = line->at[0] * axes[0].stride + shifts[0];
        int32_t row = line->at[1] * axes[1].stride + shifts[1];
        if (plane < 0 || plane >= axes[0].input || row < 0 || row >= axes[1].input)
            continue;
        ptrdiff_t origin =
            (((ptrdiff_t)line->sample * axes[0].input + plane) * axes[1].input + row) * last.input;
        ptrdiff_t least = GREATER(block->first_position - origin, 0);
        ptrdiff_t end = LESSER(block->end_position - origin, last.input);
        if (least >= end)
            continue;
        int32_t start = line->at[2] * last.stride + shifts[2];
        struct index_range inside =
            steps_inside(start - (int32_t)least, last.stride, line->count, (int32_t)(end - least));
        if (inside.first < inside.end)
            stretches[count++] =
                (struct stretch){line->row + inside.first, inside.end - inside.first,
                                 origin + start + (ptrdiff_t)inside.first * last.stride};
    }
    return count;
}

int count_shares(const struct team *team, const struct instruction *instruction)
{
    const struct convolution_params *p = &instruction->params.kernel.convolution;
    double for_each_tap = (double)p->channels * (2.0 * p->filters / p->groups + 8);
    double operations = (double)all_windows(p) * (double)count_taps(p) * for_each_tap;
    return team_shares(team, MAX_THREADS, instruction->loop ? 8 * operations : operations);
}

struct walk {
    const struct task *task;
    block_work *work;
    ptrdiff_t parts;
};

static void run_walk(struct walk walk, int64_t items, void (*part)(const void *, struct share))
{
    int shares = count_shares(walk.task->team, walk.task->instruction);
    team_run(walk.task->team, (int)LESSER(shares, items), items, part, &walk);
}

static struct window_block new_block(const struct walk *walk, struct share share)
{
    const struct convolution_params *p = &walk->task->params->convolution;
    return (struct window_block){walk->task, p, share.index,
                                 .end_position = (ptrdiff_t)p->batch * count_positions(p)};
}

static void gather_share(const void *context, struct share share)
{
    const struct walk *walk = context;
    struct window_block block = new_block(walk, share);
    for (ptrdiff_t first = share.first; first < share.end; first += BLOCK_WINDOWS) {
        move_block(&block, first, share.end);
        walk->work(&block);
    }
}

void gather_blocks(const struct task *task, block_work *work)
{
    run_walk((struct walk){task, work, 1}, all_windows(&task->params->convolution), gather_share);
}

/* The first axis that is more than a single position and a single window. */
static int leading_axis(const struct convolution_params *p)
{
    int axis = 0;
    while (axis + 1 < SPATIAL_AXES && p->axes[axis].input == 1 && p->axes[axis].output == 1)
        axis++;
    return axis;
}

/* An item is one index of the leading axis, in one sample. x is filled just ahead of the blocks,
 * so that it is still in the cache when they add to it. */
static void scatter_share(const void *context, struct share share)
{
    const struct walk *walk = context;
    struct window_block block = new_block(walk, share);
    const struct convolution_params *p = block.p;
    struct spatial_axis a = p->axes[leading_axis(p)];
    ptrdiff_t positions = count_positions(p) / a.input, windows = count_windows(p) / a.output;
    ptrdiff_t last = share.end - 1, filled = share.first;
    ptrdiff_t first = share.first / a.input * a.output +
                      windows_around(a, (int32_t)(share.first % a.input)).first;
    ptrdiff_t end = last / a.input * a.output + windows_around(a, (int32_t)(last % a.input)).end;
    block.first_position = share.first * positions;
    block.end_position = share.end * positions;
    for (first = first * windows / BLOCK_WINDOWS * BLOCK_WINDOWS;; first += BLOCK_WINDOWS) {
        bool is_done = first >= end * windows;
        ptrdiff_t samples = DIVIDE_UP(first + BLOCK_WINDOWS, count_windows(p));
        ptrdiff_t needed = is_done ? share.end : LESSER(samples * a.input, share.end);
        if (needed > filled)
            fill_rows(walk->task->operands[0] + filled * positions * p->channels,
                      walk->task->operands[3], (needed - filled) * positions, p->channels);
        filled = GREATER(filled, needed);
        if (is_done)
            return;
        move_block(&block, first, end * windows);
        walk->work(&block);
    }
}

void scatter_blocks(const struct task *task, block_work *work)
{
    const struct convolution_params *p = &task->params->convolution;
    run_walk((struct walk){task, work, 1}, (int64_t)p->batch * p->axes[leading_axis(p)].input,
             scatter_share);
}

/* A power of two, which most teams divide evenly. */
static ptrdiff_t count_slices(const struct convolution_params *p)
{
    ptrdiff_t most =
        LESSER(all_windows(p) / LEAST_SLICE_WINDOWS, MAX_SLICE_FLOATS / kernel_floats(p));
    ptrdiff_t slices = 1;
    while (2 * slices <= LESSER(most, MAX_SLICES))
        slices *= 2;
    return slices;
}

size_t slice_floats(const struct convolution_params *p)
{
    ptrdiff_t slices = count_slices(p);
    return slices == 1 ? 0 : (size_t)ROUND_UP(slices * kernel_floats(p), CACHE_LINE_FLOATS);
}

static void sum_share(const void *context, struct share share)
{
    const struct walk *walk = context;
    struct window_block block = new_block(walk, share);
    ptrdiff_t slices = count_slices(block.p), windows = all_windows(block.p);
    for (ptrdiff_t item = share.first; item < share.end; item++) {
        ptrdiff_t slice = item / walk->parts;
        ptrdiff_t start = windows * slice / slices, end = windows * (slice + 1) / slices;
        block.part = item % walk->parts;
        block.sums = slices == 1 ? walk->task->operands[0]
                                 : walk->task->scratch + slice * kernel_floats(block.p);
        for (ptrdiff_t first = start; first < end; first += BLOCK_WINDOWS) {
            block.starts_sums = first == start;
            move_block(&block, first, end);
            walk->work(&block);
        }
    }
}

void sum_blocks(const struct task *task, ptrdiff_t parts, block_work *work)
{
    const struct convolution_params *p = &task->params->convolution;
    ptrdiff_t slices = count_slices(p), floats = kernel_floats(p);
    run_walk((struct walk){task, work, parts}, slices * parts, sum_share);
    if (slices > 1)
        sum_rows(task->team, task->operands[0], (struct matrix){task->scratch, floats, 1}, slices,
                 floats);
}

void fill_rows(float *to, const float *row, ptrdiff_t rows, ptrdiff_t width)
{
    if (!row)
        memset(to, 0, (size_t)(rows * width) * sizeof *to);
    for (ptrdiff_t i = 0; row && i < rows; i++)
        copy_words((raw_word *)to + i * width, (const raw_word *)row, 1, width);
}
