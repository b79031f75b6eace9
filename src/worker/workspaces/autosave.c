/* Decides when a workspace is saved without being asked: soon after it has stopped changing, and
 * once in --snapshot-interval while it goes on changing. Only the latter holds its steps back. */
#include "base/log.h"
#include "worker/streams/commands.h"

#define LOOK_MICROSECONDS 200000
/* Longer than the pause between two calls of a loop, which a save would only slow down. */
#define QUIET_MICROSECONDS 500000
/* Beyond this, a snapshot is not written again for its position or its graphs alone. A client can
 * make those good after a crash. */
#define SMALL_BYTES (16 * MIB)

static void saved(const struct save_request *request, const struct error *error)
{
    struct resident *resident = request->resident;
    if (error && error->code != ERROR_CANCELLED) {
        log_error(LOG_ERROR, error);
        resident->retry_save_at = monotonic_microseconds() + RETRY_SAVE_MICROSECONDS;
    }
}

static bool is_worth_saving(const struct resident *resident)
{
    return !resident_is_saved(resident) &&
           (resident->workspace->version != resident->saved.version || resident->disk ||
            resident_variable_bytes(resident) <= SMALL_BYTES);
}

/* Work that only reads a large model does not keep it from being saved. */
static bool is_quiet(struct resident *resident, uint64_t now)
{
    struct stamp stamp = resident_stamp(resident);
    bool has_changed = resident->workspace->version == resident->saved.version
                           ? !stamps_are_equal(stamp, resident->seen)
                           : stamp.version != resident->seen.version;
    resident->seen = stamp;
    if (has_changed)
        resident->changed_at = now;
    return now - resident->changed_at >= QUIET_MICROSECONDS;
}

static void save_if_due(struct worker *worker, struct resident *resident, uint64_t now)
{
    if (!resident->unsaved_since && resident->workspace->version != resident->saved.version)
        resident->unsaved_since = now;
    bool is_overdue = resident->unsaved_since && (now - resident->unsaved_since) / 1000 >=
                                                     worker->settings.snapshot_milliseconds;
    if ((!is_quiet(resident, now) && !is_overdue) || now < resident->retry_save_at)
        return;
    if (resident->runner)
        runner_settle(resident->runner);
    struct save_request request = {resident, .is_required = is_overdue, .on_end = saved};
    struct error error;
    if (!save_start(worker, request, &error))
        saved(&request, &error);
}

/* The server then knows that the worker's death would cost the workspace nothing. */
static void settle(struct worker *worker, struct resident *resident, uint64_t now)
{
    if (resident->disk && is_quiet(resident, now)) {
        resident_drop(worker, resident);
    } else if (resident->reported_use != resident->used_at) {
        resident->reported_use = resident->used_at;
        send_packet((struct packet){PACKET_SAVED, .workspace = resident->budget.id}, NULL);
    }
}

int autosave_run(struct worker *worker, bool has_worked)
{
    uint64_t now = monotonic_microseconds();
    if (!has_worked && !worker->look_at)
        return -1;
    if (!worker->look_at)
        worker->look_at = now + LOOK_MICROSECONDS;
    if (now < worker->look_at)
        return (int)DIVIDE_UP(worker->look_at - now, 1000);
    bool has_more = false;
    for (struct resident *at = worker->residents, *next; at; at = next) {
        next = at->next;
        /* One on the disk holds a scratch file until it has been saved. */
        if (at->is_job || (worker->settings.snapshot_milliseconds == UINT64_MAX && !at->disk))
            continue;
        has_more |= at->save || at->disk || is_worth_saving(at);
        if (at->save)
            continue;
        if (is_worth_saving(at))
            save_if_due(worker, at, now);
        else if (resident_is_saved(at) && !at->runner)
            settle(worker, at, now);
    }
    worker->look_at = has_more ? now + LOOK_MICROSECONDS : 0;
    return has_more ? LOOK_MICROSECONDS / 1000 : -1;
}
