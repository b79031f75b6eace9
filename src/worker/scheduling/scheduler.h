/* Fair scheduling by virtual time. The device's time is shared between the users who can
 * use it, in proportion to their weights w, and a user's part equally between their tasks, which
 * are streams and jobs.
 *
 * Each user u has a clock U[u], and each task t a clock T[t]. A turn that takes d adds d / w[u] to
 * U and d to T. Of the tasks that are awake, the next is that with the least T, of the user with
 * the least U. It runs for 20 ms, or until another wakes, but a step is never cut short. Steps that
 * a GPU is still running are waited for on their own user's clock.
 *
 * A clock stands still while its work sleeps. So that this saves up no time, waking sets
 *
 *     U[u] = max(U[u], V - 40 ms / w[u])
 *
 * where V is the highest clock at which any user has been chosen. The same holds for T within a
 * user. New work therefore goes first, but only briefly. Unary calls run at once, and are added to
 * U afterwards. Once they have put a user 100 ms ahead of a user with work to do, the tasks get
 * their share of time for each further call, before any more calls are read.
 *
 * On a device whose streams overlap, the worker does not wait for one task's steps. The task sleeps
 * until the oldest has ended, and turns last 0.2 ms. A user whose U is 20 ms beyond that of another
 * user with steps running gets no turn if that one would lose by it, so that more streams do not
 * buy more of the device. overlap.h says how each kind of device is measured. */
#ifndef RECURD_WORKER_SCHEDULING_SCHEDULER_H
#define RECURD_WORKER_SCHEDULING_SCHEDULER_H

#include "worker/scheduling/scheduler_state.h"

void scheduler_set_weight(struct scheduler *scheduler, uint32_t owner, uint32_t weight);
void scheduler_add(struct scheduler *scheduler, struct task *task, uint32_t owner);
/* Wakes the others, which may be waiting for its memory. */
void scheduler_remove(struct scheduler *scheduler, struct task *task);
void scheduler_wake(struct scheduler *scheduler, struct task *task);
void scheduler_wake_all(struct scheduler *scheduler);
/* Has those that wait for memory try again. */
void scheduler_note_room(struct scheduler *scheduler);
void scheduler_preempt(struct scheduler *scheduler, struct task *task);
bool scheduler_is_idle(const struct scheduler *scheduler);
/* Whether the task may now end its turn with `awaits_device`. */
bool scheduler_can_suspend(const struct scheduler *scheduler, const struct task *task);
/* While it is idle: the microseconds until it is to be run again for the device's sake, or -1. */
int64_t scheduler_pause(const struct scheduler *scheduler);
/* Whether another user has work here, or has called in the last seconds. */
bool scheduler_serves_others(const struct scheduler *scheduler, uint32_t owner);

/* Moves the microseconds that it has spent since the last call to `spent`, and returns the time. */
uint64_t task_take_times(struct task *task, uint64_t spent[ACTIVITY_COUNT]);

/* Gives one turn, or more if the tasks are owed time. */
void scheduler_run(struct scheduler *scheduler);
/* For a call, which has run ahead of every task. */
void scheduler_charge_call(struct scheduler *scheduler, uint32_t owner, uint64_t microseconds);
/* Tells the server of all time that it has not heard of. */
void scheduler_report(struct scheduler *scheduler);

#endif
