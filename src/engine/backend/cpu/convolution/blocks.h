/* How every pass walks over its windows: a block of them at a time, and in that tap by tap.
 *
 * Windows and positions are numbered through the whole batch. For one tap, a block falls into a
 * few stretches along the last axis, in each of which the positions are evenly spaced. So the
 * innermost loops have no tests for padding. */
#ifndef RECURD_ENGINE_BACKEND_CPU_CONVOLUTION_BLOCKS_H
#define RECURD_ENGINE_BACKEND_CPU_CONVOLUTION_BLOCKS_H

#include "engine/backend/cpu/matmul.h"
#include "engine/backend/cpu/task.h"
#include "engine/backend/kernels/convolution_geometry.h"

#define find_stretches FOR_ISA(find_stretches)
#define count_shares FOR_ISA(count_shares)
#define gather_blocks FOR_ISA(gather_blocks)
#define scatter_blocks FOR_ISA(scatter_blocks)
#define slice_floats FOR_ISA(slice_floats)
#define sum_blocks FOR_ISA(sum_blocks)
#define fill_rows FOR_ISA(fill_rows)

#define BLOCK_WINDOWS ((ptrdiff_t)96)

/* `count` windows from `row` of a block. Their taps start at `position`, a stride apart. */
struct stretch {
    ptrdiff_t row, count, position;
};

struct window_block {
    const struct task *task;
    const struct convolution_params *p;
    int share;
    ptrdiff_t first, rows;
    ptrdiff_t first_position, end_position; /* taps outside these count as padding */
    ptrdiff_t part;                         /* in sum_blocks */
    float *sums;                            /* in sum_blocks: a whole kernel, for this slice */
    bool starts_sums;                       /* they hold nothing yet */
    int line_count;
    struct window_line {
        int32_t row, count, sample, at[SPATIAL_AXES];
    } lines[BLOCK_WINDOWS];
};

typedef void block_work(const struct window_block *block);

/* Returns how many there are. They are in the order of their rows. */
int find_stretches(const struct window_block *block, ptrdiff_t tap,
                   struct stretch stretches[BLOCK_WINDOWS]);

/* About where the next block lies in a tensor that has `count` rows for each sample. */
static inline struct lookahead next_rows(const struct window_block *block, const float *tensor,
                                         ptrdiff_t count, ptrdiff_t width)
{
    ptrdiff_t first = (block->first + block->rows) * count / count_windows(block->p);
    ptrdiff_t rows = LESSER(BLOCK_WINDOWS, block->p->batch * count - first);
    return (struct lookahead){tensor + first * width, width, rows, width};
}

static inline struct lookahead next_x(const struct window_block *block)
{
    return next_rows(block, block->task->operands[1], count_positions(block->p),
                     block->p->channels);
}

static inline struct lookahead next_y(const struct window_block *block, const float *y)
{
    return next_rows(block, y, count_windows(block->p), block->p->filters);
}

/* The most threads that the walks below use. */
int count_shares(const struct team *team, const struct instruction *instruction);

/* For a pass that writes y. Threads divide the windows. */
void gather_blocks(const struct task *task, block_work *work);
/* For a pass that adds to x, which first becomes the bias or zero. Threads divide x, and each
 * visits the blocks that reach its part. Blocks start at the same windows however x is divided, so
 * each element's terms come in the same order. */
void scatter_blocks(const struct task *task, block_work *work);
/* For a kernel's gradient. The windows are cut into slices, by the shape alone. Threads divide the
 * slices and the `parts` of the kernel, and the slices' sums are then added in order. Those take
 * the first `slice_floats` of the scratch space. */
void sum_blocks(const struct task *task, ptrdiff_t parts, block_work *work);
size_t slice_floats(const struct convolution_params *p);

/* Sets each row to `row`, or to zeros if that is NULL. */
void fill_rows(float *to, const float *row, ptrdiff_t rows, ptrdiff_t width);

#endif
