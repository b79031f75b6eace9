/* Who may add a step to those that are running, on a device whose streams overlap.
 *
 * On the CPU, clocks count the time of every core that has worked on a step. A user who is ahead
 * gets the cores that those behind do not want: one for a short step, and for a longer one twice as
 * many as it last kept busy. Nobody adds to their running steps while enough are waiting for cores,
 * and a task keeps its place among those for 20 ms, so that its data stays in a cache.
 *
 * A GPU does not say whom it works for. Time in which the worker has nothing to do is divided
 * equally among the tasks whose steps are running, which overstates what many streams take of a GPU
 * that has room. So a task's steps are also timed while its user is alone, for which the others are
 * paused briefly now and then. A user with a third of the running users' weights holds nobody back
 * while their steps go at a third of that pace or better. */
#ifndef RECURD_WORKER_SCHEDULING_OVERLAP_H
#define RECURD_WORKER_SCHEDULING_OVERLAP_H

#include "worker/scheduling/scheduler_state.h"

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
