#include "worker/scheduling/scheduler.h"

#include "worker/scheduling/overlap.h"
#include "worker/server_channel.h"

#include <assert.h>
#include <poll.h>

/* Where streams overlap, a turn only feeds the device, and the others must not run dry. */
#define FEEDING_MICROSECONDS 200
/* A sleeping thread takes tens of microseconds to wake, which is much of a small step. After that
 * the worker sleeps for a part of the time that it has waited, which bounds what a step loses. */
#define POLL_MICROSECONDS 200
#define PAUSES_IN_A_WAIT 16
#define MAX_PAUSE_MICROSECONDS 1000
/* The CPU's threads signal the end of a step, so the worker looks only for those that go on. */
#define CPU_PAUSE_MICROSECONDS 5000
/* How far a clock may stay behind, so that work which has just come goes first. */
#define HEAD_START_MICROSECONDS 40000
/* How far calls may take a user ahead before the tasks catch up. */
#define CALL_ADVANCE_MICROSECONDS 100000
/* No call is read while time is owed, whatever the weights. */
#define MAX_OWED_MICROSECONDS 20000
#define REPORTED_MICROSECONDS 250000
#define RECENT_CALL_MICROSECONDS 5000000

static void report(struct device_share *share)
{
    if (share->unreported_microseconds > 0)
        send_packet((struct packet){PACKET_USAGE, .step = share->unreported_microseconds,
                                    .workspace = owner_id(share->owner)},
                    NULL);
    share->unreported_microseconds = 0;
}

void scheduler_report(struct scheduler *scheduler)
{
    for (size_t i = 0; i < scheduler->share_count; i++)
        report(&scheduler->shares[i]);
}

/* A share outlasts its tasks, or short streams would never be charged. */
static struct device_share *share_of(struct scheduler *scheduler, uint32_t owner)
{
    struct device_share *spare = NULL;
    for (size_t i = 0; i < scheduler->share_count; i++) {
        struct device_share *share = &scheduler->shares[i];
        if (share->owner == owner)
            return share;
        if (share->task_count == 0 && (!spare || share->clock < spare->clock))
            spare = share;
    }
    if (scheduler->share_count < MAX_SHARES)
        spare = &scheduler->shares[scheduler->share_count++];
    assert(spare);
    report(spare);
    *spare = (struct device_share){.owner = owner, .weight = 1};
    return spare;
}

void scheduler_set_weight(struct scheduler *scheduler, uint32_t owner, uint32_t weight)
{
    share_of(scheduler, owner)->weight = weight;
}

static void catch_up(uint64_t *clock, uint64_t least, uint32_t weight)
{
    *clock = GREATER(*clock, least - LESSER(least, HEAD_START_MICROSECONDS / weight));
}

static void advance_clocks(struct device_share *share, struct task *task, uint64_t microseconds)
{
    share->uncounted_microseconds += microseconds;
    share->clock += share->uncounted_microseconds / share->weight;
    share->uncounted_microseconds %= share->weight;
    if (task)
        task->clock += microseconds;
}

static void count_usage(struct device_share *share, struct task *task, uint64_t microseconds)
{
    share->unreported_microseconds += microseconds;
    if (share->unreported_microseconds >= REPORTED_MICROSECONDS)
        report(share);
    if (task)
        task->used_microseconds += microseconds;
}

static void charge(struct device_share *share, struct task *task, uint64_t microseconds)
{
    advance_clocks(share, task, microseconds);
    count_usage(share, task, microseconds);
}

static bool overlaps(const struct scheduler *scheduler)
{
    return scheduler->overlap.device != NULL;
}

static bool has_cores(const struct scheduler *scheduler)
{
    return scheduler->overlap.cores > 0;
}

static void switch_activity(struct task *task, enum activity next, uint64_t now)
{
    now = GREATER(now, task->doing_since);
    task->spent_microseconds[task->doing] += now - task->doing_since;
    task->doing = next;
    task->doing_since = now;
}

uint64_t task_take_times(struct task *task, uint64_t spent[ACTIVITY_COUNT])
{
    switch_activity(task, task->doing, monotonic_microseconds());
    for (int i = 0; i < ACTIVITY_COUNT; i++) {
        spent[i] = task->spent_microseconds[i];
        task->spent_microseconds[i] = 0;
    }
    return task->doing_since;
}

/* One that sleeps without a runner is waiting for memory. */
static void begin_waiting(struct task *task, uint64_t now)
{
    switch_activity(task,
                    task->awaits_device               ? COMPUTING
                    : task->is_asleep && task->runner ? WAITING_FOR_DATA
                                                      : WAITING_FOR_DEVICE,
                    now);
}

static void wake(struct scheduler *scheduler, struct task *task)
{
    if (!task->is_asleep)
        return;
    task->is_asleep = false;
    /* It was using the device, so it has saved up no time. */
    if (task->awaits_device) {
        task->awaits_device = false;
        return;
    }
    /* What wakes it may have lain unread through another's turn. */
    begin_waiting(task,
                  scheduler->turn_began_at ? scheduler->turn_began_at : monotonic_microseconds());
    catch_up(&task->share->clock, scheduler->least_clock, task->share->weight);
    catch_up(&task->clock, task->share->least_task_clock, 1);
    scheduler->current_until = 0;
}

void scheduler_wake(struct scheduler *scheduler, struct task *task)
{
    task->has_work = true;
    wake(scheduler, task);
}

void scheduler_wake_all(struct scheduler *scheduler)
{
    for (struct task *task = scheduler->tasks; task; task = task->next)
        wake(scheduler, task);
}

void scheduler_add(struct scheduler *scheduler, struct task *task, uint32_t owner)
{
    struct task **end = &scheduler->tasks;
    while (*end)
        end = &(*end)->next;
    *end = task;
    *task = (struct task){task->take_turn, .share = share_of(scheduler, owner), .is_asleep = true};
    task->doing_since = monotonic_microseconds();
    task->share->task_count++;
    scheduler_wake(scheduler, task);
}

void scheduler_remove(struct scheduler *scheduler, struct task *task)
{
    struct task **link = &scheduler->tasks;
    while (*link != task)
        link = &(*link)->next;
    *link = task->next;
    task->share->task_count--;
    if (scheduler->current == task)
        scheduler->current = NULL;
    scheduler_note_room(scheduler);
}

void scheduler_note_room(struct scheduler *scheduler)
{
    scheduler->room_version++;
    scheduler_wake_all(scheduler);
}

void scheduler_preempt(struct scheduler *scheduler, struct task *task)
{
    task->is_preempted = true;
    scheduler_wake(scheduler, task);
}

bool scheduler_serves_others(const struct scheduler *scheduler, uint32_t owner)
{
    uint64_t now = monotonic_microseconds();
    for (const struct device_share *share = scheduler->shares;
         share < scheduler->shares + scheduler->share_count; share++)
        if (share->owner != owner &&
            (share->task_count > 0 || now - share->called_at < RECENT_CALL_MICROSECONDS))
            return true;
    return false;
}

static bool goes_before(const struct task *task, const struct task *other, uint64_t now)
{
    if (task->share != other->share)
        return task->share->clock < other->share->clock;
    bool has_slice = now < task->pace.slice_until;
    return has_slice == (now < other->pace.slice_until) ? task->clock < other->clock : has_slice;
}

static struct task *least_served(const struct scheduler *scheduler)
{
    struct task *best = NULL;
    for (struct task *task = scheduler->tasks; task; task = task->next)
        if (!task->is_asleep && !overlap_pauses(&scheduler->overlap, task->share) &&
            (!best || goes_before(task, best, scheduler->polled_at)))
            best = task;
    return best;
}

static const struct device_share *least_served_running(const struct scheduler *scheduler)
{
    const struct device_share *least = NULL;
    for (const struct task *task = scheduler->tasks; task; task = task->next)
        if (task->is_running && (!least || task->share->clock < least->clock))
            least = task->share;
    return least;
}

static struct task *next_task(const struct scheduler *scheduler)
{
    struct task *next = least_served(scheduler);
    return next && overlaps(scheduler) && overlap_holds_back(scheduler, next) ? NULL : next;
}

bool scheduler_is_idle(const struct scheduler *scheduler)
{
    return !scheduler->turn_began_at && !next_task(scheduler);
}

bool scheduler_can_suspend(const struct scheduler *scheduler, const struct task *task)
{
    return overlaps(scheduler) && scheduler->is_in_turn && scheduler->current == task;
}

int64_t scheduler_pause(const struct scheduler *scheduler)
{
    if (!least_served_running(scheduler))
        return -1;
    if (has_cores(scheduler))
        return CPU_PAUSE_MICROSECONDS;
    uint64_t waited = monotonic_microseconds() - scheduler->turn_ended_at;
    return waited < POLL_MICROSECONDS
               ? 0
               : (int64_t)LESSER(waited / PAUSES_IN_A_WAIT, MAX_PAUSE_MICROSECONDS);
}

static void divide_idle_time(struct scheduler *scheduler, uint64_t now)
{
    uint64_t running = 0;
    for (const struct task *task = scheduler->tasks; task; task = task->next)
        running += task->is_running;
    uint64_t each = running > 0 ? (now - scheduler->idle_since) / running : 0;
    for (struct task *task = scheduler->tasks; task; task = task->next)
        if (task->is_running)
            charge(task->share, task, each);
}

/* Clocks count the cores' time. Usage is the device's, and is divided in the same proportions. */
static void charge_core_time(struct scheduler *scheduler, uint64_t now)
{
    struct overlap *overlap = &scheduler->overlap;
    uint64_t sum = 0;
    overlap->undivided_microseconds += scheduler->idle_since ? now - scheduler->idle_since : 0;
    for (struct task *task = scheduler->tasks; task; task = task->next)
        if (task->is_running)
            sum += overlap_take_core_time(overlap, task, now);
    for (struct task *task = scheduler->tasks; task && sum > 0; task = task->next) {
        uint64_t used = task->is_running ? task->pace.core_microseconds : 0;
        advance_clocks(task->share, task, used);
        count_usage(task->share, task, overlap->undivided_microseconds * used / sum);
    }
    if (sum > 0)
        overlap->undivided_microseconds = 0;
}

/* Tasks that are awake are asked about only if they are being held back. */
static void poll_device(struct scheduler *scheduler)
{
    uint64_t now = monotonic_microseconds();
    struct overlap *overlap = &scheduler->overlap;
    if (has_cores(scheduler)) {
        overlap->attend(overlap->device);
        charge_core_time(scheduler, now);
    } else {
        if (scheduler->idle_since)
            divide_idle_time(scheduler, now);
        overlap_follow_gpu(scheduler, least_served(scheduler), now);
    }
    bool asks_all = has_cores(scheduler) || !next_task(scheduler);
    if (!asks_all && now - scheduler->polled_at < FEEDING_MICROSECONDS)
        return;
    for (struct task *task = scheduler->tasks; task; task = task->next) {
        if (!task->is_running || !(asks_all || task->is_asleep))
            continue;
        struct step_progress progress = overlap->poll_steps(task->runner);
        task->is_running = progress.is_running;
        if (task->awaits_device && progress.can_go_on)
            scheduler_wake(scheduler, task);
        uint64_t before = now;
        now = has_cores(scheduler) ? now : monotonic_microseconds();
        charge(task->share, task, now - before);
    }
    scheduler->polled_at = now;
}

/* A user who runs on and leaves room for others saves up no time either. */
static void note_choice(struct scheduler *scheduler, const struct task *next)
{
    const struct device_share *least = least_served_running(scheduler);
    if (next || least)
        scheduler->least_clock =
            GREATER(scheduler->least_clock, (next ? next->share : least)->clock);
    if (!next)
        return;
    next->share->least_task_clock = GREATER(next->share->least_task_clock, next->clock);
    for (struct task *task = scheduler->tasks; task && least; task = task->next)
        if (task->is_running)
            catch_up(&task->share->clock, next->share->clock, task->share->weight);
}

/* A GPU with one queue is still running the steps that were queued last. They are waited for on
 * their own user's clock, before another's begin. */
static void hand_over(struct scheduler *scheduler)
{
    if (overlaps(scheduler))
        poll_device(scheduler);
    struct task *last = scheduler->current, *next = next_task(scheduler);
    scheduler->idle_since = !next && least_served_running(scheduler) ? scheduler->polled_at : 0;
    if (!overlaps(scheduler) && last && last->runner && next && next->share != last->share) {
        uint64_t started = monotonic_microseconds();
        switch_activity(last, COMPUTING, started);
        scheduler->wait_for_steps(last->runner);
        uint64_t ended = monotonic_microseconds();
        begin_waiting(last, ended);
        charge(last->share, last, ended - started);
    }
    scheduler->current = next;
    note_choice(scheduler, next);
    bool feeds =
        has_cores(scheduler) ? least_served_running(scheduler) != NULL : overlaps(scheduler);
    scheduler->current_until =
        monotonic_microseconds() + (feeds ? FEEDING_MICROSECONDS : SLICE_MICROSECONDS);
}

/* A GPU is not asked whether it is running, since that costs as much as a launch. */
static void note_steps(struct scheduler *scheduler, struct task *task)
{
    struct overlap *overlap = &scheduler->overlap;
    if (!task->runner)
        task->is_running = false;
    else if (!has_cores(scheduler))
        task->is_running = true;
    else
        task->is_running |= overlap_has_handed_over(overlap, task, scheduler->turn_ended_at);
    if (task->runner && !has_cores(scheduler))
        overlap_count_gpu_steps(overlap, task, scheduler->turn_ended_at);
}

static uint64_t take_helpers_time(const struct scheduler *scheduler)
{
    const struct overlap *overlap = &scheduler->overlap;
    return has_cores(scheduler) ? overlap->take_helpers_time(overlap->device) : 0;
}

/* It counts as a turn, so that the worker does not sleep before it has looked again. */
static bool help_device(struct scheduler *scheduler)
{
    const struct overlap *overlap = &scheduler->overlap;
    if (!has_cores(scheduler) || !least_served_running(scheduler) ||
        !overlap->help(overlap->device))
        return false;
    scheduler->turn_began_at = scheduler->turn_ended_at = monotonic_microseconds();
    return true;
}

static bool give_turn(struct scheduler *scheduler)
{
    const struct task *last = scheduler->current;
    if (!last || last->is_asleep || monotonic_microseconds() >= scheduler->current_until)
        hand_over(scheduler);
    struct task *task = scheduler->current;
    uint64_t started = scheduler->turn_began_at = task ? monotonic_microseconds() : 0;
    if (overlaps(scheduler))
        overlap_begin_turn(scheduler, task);
    if (!task)
        return help_device(scheduler);
    struct device_share *share = task->share;
    switch_activity(task, COMPUTING, started);
    scheduler->is_in_turn = true;
    bool is_busy = task->take_turn(task);
    scheduler->is_in_turn = false;
    if (overlaps(scheduler))
        overlap_end_turn(&scheduler->overlap);
    scheduler->turn_ended_at = monotonic_microseconds();
    uint64_t took = scheduler->turn_ended_at - started;
    charge(share, scheduler->current, took);
    advance_clocks(share, scheduler->current, take_helpers_time(scheduler));
    if (scheduler->current) {
        task->is_asleep = !is_busy;
        task->has_work = is_busy;
        if (overlaps(scheduler))
            note_steps(scheduler, task);
        begin_waiting(task, started + took);
    }
    return true;
}

/* Small steps are queued several at a time, since looking for packets costs a system call. */
static bool is_feeding(const struct scheduler *scheduler, uint64_t since)
{
    const struct task *task = scheduler->current;
    if (has_cores(scheduler))
        return (task ? task->is_running : least_served_running(scheduler) != NULL) &&
               scheduler->turn_ended_at < since + FEEDING_MICROSECONDS;
    return task && task->is_running && !task->is_asleep &&
           scheduler->turn_ended_at < scheduler->current_until;
}

/* False if the device is running no steps. */
static bool pause_for_device(const struct scheduler *scheduler)
{
    int64_t pause = scheduler_pause(scheduler);
    struct pollfd signal = {scheduler->overlap.descriptor, POLLIN, 0};
    if (pause >= 0)
        ppoll(&signal, has_cores(scheduler), &(struct timespec){.tv_nsec = pause * 1000}, NULL);
    return pause >= 0;
}

/* Time that is owed also goes to steps on the device, since a call would leave their stream unfed.
 */
void scheduler_run(struct scheduler *scheduler)
{
    uint64_t started = monotonic_microseconds();
    uint64_t owed_until = started + scheduler->owed_microseconds;
    scheduler->owed_microseconds = 0;
    for (bool goes_on = true; goes_on;)
        goes_on = give_turn(scheduler)
                      ? is_feeding(scheduler, started) || scheduler->turn_ended_at < owed_until
                      : monotonic_microseconds() < owed_until && pause_for_device(scheduler);
}

void scheduler_charge_call(struct scheduler *scheduler, uint32_t owner, uint64_t microseconds)
{
    struct device_share *share = share_of(scheduler, owner);
    catch_up(&share->clock, scheduler->least_clock, share->weight);
    charge(share, NULL, microseconds);
    advance_clocks(share, NULL, take_helpers_time(scheduler));
    share->called_at = monotonic_microseconds();
    /* The worker was not idle, so those whose steps were running do not pay for it too. */
    if (scheduler->idle_since)
        scheduler->idle_since = LESSER(scheduler->idle_since + microseconds, share->called_at);
    const struct task *next = least_served(scheduler);
    const struct device_share *rival = least_served_running(scheduler);
    if (next && (!rival || next->share->clock < rival->clock))
        rival = next->share;
    if (!rival)
        scheduler->least_clock = GREATER(scheduler->least_clock, share->clock);
    else if (share->clock > rival->clock + CALL_ADVANCE_MICROSECONDS)
        scheduler->owed_microseconds += LESSER(microseconds * rival->weight / share->weight,
                                               GREATER(microseconds, MAX_OWED_MICROSECONDS));
}
