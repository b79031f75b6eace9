#include "worker/workspaces/parking.h"

#include "base/log.h"
#include "worker/device.h"
#include "worker/scheduling/scheduler.h"
#include "worker/server_channel.h"
#include "worker/worker.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/saves.h"

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

static bool can_be_dropped(const struct worker *worker, const struct loaded_workspace *loaded)
{
    return loaded->is_instance ||
           (loaded_workspace_is_saved(loaded) && !save_holds_back(loaded) &&
            access(snapshot_path(&worker->settings, loaded->budget.id).text, F_OK) == 0);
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
    worker->workspaces_dropped++;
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
