/* Recurrent layers on our own GPU kernels, for any back end that can launch them and multiply.
 *
 * Packing deals with masks and directions: it moves each row's valid steps to its front, in the
 * order in which they are computed, and afterwards puts the results in their places. Between the
 * two, the cells (or a library's) only ever run forward in time. The host waits for nothing, and
 * queues the same work whatever the mask holds. The persistent and the tiled kernel need it
 * only for masks. */
#ifndef RECURD_ENGINE_BACKEND_GPU_RECURRENT_H
#define RECURD_ENGINE_BACKEND_GPU_RECURRENT_H

#include "engine/backend/gpu/queue.h"
#include "engine/ir/recurrent.h"

/* Which of our kernels run a layer's time loop. */
enum cell_kernels {
    CELLS_PERSISTENT,
    CELLS_TILED,
    CELLS_GENERAL, /* they take any layer, and are slower than a library */
};

/* Either instruction, with the memory that has not yet been shared out. Planning takes from spans
 * that start at 0, which leaves their offsets as the sizes. */
struct recurrent_call {
    struct recurrent_params p;
    struct recurrent_form form;
    struct span operands[BACKWARD_OPERANDS];
    struct span saved, scratch;
    struct span lengths; /* of the packed rows; absent if all are whole */
    enum cell_kernels kernels;
    enum precision precision;
};

/* `operands` is NULL for planning. */
struct recurrent_call recurrent_call(const struct backend *backend,
                                     const struct instruction *instruction,
                                     const struct span *operands, struct span scratch);
struct span take_scratch(struct recurrent_call *call, size_t floats);
/* Memory that lasts until the gradient, if one follows. Both instructions must take the same. */
struct span take_saved(struct recurrent_call *call, size_t floats);

/* After planning: gives the instruction the sizes that were taken. */
void finish_planning(const struct recurrent_call *call, struct instruction *instruction);

enum cell_kernels choose_kernels(const struct backend *backend, struct recurrent_params p);

bool needs_packing(const struct recurrent_call *call);
/* Turns the call into the one that the cells get. */
void plan_packing(struct recurrent_call *call);
bool queue_packing(struct gpu_queue *queue, const struct recurrent_call *whole,
                   struct recurrent_call *packed);
bool queue_unpacking(struct gpu_queue *queue, const struct recurrent_call *whole);

/* The largest layer whose time loop runs inside a kernel. Each row's group reads the recurrent
 * kernel at every step, so many rows are better served by a product. */
#define MAX_LOOPED_UNITS 128
#define MAX_LOOPED_BATCH 256

static inline bool is_looped(struct recurrent_params p)
{
    return p.units <= MAX_LOOPED_UNITS && p.batch <= MAX_LOOPED_BATCH;
}

void plan_cells(struct recurrent_call *call);
/* One call, or two for which the persistent kernel has one launch. */
bool queue_cells(struct gpu_queue *queue, struct recurrent_call *calls, int count);
/* Likewise, with the packing around them. */
bool queue_layers(struct gpu_queue *queue, const struct recurrent_call *calls, int count);

#endif
