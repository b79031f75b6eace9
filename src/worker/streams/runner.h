/* A runner is the state of the commands that one stream or job applies to its workspace. */
#ifndef RECURD_WORKER_STREAMS_RUNNER_H
#define RECURD_WORKER_STREAMS_RUNNER_H

#include "base/scratch_file.h"
#include "worker/data/samples.h"
#include "worker/streams/replies.h"
#include "worker/worker.h"

#define ACTION(name) RECURD__V1__COMMAND__ACTION_##name

/* A step or a group of steps that has been started, and whose outputs have not all gone into
 * replies. */
struct step_in_flight {
    struct step_buffers *buffers; /* one of the loaded workspace's */
    uint32_t steps;
    uint64_t sequence;        /* of the first */
    uint64_t result_sequence; /* its command's first step that was not skipped */
    enum extent extent;
    bool trains;
    uint64_t samples;      /* in each step */
    bool begun;            /* its Result, if it has one of its own */
    uint32_t summed_steps; /* that its command's totals cover with it; 0 without totals */
    size_t output_bytes, emitted_bytes;
};

struct command {
    Recurd__V1__Command__ActionCase action;
    uint64_t sequence; /* of its next step */
    uint64_t result_sequence, held;
    uint32_t steps, steps_left;
    size_t input_bytes;    /* of one step */
    uint32_t group;        /* the steps that its next launch is for */
    size_t filled_bytes;   /* of those */
    const struct cut *cut; /* of their batches, if the device cuts them */
    bool drop, sums, reads_samples;
    uint64_t reported_microseconds; /* when its totals were last asked for */
};

/* The variables that a command names. What is written to them is first held whole, in its command,
 * in memory or else in a file, so that a write which is cut short changes nothing. */
struct transfer {
    size_t count, charged_bytes;
    const struct variable **variables;
    uint8_t *contents;
    struct scratch_file file;
    /* For the list and the contents if they fit, which spares two trips to the ledger. */
    _Alignas(void *) uint8_t own_room[KIB];
};

struct runner {
    struct worker *worker;
    struct task *task;
    struct loaded_workspace *loaded;
    const struct held_datasets *datasets;
    uint64_t opened_at; /* monotonic microseconds */
    struct command command;
    struct samples samples; /* if the command reads them */
    uint64_t next_sequence; /* the first that is neither applied nor in flight */
    bool admitted;          /* the step buffers fit the plan, and so do the totals if it sums */
    bool made_room;         /* for the command that is about to begin */
    struct plan *plan;      /* of every step in flight */
    /* Those from `emitted` to `completed` are applied; the rest, to `submitted`, are on the device.
     */
    uint64_t submitted, completed, emitted;
    uint64_t awaited_since; /* when the oldest of those was first found unfinished, or 0 */
    bool is_draining;       /* see runner_drain */
    struct step_in_flight steps_in_flight[MAX_STEPS_IN_FLIGHT];
    /* The last step to be retired, if no totals that include it have gone into the replies. */
    struct unreported {
        uint64_t result_sequence;
        uint32_t summed_steps;
    } unreported;
    uint64_t announced_sequence; /* of the last Result that was begun */
    struct transfer transfer;
    /* If set, it gets each step's outputs, and there are no replies. */
    void (*take_outputs)(void *taker, const struct step_buffers *buffers);
    void *taker;
    bool wants_gradient_stats;   /* of the command's last step, whether or not they are due */
    uint64_t input_microseconds; /* spent reading samples, since the last stats_collect */
    struct error failure;        /* once set, nothing more is applied */
};

enum progress {
    PROGRESS_MADE,
    PROGRESS_STEP,         /* a step was started: let another stream have its turn */
    PROGRESS_NEEDS_DATA,   /* or a command */
    PROGRESS_NEEDS_ROOM,   /* for results: send the replies */
    PROGRESS_NEEDS_DEVICE, /* to end a step: the scheduler wakes the task then */
};

static inline uint64_t runner_depth(const struct runner *runner)
{
    return (uint64_t)runner->worker->backend->steps_in_flight;
}

static inline struct step_in_flight *step_in_flight_at(struct runner *runner, uint64_t number)
{
    return &runner->steps_in_flight[number % runner_depth(runner)];
}

static inline struct step_buffers *next_step_buffers(struct runner *runner)
{
    return &runner->loaded->step_buffers[runner->submitted % runner_depth(runner)];
}

#endif
