/* One step's data on its way through a device. Several frames let the copies of one step overlap
 * the arithmetic of another. */
#ifndef RECURD_ENGINE_RUNTIME_STEP_BUFFERS_H
#define RECURD_ENGINE_RUNTIME_STEP_BUFFERS_H

#include "engine/runtime/capture.h"

/* A step's part in running totals. Its frame gets no outputs, or else the totals in their place. */
struct summing {
    struct totals *totals; /* NULL if it has none */
    bool starts;           /* they go back to zero before it */
    bool reports;
};

struct frame {
    struct backend *backend;
    struct budget *budget;
    void *fence;
    uint8_t *memory; /* pinned: the four parts below */
    size_t bytes;
    int32_t *halted;
    float *gauges;    /* after a step that `is_gauged`; NaN for those that the program lacks */
    uint8_t *inputs;  /* laid out as the program's input block */
    uint8_t *outputs; /* without padding */
    struct arena device_inputs;
    struct summing summing; /* set before each step; fitting clears it */
    bool is_gauged;         /* likewise */
};

/* What a step runs on, beside its frame. */
struct submission {
    enum extent extent;
    const struct arena *arena;
    const struct arena *inputs; /* where a held step's stay, or where a graph reads its own */
    struct capture *capture;    /* NULL unless the step may be replayed */
};

/* What one frame takes for this program. */
struct charge frame_charge(const struct program *program);

struct frame frame_empty(struct backend *backend, struct budget *budget);
/* The frame must be idle for these. Fitting discards its contents. */
bool frame_fit(struct frame *frame, const struct program *program, struct error *error);
void frame_release(struct frame *frame);
/* Stores part of a step's inputs; `offset` counts from the first, without padding. */
void frame_fill(struct frame *frame, const struct program *program, size_t offset,
                const uint8_t *data, size_t bytes);

/* Refuses floats that are not finite and class ids that are out of range. */
bool frame_check_inputs(const struct frame *frame, const struct program *program,
                        struct error *error);

/* Queues a step and the return of its outputs. It allocates nothing, but for a graph. */
bool frame_submit(struct frame *frame, const struct program *program, struct submission submission,
                  struct error *error);
/* Once for each step. Afterwards `outputs` and `halted` can be read, and the frame is idle. */
bool frame_wait(struct frame *frame, struct error *error);

#endif
