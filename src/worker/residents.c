/* Workspaces coming into memory and leaving it. */
#include "base/log.h"
#include "engine/snapshot.h"
#include "worker/commands.h"
#include "worker/decode.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define KEEP_FRAMES_MICROSECONDS 10000000

struct resident *resident_create(struct worker *worker, struct workspace_id id, struct error *error)
{
    struct resident *resident = calloc(1, sizeof *resident);
    if (!resident) {
        (void)FAIL_OUT_OF_MEMORY(error);
        return NULL;
    }
    resident->budget = remote_budget(worker, id);
    resident->predict_frame = frame_empty(worker->backend, &resident->budget.budget);
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++)
        resident->frames[i] = frame_empty(worker->backend, &resident->budget.budget);
    resident->totals = totals_empty(worker->backend, &resident->budget.budget);
    resident->workspace = workspace_create(worker->backend, &resident->budget.budget, error);
    if (!resident->workspace) {
        free(resident);
        return NULL;
    }
    resident->used_at = ++worker->uses;
    resident->saved_microseconds = monotonic_microseconds();
    resident->next = worker->residents;
    worker->residents = resident;
    return resident;
}

struct resident *resident_find(struct worker *worker, struct workspace_id id)
{
    struct resident *resident = worker->residents;
    while (resident && strcmp(resident->budget.id.text, id.text) != 0)
        resident = resident->next;
    return resident;
}

static void note_durable(struct resident *resident)
{
    resident->durable = resident->workspace->applied;
    resident->saved_version = resident->workspace->version;
    resident->saved_microseconds = monotonic_microseconds();
    report_durable(resident->budget.id, resident->durable.step);
}

struct resident *resident_fetch(struct worker *worker, struct workspace_id id, struct error *error)
{
    struct resident *resident = resident_find(worker, id);
    if (resident) {
        resident->used_at = ++worker->uses;
        return resident;
    }
    resident = resident_create(worker, id, error);
    if (!resident)
        return NULL;
    if (!snapshot_read(resident->workspace, snapshot_path(&worker->settings, id).text, decode_graph,
                       error)) {
        resident_drop(worker, resident);
        return NULL;
    }
    note_durable(resident);
    return resident;
}

bool resident_save(struct worker *worker, struct resident *resident, struct error *error)
{
    if (!snapshot_write(resident->workspace,
                        snapshot_path(&worker->settings, resident->budget.id).text, error))
        return false;
    note_durable(resident);
    return true;
}

void residents_save_if_due(struct worker *worker)
{
    for (struct resident *at = worker->residents; at; at = at->next) {
        uint64_t age = (monotonic_microseconds() - at->saved_microseconds) / 1000;
        if (at->is_job || at->workspace->version == at->saved_version ||
            age < worker->settings.snapshot_milliseconds)
            continue;
        if (at->runner)
            runner_settle(at->runner);
        struct error error;
        if (!resident_save(worker, at, &error))
            log_error(LOG_ERROR, &error);
        at->saved_microseconds = monotonic_microseconds();
    }
}

static bool release_frames(struct resident *resident)
{
    bool any = false;
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        any |= resident->frames[i].bytes > 0;
        frame_release(&resident->frames[i]);
    }
    return any;
}

bool resident_release_step_memory(struct resident *resident)
{
    totals_release(&resident->totals);
    return release_frames(resident);
}

/* The totals stay: they are small, and a captured graph holds their address. */
void residents_trim_if_idle(struct worker *worker)
{
    uint64_t now = monotonic_microseconds();
    for (struct resident *at = worker->residents; at; at = at->next)
        if (!at->runner && now - at->ran_microseconds >= KEEP_FRAMES_MICROSECONDS)
            release_frames(at);
}

bool resident_park(struct worker *worker, struct resident *resident, struct error *error)
{
    if (!resident_save(worker, resident, error))
        return false;
    resident_drop(worker, resident);
    return true;
}

void resident_drop(struct worker *worker, struct resident *resident)
{
    frame_release(&resident->predict_frame);
    resident_release_step_memory(resident);
    workspace_destroy(resident->workspace);
    struct resident **link = &worker->residents;
    while (*link != resident)
        link = &(*link)->next;
    *link = resident->next;
    free(resident);
    malloc_trim(0);
}
