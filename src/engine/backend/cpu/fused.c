/* Interprets a fused instruction: see ir/fusion.h.
 *
 * The elements are cut into blocks of whole rows, small enough for a block of every register to
 * stay in the first-level cache. Each step is then one vector loop over the block, so choosing the
 * step costs little. A dense tensor is read and written where it lies. */
#include "engine/backend/cpu/families.h"
#include "engine/backend/cpu/functions.h"
#include "engine/backend/cpu/reductions.h"
#include "engine/backend/kernels/scalar.h"
#include "engine/ir/fusion.h"
#include "engine/ir/loop.h"

#include <stdalign.h>

#define BLOCK_ELEMENTS 1024
/* What one step on one element is worth, for deciding how many threads to use. */
#define ELEMENTS_PER_STEP 0.35

/* A tensor of so many bytes is taken to lie beyond the second-level cache. */
#define COLD_BYTES (512 * KIB)

/* How a step goes through a tensor: by the program's axes, less those of a row if it is per row. */
struct walk {
    float *data;
    ptrdiff_t dims[FUSED_RANK], strides[FUSED_RANK];
    bool is_dense, is_scalar, is_cold;
    ptrdiff_t to_next_iteration; /* if it is a part of a stack */
};

/* Some of the program's rows, in this iteration of its loop or in the next. */
struct block_rows {
    ptrdiff_t first, count;
    bool is_in_next_iteration;
};

struct interpreter {
    alignas(64) float repeated[FUSED_CONSTANTS + FUSED_TENSORS][LANES];
    /* A register has `stride` floats of this, and only those that it has are touched. */
    alignas(64) float room[FUSED_REGISTERS * FUSED_WIDTH];
    ptrdiff_t stride;
    const struct fused_program *program;
    struct walk walks[FUSED_TENSORS];
    struct run registers[FUSED_REGISTERS + FUSED_CONSTANTS];
};

static ptrdiff_t rows_in_a_block(const struct fused_program *program)
{
    return GREATER(BLOCK_ELEMENTS / program->width, 1);
}

static struct walk find_walk(const struct task *task, const struct fused_step *step)
{
    const struct fusion *fusion = task->instruction->params.fusion;
    const struct fused_program *p = &fusion->program;
    struct fused_tensor tensor = fusion->tensors[step->function];
    struct walk walk = {task->operands[tensor.operand] + tensor.offset,
                        {1, 1, 1},
                        .is_dense = true,
                        .is_scalar = true};
    int axis = FUSED_RANK - 1;
    for (int32_t row = 1; step->per_row && row < p->width;)
        row *= p->dims[axis--];
    for (ptrdiff_t place = FUSED_RANK - 1, dense = 1; axis >= 0;
         dense *= p->dims[axis--], place--) {
        walk.dims[place] = p->dims[axis];
        walk.strides[place] = p->strides[step->function][axis];
        walk.is_dense &= p->dims[axis] == 1 || walk.strides[place] == dense;
        walk.is_scalar &= walk.strides[place] == 0;
    }
    struct value *value = value_storage(task->instruction->operands[tensor.operand]);
    const struct slot *part = value->part;
    walk.is_cold = !step->per_row && value_owner(value)->block.bytes >= COLD_BYTES;
    if (part && part->loop && part->slots > 2)
        walk.to_next_iteration =
            (ptrdiff_t)(part->slot_bytes / sizeof(float)) * (part->loop->reverse ? -1 : 1);
    return walk;
}

ALWAYS_INLINE void copy_run_lanes(float *to, struct run from, ptrdiff_t at, ptrdiff_t count)
{
    store(to + at, load(from.data + (at & from.mask), count), count);
}

ALWAYS_INLINE void repeat_number(float *to, const float *number, ptrdiff_t count)
{
    float room[LANES];
    struct run from = repeated_run(room, number);
    ALONG_ROW(count, copy_run_lanes, to, from);
}

/* Copies `count` elements of a tensor to `loaded`, or with NULL from `stored`. With neither it only
 * prefetches them. A stored tensor's last stride is 1, or that of a concatenation's rows. */
ALWAYS_INLINE void transfer(const struct walk *walk, ptrdiff_t first, ptrdiff_t count,
                            float *loaded, struct run stored)
{
    const ptrdiff_t length = walk->dims[2], stride = walk->strides[2];
    ptrdiff_t column = first % length, middle = first / length % walk->dims[1];
    float *line =
        walk->data + first / length / walk->dims[1] * walk->strides[0] + middle * walk->strides[1];
    for (ptrdiff_t done = 0, part; done < count; done += part, column = 0) {
        part = LESSER(count - done, length - column);
        float *at = line + column * stride;
        struct run from =
            loaded ? dense_run(at) : (struct run){stored.data + (done & stored.mask), stored.mask};
        if (!loaded && !stored.data)
            prefetch_row(at, stride == 1 ? part : 1);
        else if (stride == 1)
            ALONG_ROW(part, copy_run_lanes, loaded ? loaded + done : at, from);
        else if (loaded && stride == 0)
            repeat_number(loaded + done, at, part);
        else if (loaded)
            copy_words((raw_word *)loaded + done, (const raw_word *)at, stride, part);
        else
            for (ptrdiff_t i = 0; i < part; i++)
                ((raw_word *)at)[i * stride] = ((const raw_word *)from.data)[i & from.mask];
        middle = middle + 1 < walk->dims[1] ? middle + 1 : 0;
        if (done + part < count)
            line += middle > 0 ? walk->strides[1]
                               : walk->strides[0] - (walk->dims[1] - 1) * walk->strides[1];
    }
}

/* A step waits for one tensor at a time, and the processor foresees none of the others. */
static void prefetch_block(const struct walk *walk, struct block_rows rows, ptrdiff_t width)
{
    if (!walk->is_cold || (rows.is_in_next_iteration && !walk->to_next_iteration))
        return;
    struct walk ahead = *walk;
    ahead.data += rows.is_in_next_iteration ? walk->to_next_iteration : 0;
    if (walk->is_dense)
        prefetch_row(ahead.data + rows.first * width, rows.count * width);
    else
        transfer(&ahead, rows.first * width, rows.count * width, NULL, (struct run){0});
}

static struct run load_block(struct interpreter *it, const struct fused_step *step, ptrdiff_t first,
                             ptrdiff_t count, float *room)
{
    const struct walk *walk = &it->walks[step->function];
    if (walk->is_dense)
        return dense_run(walk->data + first);
    if (walk->is_scalar)
        return repeated_run(it->repeated[FUSED_CONSTANTS + step->function], walk->data);
    transfer(walk, first, count, room, (struct run){0});
    return dense_run(room);
}

static void store_block(const struct walk *walk, ptrdiff_t first, ptrdiff_t count, struct run from)
{
    if (!walk->is_dense)
        transfer(walk, first, count, NULL, from);
    else if (from.data != walk->data + first)
        ALONG_ROW(count, copy_run_lanes, walk->data + first, from);
}

static void reduce_block(int reduction, float *out, const struct run *in, ptrdiff_t rows,
                         ptrdiff_t width)
{
    if (in[0].mask) {
        reduce_lines(reduction, out, in[0].data, rows, width, *in[1].data);
        return;
    }
    float same[FUSED_WIDTH], result;
    repeat_number(same, in[0].data, width);
    reduce_lines(reduction, &result, same, 1, width, *in[1].data);
    repeat_number(out, &result, rows);
}

static void compute(const struct interpreter *it, const struct fused_step *step, float *out,
                    ptrdiff_t rows, ptrdiff_t count)
{
    const struct run in[] = {it->registers[step->in[0]], it->registers[step->in[1]],
                             it->registers[step->in[2]]};
    const float *parameters = it->program->constants + GREATER(step->in[3] - FUSED_REGISTERS, 0);
    const ptrdiff_t width = it->program->width;
    switch (step->kind) {
    case FUSED_EXPAND:
        for (ptrdiff_t row = 0; row < rows; row++)
            repeat_number(out + row * width, in[0].data + (row & in[0].mask), width);
        break;
    case FUSED_TO_FLOAT:
        map_to_float(out, in, count);
        break;
    case FUSED_UNARY:
        map_unary((struct unary_params){step->function, parameters[0], parameters[1]}, out, in,
                  count);
        break;
    case FUSED_DERIVATIVE:
        map_derivative((struct unary_params){step->function, parameters[0], parameters[1]}, out, in,
                       count);
        break;
    case FUSED_BINARY:
        map_binary(step->function, out, in, count);
        break;
    case FUSED_WHERE:
        map_where(out, in, count);
        break;
    default:
        reduce_block(step->function, out, in, rows, width);
    }
}

static void run_block(struct interpreter *it, struct block_rows rows, struct block_rows ahead)
{
    const struct fused_program *p = it->program;
    for (const struct fused_step *step = p->steps, *end = step + p->step_count; step < end;
         step++) {
        ptrdiff_t unit = step->per_row ? 1 : p->width, first = rows.first * unit,
                  count = rows.count * unit;
        float *out = it->room + step->out * it->stride;
        if (step->kind == FUSED_LOAD) {
            it->registers[step->out] = load_block(it, step, first, count, out);
            prefetch_block(&it->walks[step->function], ahead, unit);
        } else if (step->kind == FUSED_STORE) {
            store_block(&it->walks[step->function], first, count, it->registers[step->in[0]]);
            prefetch_block(&it->walks[step->function], ahead, unit);
        } else {
            const struct fused_step *next = step + 1;
            if (next < end && next->kind == FUSED_STORE && next->in[0] == step->out &&
                it->walks[next->function].is_dense)
                out = it->walks[next->function].data + first;
            compute(it, step, out, rows.count, count);
            it->registers[step->out] = dense_run(out);
        }
    }
}

static struct block_rows block_at(int64_t block, ptrdiff_t block_rows, ptrdiff_t rows)
{
    return (struct block_rows){block * block_rows, LESSER(block_rows, rows - block * block_rows),
                               false};
}

static void run_blocks(const struct task *task, int64_t first, int64_t end)
{
    struct interpreter it;
    const struct fused_program *p = it.program = &task->instruction->params.fusion->program;
    ptrdiff_t rows = task->instruction->count / p->width, block_rows = rows_in_a_block(p);
    /* Registers that lay a whole number of pages apart would evict one another. */
    it.stride = LESSER(ROUND_UP(LESSER(rows, block_rows) * p->width, CACHE_LINE_FLOATS) +
                           3 * CACHE_LINE_FLOATS,
                       FUSED_WIDTH);
    for (int i = 0; i < FUSED_CONSTANTS; i++)
        it.registers[FUSED_REGISTERS + i] = repeated_run(it.repeated[i], &p->constants[i]);
    for (const struct fused_step *step = p->steps; step < p->steps + p->step_count; step++)
        if (step->kind == FUSED_LOAD || step->kind == FUSED_STORE)
            it.walks[step->function] = find_walk(task, step);
    struct block_rows now = block_at(first, block_rows, rows), ahead;
    for (int64_t next = first + 1; next <= end; next++, now = ahead) {
        ahead = block_at(next < end ? next : first, block_rows, rows);
        ahead.is_in_next_iteration = next == end;
        run_block(&it, now, ahead);
    }
}

void run_fused(const struct task *task)
{
    const struct fused_program *p = &task->instruction->params.fusion->program;
    int64_t count = task->instruction->count;
    for_each_share(task, DIVIDE_UP(count / p->width, rows_in_a_block(p)),
                   ELEMENTS_PER_STEP * p->step_count * (double)count, run_blocks);
}
