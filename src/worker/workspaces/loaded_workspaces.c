/* Workspaces coming into memory and leaving it. */
#include "base/log.h"
#include "worker/decode.h"
#include "worker/streams/commands.h"
#include "worker/workspaces/disk_backend.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP_BUFFERS_MICROSECONDS 10000000

void loaded_workspace_note_use(struct worker *worker, struct loaded_workspace *loaded)
{
    uint64_t now = monotonic_microseconds();
    loaded->used_at = worker->last_use = GREATER(now, worker->last_use + 1);
}

/* Owns `disk`, which may be NULL, even if it fails. */
static struct loaded_workspace *create(struct worker *worker, struct workspace_id id,
                                       struct backend *disk, struct error *error)
{
    struct loaded_workspace *loaded = calloc(1, sizeof *loaded);
    if (loaded) {
        struct budget *budget = &loaded->budget.budget;
        loaded->budget = remote_budget(worker, id);
        loaded->budget.is_on_disk = disk != NULL;
        loaded->predict_buffers = step_buffers_empty(worker->backend, budget);
        for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
            loaded->step_buffers[i] = step_buffers_empty(worker->backend, budget);
        loaded->totals = totals_empty(worker->backend, budget);
        loaded->workspace = workspace_create(disk ? disk : worker->backend, budget, error);
    } else {
        (void)FAIL_OUT_OF_MEMORY(error);
    }
    if (!loaded || !loaded->workspace) {
        if (disk)
            disk->close(disk);
        free(loaded);
        return NULL;
    }
    loaded->disk = disk;
    loaded->owner = owner_of(id.text);
    loaded_workspace_note_use(worker, loaded);
    loaded->next = worker->loaded_workspaces;
    worker->loaded_workspaces = loaded;
    return loaded;
}

struct loaded_workspace *loaded_workspace_create(struct worker *worker, struct workspace_id id,
                                                 struct error *error)
{
    return create(worker, id, NULL, error);
}

struct loaded_workspace *loaded_workspace_find(struct worker *worker, struct workspace_id id)
{
    struct loaded_workspace *loaded = worker->loaded_workspaces;
    while (loaded && strcmp(loaded->budget.id.text, id.text) != 0)
        loaded = loaded->next;
    return loaded;
}

uint64_t loaded_workspace_variable_bytes(const struct loaded_workspace *loaded)
{
    struct account account = {0};
    variables_count_bytes(&loaded->workspace->variables, &account);
    return account.device_bytes[USE_VARIABLES];
}

struct stamp loaded_workspace_stamp(const struct loaded_workspace *loaded)
{
    const struct workspace *workspace = loaded->workspace;
    return (struct stamp){workspace->version, workspace->graphs_version,
                          workspace_kept_bytes(workspace), workspace->applied};
}

bool stamps_are_equal(struct stamp a, struct stamp b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

bool loaded_workspace_is_saved(const struct loaded_workspace *loaded)
{
    return loaded->has_snapshot && stamps_are_equal(loaded->saved, loaded_workspace_stamp(loaded));
}

void loaded_workspace_note_save(struct loaded_workspace *loaded, struct stamp stamp)
{
    loaded->has_snapshot = true;
    loaded->saved = stamp;
    loaded->unsaved_since = 0;
    report_durable(loaded->budget.id, stamp.applied.step);
}

static struct loaded_workspace *load(struct worker *worker, struct workspace_id id,
                                     struct backend *disk, struct error *error)
{
    struct loaded_workspace *loaded = create(worker, id, disk, error);
    if (!loaded)
        return NULL;
    if (!snapshot_read(loaded->workspace, snapshot_path(&worker->settings, id).text, decode_graph,
                       error)) {
        loaded_workspace_drop(worker, loaded);
        return NULL;
    }
    loaded_workspace_note_save(loaded, loaded_workspace_stamp(loaded));
    return loaded;
}

/* With a state directory in memory, the refusal stands. */
struct loaded_workspace *loaded_workspace_fetch_to_disk(struct worker *worker,
                                                        struct workspace_id id, struct error *error)
{
    struct loaded_workspace *loaded = loaded_workspace_find(worker, id);
    if (!worker->settings.has_disk ||
        (loaded && (loaded->disk || loaded->runner || workspace_has_holds(loaded->workspace) ||
                    !loaded_workspace_park(worker, loaded, error))))
        return NULL;
    struct backend *disk =
        disk_backend_open(worker->settings.snapshot_directory, worker->backend, error);
    return disk ? load(worker, id, disk, error) : NULL;
}

struct loaded_workspace *loaded_workspace_fetch(struct worker *worker, struct workspace_id id,
                                                bool computes, struct error *error)
{
    struct loaded_workspace *loaded = loaded_workspace_find(worker, id);
    if (loaded && !(loaded->disk && computes)) {
        loaded_workspace_note_use(worker, loaded);
        return loaded;
    }
    if (loaded && loaded->runner) {
        (void)FAIL_FOR_NOW(error, "Try again when its stream has ended.",
                           "The workspace is being read or written, and is not on the device");
        return NULL;
    }
    return !loaded || loaded_workspace_park(worker, loaded, error) ? load(worker, id, NULL, error)
                                                                   : NULL;
}

static void release_step_buffers(struct loaded_workspace *loaded)
{
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        step_buffers_release(&loaded->step_buffers[i]);
}

bool loaded_workspace_release_step_memory(struct loaded_workspace *loaded)
{
    uint64_t before = loaded->budget.host_bytes + loaded->budget.device_bytes;
    totals_release(&loaded->totals);
    release_step_buffers(loaded);
    return loaded->budget.host_bytes + loaded->budget.device_bytes < before;
}

/* The totals stay: they are small, and a captured graph holds their address. */
void loaded_workspaces_trim_if_idle(struct worker *worker)
{
    uint64_t now = monotonic_microseconds();
    for (struct loaded_workspace *at = worker->loaded_workspaces; at; at = at->next)
        if (!at->runner && now >= at->used_at + KEEP_BUFFERS_MICROSECONDS)
            release_step_buffers(at);
}

static bool can_be_dropped(const struct worker *worker, const struct loaded_workspace *loaded)
{
    return loaded_workspace_is_saved(loaded) && !save_holds_back(loaded) &&
           access(snapshot_path(&worker->settings, loaded->budget.id).text, F_OK) == 0;
}

bool loaded_workspace_park(struct worker *worker, struct loaded_workspace *loaded,
                           struct error *error)
{
    loaded->parking_use = 0;
    save_make_way(worker, loaded);
    if (!can_be_dropped(worker, loaded) &&
        !save_now(worker, (struct save_request){.loaded = loaded}, error))
        return false;
    loaded_workspace_drop(worker, loaded);
    return true;
}

static void saved_for_parking(const struct save_request *request, const struct error *error)
{
    struct loaded_workspace *loaded = request->loaded;
    struct worker *worker = loaded->budget.worker;
    if (!error && loaded->parking_use == loaded->used_at && !loaded->runner)
        loaded_workspace_drop(worker, loaded);
    scheduler_note_room(&worker->scheduler);
    bool has_failed = error && error->code != ERROR_CANCELLED;
    if (has_failed)
        loaded->retry_save_at = monotonic_microseconds() + RETRY_SAVE_MICROSECONDS;
    if (request->call && has_failed)
        fail_call(worker, request->call, error);
    else if (request->call)
        send_packet((struct packet){PACKET_REPLY, .call = request->call}, NULL);
    else if (has_failed)
        log_error(LOG_ERROR, error);
}

bool loaded_workspace_park_later(struct worker *worker, struct loaded_workspace *loaded,
                                 uint64_t call, struct error *error)
{
    struct save_request request = {loaded, .is_required = true, .on_end = saved_for_parking,
                                   .call = call};
    loaded->parking_use = 0;
    save_make_way(worker, loaded);
    loaded->parking_use = loaded->used_at;
    if (!can_be_dropped(worker, loaded))
        return save_start(worker, request, error);
    saved_for_parking(&request, NULL);
    return true;
}

void loaded_workspace_drop(struct worker *worker, struct loaded_workspace *loaded)
{
    struct error reason;
    error_set(&reason, ERROR_CANCELLED, NULL, "The workspace was deleted");
    save_cancel(worker, loaded, &reason);
    step_buffers_release(&loaded->predict_buffers);
    loaded_workspace_release_step_memory(loaded);
    workspace_destroy(loaded->workspace);
    if (loaded->disk)
        loaded->disk->close(loaded->disk);
    struct loaded_workspace **link = &worker->loaded_workspaces;
    while (*link != loaded)
        link = &(*link)->next;
    *link = loaded->next;
    free(loaded);
    malloc_trim(0);
}
