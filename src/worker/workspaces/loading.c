#include "worker/workspaces/loading.h"

#include "worker/decode.h"
#include "worker/scheduling/admission.h"
#include "worker/worker.h"
#include "worker/workspaces/disk_backend.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/parking.h"

#include <stdlib.h>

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
            loaded->step_buffers[i] = loaded->group_buffers[i] =
                step_buffers_empty(worker->backend, budget);
        loaded->dataset_cache.budget = budget;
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
    loaded->is_instance = is_instance(id.text);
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

static struct loaded_workspace *load(struct worker *worker, struct workspace_id id,
                                     struct backend *disk, struct error *error)
{
    struct loaded_workspace *loaded = create(worker, id, disk, error);
    if (!loaded)
        return NULL;
    struct snapshot_path path = loaded->is_instance
                                    ? model_path(&worker->settings, instance_model(id.text))
                                    : snapshot_path(&worker->settings, id);
    if (!snapshot_read(loaded->workspace, path.text, decode_graph, error)) {
        if (loaded->is_instance && error->code == ERROR_DATA_LOSS)
            text_copy(error->hint, sizeof error->hint,
                      "Use another version, or ask the model's owner to publish it again.");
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
