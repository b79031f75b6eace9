/* What the scheduler holds: see scheduler.h and overlap.h. */
#ifndef RECURD_WORKER_SCHEDULING_SCHEDULER_STATE_H
#define RECURD_WORKER_SCHEDULING_SCHEDULER_STATE_H

#include "wire/jobs.h"

/* Every stream and job can have a user of its own, and a call one more. */
#define MAX_SHARES (MAX_STREAMS + MAX_RUNNING_JOBS + 1)

/* Long enough that refilling the caches for another model is a small part of it. */
#define SLICE_MICROSECONDS 20000

struct runner;

struct step_progress {
    bool can_go_on; /* without waiting for the device */
    bool is_running;
};

struct core_use {
    uint64_t microseconds; /* since the last call, on other threads than the worker's */
    bool is_wide;          /* its steps could use several cores */
};

/* How many tasks have steps to run now, and how many of those are wide. */
struct demand {
    int steps, wide_steps;
};

struct task_pace {
    /* On the CPU. */
    uint64_t core_microseconds; /* as last taken */
    uint64_t slice_until;       /* it goes before its user's other tasks */
    uint64_t counted_from, counted_microseconds;
    int cores_wanted; /* by a wide step; 0 for all */
    bool is_wide;
    /* On a GPU. */
    uint64_t steps_seen, used_seen; /* after its last turn */
    uint64_t steps_alone, microseconds_alone;
    uint64_t step_microseconds, timed_at; /* alone */
};

struct overlap {
    void *device; /* NULL if its streams do not overlap */
    struct step_progress (*poll_steps)(struct runner *runner);
    /* Before a turn, and with 0 after it. */
    void (*note_contenders)(void *device, int contenders);

    /* A GPU's. */
    uint64_t (*count_steps)(const struct runner *runner); /* rises with each that it starts */
    uint64_t followed_at, paused_at, paused_clock;
    const struct device_share *sole_user; /* of those with steps running */
    const struct device_share *timed;     /* NULL unless others are paused for it */

    /* The CPU's. */
    int cores;
    int descriptor; /* readable when it needs attending to */
    void (*attend)(void *device);
    bool (*help)(void *device); /* false if there is nothing to do but wait for the descriptor */
    bool (*is_full)(void *device);
    void (*divide_cores)(void *device, struct demand demand);
    struct core_use (*take_core_use)(struct runner *runner);
    uint64_t (*take_helpers_time)(void *device); /* for steps that the worker's own thread ran */
    uint64_t undivided_microseconds;
};

/* One user's. Its clock counts the microseconds had, over its weight, but does not fall behind
 * while it is unused. */
struct device_share {
    uint32_t owner, weight;
    size_t task_count;
    uint64_t clock, least_task_clock;
    uint64_t uncounted_microseconds; /* the remainder of that division */
    uint64_t unreported_microseconds;
    uint64_t called_at; /* monotonic microseconds */
    /* Kept by overlap.c. */
    int64_t shortfall_nanoseconds; /* of its steps on a GPU, against its part of the time */
    bool is_running;
};

/* A stream or a job. */
struct task {
    /* Starts at most one step. False if it can do nothing until it is woken. It may remove itself.
     */
    bool (*take_turn)(struct task *task);
    struct runner *runner; /* NULL while it has none */
    uint64_t used_microseconds;
    struct device_share *share;
    uint64_t clock;
    bool is_asleep;
    bool awaits_device; /* set in a turn that returns false: it is woken when a step has ended */
    bool is_running;    /* the device may not have ended its steps */
    bool has_work;      /* it is awake, and not only because all were woken */
    bool is_preempted;  /* it is to end at its next turn, losing nothing */
    enum activity doing;
    uint64_t doing_since, spent_microseconds[ACTIVITY_COUNT];
    struct task_pace pace;
    struct task *next;
};

struct scheduler {
    /* Waits for the steps that a task has in flight. */
    void (*wait_for_steps)(struct runner *runner);
    struct overlap overlap;
    uint64_t polled_at, turn_ended_at;
    uint64_t idle_since; /* 0 unless the worker has had nothing to do while steps ran */
    struct task *tasks;  /* oldest first */
    struct task *current;
    bool is_in_turn;
    uint64_t current_until;
    uint64_t turn_began_at; /* the latest; 0 if all have slept since */
    uint64_t least_clock;
    uint64_t owed_microseconds; /* to the tasks, by a user whose calls have run ahead */
    uint64_t room_version;      /* rises whenever work that waits for memory may now find some */
    size_t share_count;
    struct device_share shares[MAX_SHARES];
};

#endif
