#include "engine/backend/gpu/reduction.h"

/* Enough to fill a GPU, and the fewest chunks that are worth a second launch. */
#define REDUCTION_GROUPS 1024
#define LEAST_CHUNKS 4

static int64_t reduction_groups(struct axis_params p)
{
    return p.outer * DIVIDE_UP((int64_t)p.inner, REDUCED_COLUMNS);
}

/* Few long lines would leave most of a GPU idle, so they are cut into chunks, whose results a
 * second launch combines. */
static int32_t reduction_chunks(struct axis_params p)
{
    int64_t rows = (int64_t)LOADS_AT_ONCE * (GROUP_THREADS / LESSER(p.inner, REDUCED_COLUMNS));
    int64_t chunks = LESSER(DIVIDE_UP(p.length, rows), REDUCTION_GROUPS / reduction_groups(p));
    return chunks < LEAST_CHUNKS ? 1 : (int32_t)chunks;
}

size_t reduction_scratch_bytes(struct axis_params p)
{
    int32_t chunks = reduction_chunks(p);
    return chunks > 1 ? shape_bytes(SHAPE(p.outer, chunks, p.inner)) : 0;
}

bool queue_reduction(struct gpu_queue *queue, struct axis_params p, struct span out, struct span x,
                     struct span scratch)
{
    struct kernel_args args = {.count = (int64_t)p.outer * p.inner, .params.axis = p};
    if (p.length <= SHORT_LINE)
        return LAUNCH(queue, reduce_short, args, 0, out, x);
    args.count = scratch.buffer ? reduction_chunks(p) : 1;
    if (args.count == 1)
        return LAUNCH(queue, reduce_long, args, reduction_groups(p), out, x);
    args.params.axis.scale = 1;
    p.length = (int32_t)args.count;
    p.reduction = p.reduction == REDUCE_SQUARES ? REDUCE_SUM : p.reduction;
    struct kernel_args combine = {.count = 1, .params.axis = p};
    return LAUNCH(queue, reduce_long, args, args.count * reduction_groups(p), scratch, x) &&
           LAUNCH(queue, reduce_long, combine, reduction_groups(p), out, scratch);
}
