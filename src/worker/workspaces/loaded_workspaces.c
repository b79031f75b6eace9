/* Workspaces coming into memory and leaving it. */
#include "base/log.h"
#include "worker/decode.h"
#include "worker/streams/commands.h"
#include "worker/workspaces/disk_backend.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP_FRAMES_MICROSECONDS 10000000

void resident_note_use(struct worker *worker, struct resident *resident)
{
    uint64_t now = monotonic_microseconds();
    resident->used_at = worker->last_use = GREATER(now, worker->last_use + 1);
}

/* Owns `disk`, which may be NULL, even if it fails. */
static struct resident *create(struct worker *worker, struct workspace_id id, struct backend *disk,
                               struct error *error)
{
    struct resident *resident = calloc(1, sizeof *resident);
    if (resident) {
        struct budget *budget = &resident->budget.budget;
        resident->budget = remote_budget(worker, id);
        resident->budget.is_on_disk = disk != NULL;
        resident->predict_frame = step_buffers_empty(worker->backend, budget);
        for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
            resident->frames[i] = step_buffers_empty(worker->backend, budget);
        resident->totals = totals_empty(worker->backend, budget);
        resident->workspace = workspace_create(disk ? disk : worker->backend, budget, error);
    } else {
        (void)FAIL_OUT_OF_MEMORY(error);
    }
    if (!resident || !resident->workspace) {
        if (disk)
            disk->close(disk);
        free(resident);
        return NULL;
    }
    resident->disk = disk;
    resident->owner = owner_of(id.text);
    resident_note_use(worker, resident);
    resident->next = worker->residents;
    worker->residents = resident;
    return resident;
}

struct resident *resident_create(struct worker *worker, struct workspace_id id, struct error *error)
{
    return create(worker, id, NULL, error);
}

struct resident *resident_find(struct worker *worker, struct workspace_id id)
{
    struct resident *resident = worker->residents;
    while (resident && strcmp(resident->budget.id.text, id.text) != 0)
        resident = resident->next;
    return resident;
}

uint64_t resident_variable_bytes(const struct resident *resident)
{
    struct account account = {0};
    variables_count_bytes(&resident->workspace->variables, &account);
    return account.device_bytes[USE_VARIABLES];
}

struct stamp resident_stamp(const struct resident *resident)
{
    const struct workspace *workspace = resident->workspace;
    return (struct stamp){workspace->version, workspace->graphs_version,
                          workspace_kept_bytes(workspace), workspace->applied};
}

bool stamps_are_equal(struct stamp a, struct stamp b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

bool resident_is_saved(const struct resident *resident)
{
    return resident->has_snapshot && stamps_are_equal(resident->saved, resident_stamp(resident));
}

void resident_note_save(struct resident *resident, struct stamp stamp)
{
    resident->has_snapshot = true;
    resident->saved = stamp;
    resident->unsaved_since = 0;
    report_durable(resident->budget.id, stamp.applied.step);
}

static struct resident *load(struct worker *worker, struct workspace_id id, struct backend *disk,
                             struct error *error)
{
    struct resident *resident = create(worker, id, disk, error);
    if (!resident)
        return NULL;
    if (!snapshot_read(resident->workspace, snapshot_path(&worker->settings, id).text, decode_graph,
                       error)) {
        resident_drop(worker, resident);
        return NULL;
    }
    resident_note_save(resident, resident_stamp(resident));
    return resident;
}

/* With a state directory in memory, the refusal stands. */
struct resident *resident_fetch_to_disk(struct worker *worker, struct workspace_id id,
                                        struct error *error)
{
    struct resident *resident = resident_find(worker, id);
    if (!worker->settings.has_disk || (resident && (resident->disk || resident->runner ||
                                                    workspace_has_holds(resident->workspace) ||
                                                    !resident_park(worker, resident, error))))
        return NULL;
    struct backend *disk =
        disk_backend_open(worker->settings.snapshot_directory, worker->backend, error);
    return disk ? load(worker, id, disk, error) : NULL;
}

struct resident *resident_fetch(struct worker *worker, struct workspace_id id, bool computes,
                                struct error *error)
{
    struct resident *resident = resident_find(worker, id);
    if (resident && !(resident->disk && computes)) {
        resident_note_use(worker, resident);
        return resident;
    }
    if (resident && resident->runner) {
        (void)FAIL_FOR_NOW(error, "Try again when its stream has ended.",
                           "The workspace is being read or written, and is not on the device");
        return NULL;
    }
    return !resident || resident_park(worker, resident, error) ? load(worker, id, NULL, error)
                                                               : NULL;
}

static void release_frames(struct resident *resident)
{
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        step_buffers_release(&resident->frames[i]);
}

bool resident_release_step_memory(struct resident *resident)
{
    uint64_t before = resident->budget.host_bytes + resident->budget.device_bytes;
    totals_release(&resident->totals);
    release_frames(resident);
    return resident->budget.host_bytes + resident->budget.device_bytes < before;
}

/* The totals stay: they are small, and a captured graph holds their address. */
void residents_trim_if_idle(struct worker *worker)
{
    uint64_t now = monotonic_microseconds();
    for (struct resident *at = worker->residents; at; at = at->next)
        if (!at->runner && now >= at->used_at + KEEP_FRAMES_MICROSECONDS)
            release_frames(at);
}

static bool can_be_dropped(const struct worker *worker, const struct resident *resident)
{
    return resident_is_saved(resident) && !save_holds_back(resident) &&
           access(snapshot_path(&worker->settings, resident->budget.id).text, F_OK) == 0;
}

bool resident_park(struct worker *worker, struct resident *resident, struct error *error)
{
    resident->parking_use = 0;
    save_make_way(worker, resident);
    if (!can_be_dropped(worker, resident) &&
        !save_now(worker, (struct save_request){.resident = resident}, error))
        return false;
    resident_drop(worker, resident);
    return true;
}

static void saved_for_parking(const struct save_request *request, const struct error *error)
{
    struct resident *resident = request->resident;
    struct worker *worker = resident->budget.worker;
    if (!error && resident->parking_use == resident->used_at && !resident->runner)
        resident_drop(worker, resident);
    scheduler_note_room(&worker->scheduler);
    bool has_failed = error && error->code != ERROR_CANCELLED;
    if (has_failed)
        resident->retry_save_at = monotonic_microseconds() + RETRY_SAVE_MICROSECONDS;
    if (request->call && has_failed)
        fail_call(worker, request->call, error);
    else if (request->call)
        send_packet((struct packet){PACKET_REPLY, .call = request->call}, NULL);
    else if (has_failed)
        log_error(LOG_ERROR, error);
}

bool resident_park_later(struct worker *worker, struct resident *resident, uint64_t call,
                         struct error *error)
{
    struct save_request request = {resident, .is_required = true, .on_end = saved_for_parking,
                                   .call = call};
    resident->parking_use = 0;
    save_make_way(worker, resident);
    resident->parking_use = resident->used_at;
    if (!can_be_dropped(worker, resident))
        return save_start(worker, request, error);
    saved_for_parking(&request, NULL);
    return true;
}

void resident_drop(struct worker *worker, struct resident *resident)
{
    struct error reason;
    error_set(&reason, ERROR_CANCELLED, NULL, "The workspace was deleted");
    save_cancel(worker, resident, &reason);
    step_buffers_release(&resident->predict_frame);
    resident_release_step_memory(resident);
    workspace_destroy(resident->workspace);
    if (resident->disk)
        resident->disk->close(resident->disk);
    struct resident **link = &worker->residents;
    while (*link != resident)
        link = &(*link)->next;
    *link = resident->next;
    free(resident);
    malloc_trim(0);
}
