#include "worker/workspaces/loaded_workspace.h"

#include "engine/runtime/step_groups.h"
#include "worker/server_channel.h"
#include "worker/streams/runner.h"
#include "worker/worker.h"

#include <string.h>

#define QUICKLY_SAVED_BYTES (16 * MIB)
#define KEEP_BUFFERS_MICROSECONDS 10000000
#define LONG_WAIT_MICROSECONDS 10000

void loaded_workspace_note_use(struct worker *worker, struct loaded_workspace *loaded)
{
    uint64_t now = monotonic_microseconds();
    loaded->used_at = worker->last_use = GREATER(now, worker->last_use + 1);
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

bool loaded_workspace_saves_quickly(const struct loaded_workspace *loaded)
{
    return loaded_workspace_variable_bytes(loaded) <= QUICKLY_SAVED_BYTES;
}

struct stamp loaded_workspace_stamp(const struct loaded_workspace *loaded)
{
    const struct workspace *workspace = loaded->workspace;
    return (struct stamp){workspace->version, workspace->graphs_version,
                          workspace_replay_bytes(workspace), workspace->applied};
}

bool stamps_are_equal(struct stamp a, struct stamp b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

bool loaded_workspace_is_saved(const struct loaded_workspace *loaded)
{
    return loaded->is_instance || (loaded->has_snapshot &&
                                   stamps_are_equal(loaded->saved, loaded_workspace_stamp(loaded)));
}

void loaded_workspace_note_save(struct loaded_workspace *loaded, struct stamp stamp)
{
    loaded->has_snapshot = true;
    loaded->saved = stamp;
    loaded->unsaved_since = 0;
    report_durable(loaded->budget.id, stamp.applied.step);
}

static void release_step_buffers(struct loaded_workspace *loaded)
{
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        step_buffers_release(&loaded->step_buffers[i]);
        step_buffers_release(&loaded->group_buffers[i]);
    }
    step_groups_release(loaded->workspace);
    device_cache_release(&loaded->device_cache);
    dataset_cache_release(&loaded->dataset_cache);
}

bool loaded_workspace_release_step_memory(struct loaded_workspace *loaded)
{
    uint64_t before = loaded->budget.host_bytes + loaded->budget.device_bytes;
    totals_release(&loaded->totals);
    release_step_buffers(loaded);
    return loaded->budget.host_bytes + loaded->budget.device_bytes < before;
}

static bool has_long_step(const struct worker *worker, uint64_t now)
{
    for (const struct loaded_workspace *at = worker->loaded_workspaces; at; at = at->next)
        if (at->runner && at->runner->awaited_since &&
            now >= at->runner->awaited_since + LONG_WAIT_MICROSECONDS)
            return true;
    return false;
}

/* The totals stay: they are small, and a captured graph holds their address. */
void loaded_workspaces_trim_if_idle(struct worker *worker)
{
    uint64_t now = monotonic_microseconds();
    /* A GPU's driver waits for every stream before it frees pinned memory or a handle. */
    if (!worker->backend->is_cpu && has_long_step(worker, now))
        return;
    for (struct loaded_workspace *at = worker->loaded_workspaces; at; at = at->next)
        if (!at->runner && now >= at->used_at + KEEP_BUFFERS_MICROSECONDS) {
            release_step_buffers(at);
            device_stream_release(&at->workspace->stream);
        }
}
