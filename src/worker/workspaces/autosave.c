#include "worker/workspaces/autosave.h"

#include "base/log.h"
#include "worker/server_channel.h"
#include "worker/streams/steps_in_flight.h"
#include "worker/worker.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/parking.h"
#include "worker/workspaces/saves.h"

#define CHECK_MICROSECONDS 200000
/* Longer than the pause between two calls of a loop, which a save would only slow down. */
#define QUIET_MICROSECONDS 500000

static void saved(const struct save_request *request, const struct error *error)
{
    struct loaded_workspace *loaded = request->loaded;
    if (error && error->code != ERROR_CANCELLED) {
        log_error(LOG_ERROR, error);
        loaded->retry_save_at = monotonic_microseconds() + RETRY_SAVE_MICROSECONDS;
    }
}

/* A large snapshot is not written again for its position or its graphs alone. A client can make
 * those good after a crash. But it could not go on from one that predates all its variables. */
static bool is_worth_saving(const struct loaded_workspace *loaded)
{
    return !loaded_workspace_is_saved(loaded) &&
           (loaded->workspace->variables.count > 0 || loaded->disk) &&
           (loaded->workspace->version != loaded->saved.version || loaded->disk ||
            loaded_workspace_saves_quickly(loaded));
}

/* Work that only reads a large model does not keep it from being saved. */
static bool is_quiet(struct loaded_workspace *loaded, uint64_t now)
{
    struct stamp stamp = loaded_workspace_stamp(loaded);
    bool has_changed = loaded->workspace->version == loaded->saved.version
                           ? !stamps_are_equal(stamp, loaded->seen)
                           : stamp.version != loaded->seen.version;
    loaded->seen = stamp;
    if (has_changed)
        loaded->changed_at = now;
    return now - loaded->changed_at >= QUIET_MICROSECONDS;
}

static void start_save(struct worker *worker, struct loaded_workspace *loaded, bool is_overdue)
{
    struct save_request request = {loaded, .is_required = is_overdue, .on_end = saved};
    struct error error;
    loaded->is_save_overdue = false;
    if (!save_start(worker, request, &error))
        saved(&request, &error);
}

void autosave_start_overdue(struct worker *worker, struct loaded_workspace *loaded)
{
    loaded->is_save_overdue = false;
    if (!loaded->save && loaded->unsaved_since)
        start_save(worker, loaded, true);
}

static void save_if_due(struct worker *worker, struct loaded_workspace *loaded, uint64_t now)
{
    if (!loaded->unsaved_since && loaded->workspace->version != loaded->saved.version)
        loaded->unsaved_since = now;
    bool is_overdue = loaded->unsaved_since && (now - loaded->unsaved_since) / 1000 >=
                                                   worker->settings.snapshot_milliseconds;
    if ((!is_quiet(loaded, now) && !is_overdue) || now < loaded->retry_save_at)
        return;
    /* A model in a long step only seems quiet, and waiting for that would hold up the others. */
    if (loaded->runner && runner_poll(loaded->runner).is_running) {
        loaded->is_save_overdue = is_overdue;
        return;
    }
    if (loaded->runner)
        runner_wait_for_steps(loaded->runner);
    start_save(worker, loaded, is_overdue);
}

/* The server then knows that the worker's death would cost the workspace nothing. */
static void note_saved(struct worker *worker, struct loaded_workspace *loaded, uint64_t now)
{
    if (loaded->disk && is_quiet(loaded, now)) {
        loaded_workspace_drop(worker, loaded);
    } else if (loaded->reported_use != loaded->used_at) {
        loaded->reported_use = loaded->used_at;
        send_packet((struct packet){PACKET_SAVED, .workspace = loaded->budget.id}, NULL);
    }
}

void autosave_check_soon(struct worker *worker)
{
    if (!worker->next_check_at)
        worker->next_check_at = monotonic_microseconds() + CHECK_MICROSECONDS;
}

int autosave_run(struct worker *worker, bool has_worked)
{
    uint64_t now = monotonic_microseconds();
    if (!has_worked && !worker->next_check_at)
        return -1;
    autosave_check_soon(worker);
    if (now < worker->next_check_at)
        return (int)DIVIDE_UP(worker->next_check_at - now, 1000);
    bool has_more = false;
    for (struct loaded_workspace *at = worker->loaded_workspaces, *next; at; at = next) {
        next = at->next;
        /* One on the disk holds a scratch file until it has been saved. */
        if (at->is_job || (worker->settings.snapshot_milliseconds == UINT64_MAX && !at->disk))
            continue;
        has_more |= at->save || at->disk || is_worth_saving(at);
        if (at->save)
            continue;
        if (is_worth_saving(at))
            save_if_due(worker, at, now);
        else if (loaded_workspace_is_saved(at) && !at->runner)
            note_saved(worker, at, now);
    }
    worker->next_check_at = has_more ? now + CHECK_MICROSECONDS : 0;
    return has_more ? CHECK_MICROSECONDS / 1000 : -1;
}
