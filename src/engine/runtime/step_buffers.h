/* One step's data on its way through a device, or a group's: see step_groups.h. Several sets of
 * these buffers let the copies of one step overlap the arithmetic of another. */
#ifndef RECURD_ENGINE_RUNTIME_STEP_BUFFERS_H
#define RECURD_ENGINE_RUNTIME_STEP_BUFFERS_H

#include "engine/runtime/capture.h"

/* More than this is worth a copy engine, which works beside the arithmetic. */
#define MAX_DIRECT_BYTES (128 * KIB)

/* A step's part in running totals. Its buffers get no outputs, or else the totals. */
struct summing {
    struct totals *totals; /* NULL if it has none */
    bool starts;           /* they go back to zero before it */
    bool reports;
};

struct step_buffers {
    struct backend *backend;
    struct budget *budget;
    void *fence;
    uint8_t *memory; /* pinned: the four parts below */
    size_t bytes;
    uint64_t serial; /* of that memory, which no other has; never 0 once fitted */
    int32_t *halted;
    float *gradient_stats; /* after a step that `wants_gradient_stats`; NaN for those that the
                              program lacks */
    uint8_t *inputs;       /* laid out as the program's input block */
    uint8_t *outputs;      /* without padding */
    struct arena device_inputs;
    const struct cut *cut;     /* if set, the device cuts the batch, and `inputs` is not read */
    struct summing summing;    /* set before each step; fitting clears it */
    bool wants_gradient_stats; /* likewise */
    bool has_ended;            /* the step is known to have passed its fence */
};

/* What a step runs on, beside its buffers. */
struct submission {
    struct device_stream *stream;
    struct kept_memory *kept;
    enum extent extent;
    const struct arena *arena;
    const struct arena *inputs; /* where a held step's stay, or where a graph reads its own */
    struct capture *capture;    /* NULL unless the step may be replayed */
};

/* What one set of buffers takes for this program. */
struct charge step_buffers_charge(const struct program *program);

struct step_buffers step_buffers_empty(struct backend *backend, struct budget *budget);
/* The buffers must be idle for these. Fitting discards their contents. */
bool step_buffers_fit(struct step_buffers *buffers, const struct program *program,
                      struct error *error);
void step_buffers_release(struct step_buffers *buffers);
/* Stores part of a step's inputs, or of a group's; `offset` counts from the first, without padding.
 */
void step_buffers_fill(struct step_buffers *buffers, const struct program *program, size_t offset,
                       const uint8_t *data, size_t bytes);

/* Refuses floats that are not finite and class ids that are out of range. */
bool step_inputs_check(const uint8_t *inputs, const struct program *program, struct error *error);

/* Queues a step and the return of its outputs. It allocates nothing, but for a graph. */
bool step_buffers_submit(struct step_buffers *buffers, const struct program *program,
                         struct submission submission, struct error *error);
/* The parts of that, for one who queues the work in between. `queued` says whether all went well.
 * The statistics are queued only if they are wanted, and `capture` may be NULL. */
bool step_buffers_begin(struct step_buffers *buffers, struct device_stream *stream,
                        const struct program *program, enum extent extent, struct error *error);
bool step_buffers_queue_gradient_stats(struct step_buffers *buffers, const struct step *step,
                                       struct capture *capture, struct error *error);
bool step_buffers_end(struct step_buffers *buffers, bool queued, struct error *error);
/* With FEATURE_STREAMS: whether waiting would return at once. */
bool step_buffers_poll(struct step_buffers *buffers);
/* Once for each step. Afterwards `outputs` and `halted` can be read, and the buffers are idle. */
bool step_buffers_wait(struct step_buffers *buffers, struct error *error);

#endif
