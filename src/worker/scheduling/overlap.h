/* Who may add a step to those that are running, on a device whose streams overlap.
 *
 * On the CPU, clocks count the time of every core that has worked on a step. A user who is ahead
 * gets the cores that those behind do not want: one for a short step, and for a longer one twice as
 * many as it last kept busy. Nobody adds to their running steps while enough are waiting for cores.
 *
 * A GPU does not say whom it works for. Time in which the worker has nothing to do is divided
 * equally among the tasks whose steps are running, which overstates what many streams take of a GPU
 * that has room. So a task's steps are also timed while its user is alone, for which the others are
 * paused briefly now and then. Of n users, one whose steps go at 1/n of that pace or better holds
 * nobody back. */
#ifndef RECURD_WORKER_SCHEDULING_OVERLAP_H
#define RECURD_WORKER_SCHEDULING_OVERLAP_H

#include <stdbool.h>
#include <stdint.h>

struct device_share;
struct runner;
struct scheduler;
struct task;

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
    bool (*is_full)(void *device);
    void (*divide_cores)(void *device, struct demand demand);
    struct core_use (*take_core_use)(struct runner *runner);
    uint64_t (*take_helpers_time)(void *device); /* for steps that the worker's own thread ran */
    uint64_t undivided_microseconds;
};

bool overlap_pauses(const struct overlap *overlap, const struct device_share *share);
/* Whether the least served of the tasks that are awake has to wait. */
bool overlap_holds_back(const struct scheduler *scheduler, const struct task *next);

/* The task is NULL if there is no turn to give. */
void overlap_begin_turn(const struct scheduler *scheduler, const struct task *task);
void overlap_end_turn(const struct overlap *overlap);

/* On the CPU: after a turn, and whenever the device is looked at. */
bool overlap_has_handed_over(const struct overlap *overlap, struct task *task, uint64_t now);
uint64_t overlap_take_core_time(const struct overlap *overlap, struct task *task, uint64_t now);

/* On a GPU, likewise. `next` is the least served of the tasks that are awake, or NULL. */
void overlap_count_gpu_steps(const struct overlap *overlap, struct task *task, uint64_t now);
void overlap_follow_gpu(struct scheduler *scheduler, const struct task *next, uint64_t now);

#endif
