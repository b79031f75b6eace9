#include "worker/scheduling/overlap.h"

#define LEAD_MICROSECONDS 20000
/* One to run and one to follow it. More would not fit its cache. */
#define SHORT_STEPS_FOR_A_CORE 2

/* A pace is taken over at least so much, and then holds for a while. */
#define TIMED_STEPS 8
#define TIMED_MICROSECONDS 5000
#define PACE_HOLDS_MICROSECONDS 2000000
#define MAX_PAUSE_MICROSECONDS 40000
#define BETWEEN_PAUSES_MICROSECONDS 1000000

static bool is_behind(const struct device_share *share, const struct device_share *other)
{
    return share->clock + LEAD_MICROSECONDS < other->clock;
}

static int cores_wanted(const struct overlap *overlap, const struct task_pace *pace)
{
    return !pace->is_wide ? 1 : pace->cores_wanted > 0 ? pace->cores_wanted : overlap->cores;
}

static bool cpu_holds_back(const struct scheduler *scheduler, const struct task *next)
{
    const struct overlap *overlap = &scheduler->overlap;
    bool is_ahead = false, has_steps = false;
    int taken = 0, short_steps = 0;
    for (const struct task *task = scheduler->tasks; task; task = task->next) {
        if (!task->is_running)
            continue;
        bool goes_first = is_behind(task->share, next->share);
        taken += goes_first ? cores_wanted(overlap, &task->pace) : 1;
        short_steps += !task->pace.is_wide;
        is_ahead |= goes_first;
        has_steps |= task->share == next->share;
    }
    if (is_ahead && taken >= overlap->cores)
        return true;
    if (!has_steps || next->is_running)
        return false;
    return next->pace.is_wide ? overlap->is_full(overlap->device)
                              : short_steps >= SHORT_STEPS_FOR_A_CORE * overlap->cores;
}

static bool is_timed(const struct task *task, uint64_t now)
{
    return task->pace.timed_at > 0 && now < task->pace.timed_at + PACE_HOLDS_MICROSECONDS;
}

/* A running task whose user is behind that of `next`, and may be losing by it. */
static const struct task *find_loser(const struct scheduler *scheduler, const struct task *next)
{
    for (const struct task *task = scheduler->tasks; task; task = task->next)
        if (task->is_running && is_behind(task->share, next->share) &&
            (task->share->shortfall_nanoseconds > 0 ||
             !is_timed(task, scheduler->overlap.followed_at)))
            return task;
    return NULL;
}

bool overlap_holds_back(const struct scheduler *scheduler, const struct task *next)
{
    return scheduler->overlap.cores > 0 ? cpu_holds_back(scheduler, next)
                                        : find_loser(scheduler, next) != NULL;
}

bool overlap_pauses(const struct overlap *overlap, const struct device_share *share)
{
    return overlap->timed && share != overlap->timed && share->clock >= overlap->paused_clock;
}

/* Those that are far ahead may not get a turn, and no core is kept for them. */
static struct demand find_demand(const struct scheduler *scheduler, const struct task *current)
{
    struct demand demand = {0};
    for (const struct task *task = scheduler->tasks; task; task = task->next) {
        if (task != current && !task->is_running &&
            !(current && task->has_work && task->runner && !is_behind(current->share, task->share)))
            continue;
        demand.steps++;
        demand.wide_steps += task->pace.is_wide;
    }
    return demand;
}

void overlap_begin_turn(const struct scheduler *scheduler, const struct task *task)
{
    const struct overlap *overlap = &scheduler->overlap;
    struct demand demand = {.steps = 1};
    if (overlap->cores > 0) {
        demand = find_demand(scheduler, task);
        overlap->divide_cores(overlap->device, demand);
    }
    if (task)
        overlap->note_contenders(overlap->device, demand.steps);
}

void overlap_end_turn(const struct overlap *overlap)
{
    overlap->note_contenders(overlap->device, 0);
}

bool overlap_has_handed_over(const struct overlap *overlap, struct task *task, uint64_t now)
{
    if (task->is_running)
        return true;
    if (!task->awaits_device && !overlap->poll_steps(task->runner).is_running)
        return false;
    if (now >= task->pace.slice_until)
        task->pace.slice_until = now + SLICE_MICROSECONDS;
    task->pace.counted_from = now;
    task->pace.counted_microseconds = 0;
    return true;
}

uint64_t overlap_take_core_time(const struct overlap *overlap, struct task *task, uint64_t now)
{
    struct task_pace *pace = &task->pace;
    struct core_use use = overlap->take_core_use(task->runner);
    pace->is_wide = use.is_wide;
    pace->core_microseconds = use.microseconds;
    pace->counted_microseconds += use.microseconds;
    uint64_t passed = now - pace->counted_from;
    if (pace->counted_microseconds > 0 && passed > 0)
        pace->cores_wanted = (int)LESSER(GREATER(2, 2 * pace->counted_microseconds / passed),
                                         (uint64_t)overlap->cores);
    return use.microseconds;
}

static void add_to_shortfall(struct device_share *share, int64_t nanoseconds)
{
    const int64_t most = (int64_t)1000 * LEAD_MICROSECONDS;
    nanoseconds += share->shortfall_nanoseconds;
    share->shortfall_nanoseconds = GREATER(-most, LESSER(nanoseconds, most));
}

void overlap_count_gpu_steps(const struct overlap *overlap, struct task *task, uint64_t now)
{
    struct task_pace *pace = &task->pace;
    uint64_t started = overlap->count_steps(task->runner);
    uint64_t steps = pace->steps_seen > 0 ? started - LESSER(started, pace->steps_seen) : 0;
    if (is_timed(task, now))
        add_to_shortfall(task->share, -(int64_t)(1000 * steps * pace->step_microseconds));
    if (overlap->sole_user == task->share) {
        pace->steps_alone += steps;
        pace->microseconds_alone += task->used_microseconds - pace->used_seen;
    } else {
        pace->steps_alone = pace->microseconds_alone = 0;
    }
    pace->steps_seen = started;
    pace->used_seen = task->used_microseconds;
    if (steps == 0 || pace->steps_alone < TIMED_STEPS ||
        pace->microseconds_alone < TIMED_MICROSECONDS)
        return;
    pace->step_microseconds = DIVIDE_UP(pace->microseconds_alone, pace->steps_alone);
    pace->timed_at = now;
    pace->steps_alone = pace->microseconds_alone = 0;
}

static void count_running_users(struct scheduler *scheduler, uint64_t passed)
{
    int64_t users = 0, weights = 0;
    for (struct task *task = scheduler->tasks; task; task = task->next) {
        if (!task->is_running || task->share->is_running)
            continue;
        task->share->is_running = true;
        weights += task->share->weight;
        scheduler->overlap.sole_user = ++users == 1 ? task->share : NULL;
    }
    for (struct task *task = scheduler->tasks; task; task = task->next) {
        if (task->share->is_running)
            add_to_shortfall(task->share,
                             1000 * (int64_t)passed * task->share->weight / GREATER(weights, 1));
        task->share->is_running = false;
    }
}

static bool has_untimed_steps(const struct scheduler *scheduler, const struct device_share *share,
                              uint64_t now)
{
    for (const struct task *task = scheduler->tasks; task; task = task->next)
        if (task->share == share && (task->is_running || task->has_work) && !is_timed(task, now))
            return true;
    return false;
}

void overlap_follow_gpu(struct scheduler *scheduler, const struct task *next, uint64_t now)
{
    struct overlap *overlap = &scheduler->overlap;
    count_running_users(scheduler, LESSER(now - overlap->followed_at, LEAD_MICROSECONDS));
    overlap->followed_at = now;
    if (overlap->timed && (now >= overlap->paused_at + MAX_PAUSE_MICROSECONDS ||
                           !has_untimed_steps(scheduler, overlap->timed, now)))
        overlap->timed = NULL;
    if (!next || now < overlap->paused_at + BETWEEN_PAUSES_MICROSECONDS)
        return;
    const struct task *loser = find_loser(scheduler, next);
    if (!loser || is_timed(loser, now))
        return;
    overlap->timed = loser->share;
    overlap->paused_at = now;
    overlap->paused_clock = next->share->clock;
}
