#include "worker/scheduling/fair_shares.h"

#include "worker/scheduling/scheduler.h"
#include "worker/streams/runner.h"

#define CHECK_MILLISECONDS 100
#define SHORT_TURN_MICROSECONDS 1000000
#define LONG_TURN_MICROSECONDS 60000000
/* Longer than a client, and the server for a job, waits before it tries again. */
#define CLAIM_MICROSECONDS 3000000
#define JOB_CLAIM_MICROSECONDS 7000000
/* Two tries of a job: the first may only begin to park what has given way. */
#define YIELD_MICROSECONDS 12000000

struct holding {
    uint64_t host_bytes, device_bytes;
    bool is_running, runs_stream;
};

static struct holding holding_of(const struct worker *worker, uint32_t owner)
{
    struct holding holding = {0};
    for (const struct loaded_workspace *at = worker->loaded_workspaces; at; at = at->next) {
        if (at->owner != owner)
            continue;
        holding.host_bytes += at->budget.host_bytes;
        holding.device_bytes += at->budget.device_bytes;
        bool is_running = at->runner && at->runner->submitted > 0;
        holding.is_running |= is_running;
        holding.runs_stream |= is_running && !at->is_job;
    }
    return holding;
}

uint64_t memory_held_by(const struct worker *worker, uint32_t owner)
{
    struct holding holding = holding_of(worker, owner);
    return holding.host_bytes + holding.device_bytes;
}

/* Of the kind of memory that is short. */
static uint64_t bytes_in(const struct claim *claim, uint64_t host_bytes, uint64_t device_bytes)
{
    return claim->is_of_device ? device_bytes : host_bytes;
}

static uint64_t bytes_of(const struct claim *claim, const struct task *task)
{
    const struct remote_budget *budget = &task->runner->loaded->budget;
    return bytes_in(claim, budget->host_bytes, budget->device_bytes);
}

/* Less what has been told to go. */
static uint64_t bytes_kept_by(const struct worker *worker, const struct claim *claim,
                              uint32_t owner)
{
    struct holding holding = holding_of(worker, owner);
    uint64_t bytes = bytes_in(claim, holding.host_bytes, holding.device_bytes);
    for (const struct task *task = worker->scheduler.tasks; task; task = task->next)
        if (task->runner && task->is_preempted && task->share->owner == owner)
            bytes -= bytes_of(claim, task);
    return bytes;
}

/* How long the task may run in spite of the claim. */
static uint64_t turn_of(const struct worker *worker, const struct claim *claim,
                        const struct task *task)
{
    if (task->share->owner == claim->owner)
        return task->runner->loaded->is_job && !claim->is_for_job ? SHORT_TURN_MICROSECONDS
                                                                  : UINT64_MAX;
    uint64_t wanted = bytes_kept_by(worker, claim, claim->owner) + claim->needed_bytes;
    uint64_t theirs = bytes_kept_by(worker, claim, task->share->owner);
    bool has_nothing = !holding_of(worker, claim->owner).is_running;
    if (wanted + bytes_of(claim, task) <= theirs || (has_nothing && 2 * wanted <= theirs))
        return SHORT_TURN_MICROSECONDS;
    return has_nothing ? LONG_TURN_MICROSECONDS : UINT64_MAX;
}

/* Of one user's, a job before a stream, and then the one that began last. */
static struct task *next_to_preempt(const struct worker *worker, const struct claim *claim,
                                    uint64_t now)
{
    struct task *chosen = NULL;
    uint64_t most = 0;
    for (struct task *task = worker->scheduler.tasks; task; task = task->next) {
        if (!task->runner || task->is_preempted ||
            now - task->runner->opened_at < turn_of(worker, claim, task))
            continue;
        uint64_t theirs = bytes_kept_by(worker, claim, task->share->owner);
        bool is_stream_after_job =
            chosen && chosen->runner->loaded->is_job && !task->runner->loaded->is_job;
        if (theirs > most || (theirs == most && !is_stream_after_job)) {
            chosen = task;
            most = theirs;
        }
    }
    return chosen;
}

static void enforce(struct worker *worker, struct claim *claim, uint64_t now)
{
    /* One whose client has stopped reading must see its time run out. */
    for (struct task *task = worker->scheduler.tasks; task; task = task->next)
        if (task->is_preempted)
            scheduler_wake(&worker->scheduler, task);
    if (claim->yields_until && (now >= claim->yields_until ||
                                bytes_kept_by(worker, claim, claim->owner) >= claim->met_bytes)) {
        claim->yields_until = 0;
        scheduler_note_room(&worker->scheduler);
    }
    if (claim->room_version != worker->scheduler.room_version)
        claim->missing_bytes = 0;
    for (struct task *task;
         claim->missing_bytes > 0 && (task = next_to_preempt(worker, claim, now));) {
        claim->missing_bytes -= LESSER(claim->missing_bytes, bytes_of(claim, task));
        claim->preempted_owner = task->share->owner;
        claim->yields_until = now + YIELD_MICROSECONDS;
        scheduler_preempt(&worker->scheduler, task);
    }
}

void claims_make(struct worker *worker, uint32_t owner, bool is_for_job,
                 const struct error *refusal)
{
    struct claims *claims = &worker->claims;
    struct claim *claim = claims->all;
    while (claim < claims->all + claims->count &&
           (claim->owner != owner || claim->is_for_job != is_for_job))
        claim++;
    /* Other users' work is not in the way of a quota. */
    if (refusal->needed_bytes == 0 || refusal->is_quota || claim == claims->all + MAX_SHARES)
        return;
    bool is_new = claim == claims->all + claims->count;
    claims->count += is_new;
    uint64_t lasts = is_for_job ? JOB_CLAIM_MICROSECONDS : CLAIM_MICROSECONDS;
    *claim = (struct claim){owner,
                            is_for_job,
                            refusal->is_of_device,
                            refusal->needed_bytes,
                            refusal->needed_bytes -
                                LESSER(refusal->available_bytes, refusal->needed_bytes - 1),
                            worker->scheduler.room_version,
                            monotonic_microseconds() + lasts,
                            .preempted_owner = claim->preempted_owner,
                            .yields_until = is_new ? 0 : claim->yields_until};
    claim->met_bytes = bytes_kept_by(worker, claim, owner) + claim->needed_bytes;
    for (const struct task *task = worker->scheduler.tasks; task; task = task->next)
        if (task->runner && task->is_preempted)
            claim->missing_bytes -= LESSER(claim->missing_bytes, bytes_of(claim, task));
}

bool claims_forbid(struct worker *worker, uint32_t owner, bool is_for_job)
{
    const struct claims *claims = &worker->claims;
    struct holding holding = holding_of(worker, owner);
    for (const struct claim *claim = claims->all; claim < claims->all + claims->count; claim++)
        if (claim->yields_until && claim->preempted_owner == owner &&
            (claim->owner != owner || is_for_job))
            return true;
    /* Nobody else is kept from a first job, or from a first stream or call. */
    if (!(is_for_job ? holding.is_running : holding.runs_stream))
        return false;
    for (const struct claim *claim = claims->all; claim < claims->all + claims->count; claim++)
        if (claim->owner == owner
                ? is_for_job && !claim->is_for_job
                : bytes_kept_by(worker, claim, owner) > bytes_kept_by(worker, claim, claim->owner))
            return true;
    return false;
}

bool claims_keep_room(const struct claims *claims)
{
    for (size_t i = 0; i < claims->count; i++)
        if (claims->all[i].yields_until)
            return true;
    return false;
}

int claims_run(struct worker *worker)
{
    struct claims *claims = &worker->claims;
    uint64_t now = claims->count > 0 ? monotonic_microseconds() : 0;
    if (now < claims->next_check_at && claims->count > 0)
        return (int)DIVIDE_UP(claims->next_check_at - now, 1000);
    claims->next_check_at = now + (uint64_t)CHECK_MILLISECONDS * 1000;
    for (size_t i = claims->count; i-- > 0;) {
        if (now < claims->all[i].ends_at) {
            enforce(worker, &claims->all[i], now);
            continue;
        }
        claims->all[i] = claims->all[--claims->count];
        /* A stream that still waits makes its claim again, and one that was held back goes on. */
        scheduler_note_room(&worker->scheduler);
    }
    return claims->count > 0 ? CHECK_MILLISECONDS : -1;
}
