/* What the worker knows of a workspace that is in its memory. */
#ifndef RECURD_WORKER_WORKSPACES_LOADED_WORKSPACE_H
#define RECURD_WORKER_WORKSPACES_LOADED_WORKSPACE_H

#include "engine/runtime/workspace.h"
#include "worker/data/dataset_cache.h"
#include "worker/data/device_cache.h"
#include "worker/streams/training_stats.h"

struct worker;

/* The server's ledger, as one workspace sees it. */
struct remote_budget {
    struct budget budget;
    struct worker *worker;
    struct workspace_id id;
    uint64_t host_bytes, device_bytes; /* that it holds */
    bool is_on_disk;                   /* its variables are, and so take nothing from the ledger */
    uint64_t disk_bytes;
};

/* Two states of a workspace have the same snapshot if their stamps are equal. */
struct stamp {
    uint64_t version, graphs_version, replay_bytes;
    struct position applied;
};

struct loaded_workspace {
    struct remote_budget budget;
    struct workspace *workspace;
    uint32_t owner;
    struct backend *disk; /* if its variables are in a scratch file: see disk_backend.h */

    bool has_snapshot;
    struct stamp saved; /* what that holds */
    struct save *save;  /* that is under way */
    /* autosave.c's. Times are monotonic microseconds. */
    struct stamp seen;
    uint64_t changed_at, unsaved_since, retry_save_at;
    uint64_t reported_use;
    bool is_save_overdue; /* its stream starts the save once its steps have ended */

    struct step_buffers predict_buffers;
    /* Its runner's. They outlast that, so that a loop of short calls allocates nothing. */
    struct step_buffers step_buffers[MAX_STEPS_IN_FLIGHT], group_buffers[MAX_STEPS_IN_FLIGHT];
    struct totals totals;
    struct dataset_cache dataset_cache;
    struct device_cache device_cache;
    struct stats_collector stats;
    struct runner *runner; /* of the stream or job that is running on it */
    bool is_job;           /* it is saved only as its job's checkpoints */
    bool is_instance;      /* of a published model: it cannot change, and is never saved */
    uint64_t used_at;      /* monotonic microseconds; no two uses have the same */
    uint64_t parking_use;  /* its `used_at` when it began to be saved for parking */
    struct loaded_workspace *next;
};

struct loaded_workspace *loaded_workspace_find(struct worker *worker, struct workspace_id id);
void loaded_workspace_note_use(struct worker *worker, struct loaded_workspace *loaded);
uint64_t loaded_workspace_variable_bytes(const struct loaded_workspace *loaded);
/* Whether its snapshot is so small that other work can wait while it is written. */
bool loaded_workspace_saves_quickly(const struct loaded_workspace *loaded);

struct stamp loaded_workspace_stamp(const struct loaded_workspace *loaded);
bool stamps_are_equal(struct stamp a, struct stamp b);
bool loaded_workspace_is_saved(const struct loaded_workspace *loaded);
void loaded_workspace_note_save(struct loaded_workspace *loaded, struct stamp stamp);

/* Frees the step buffers, totals and copies of data sets that its last runner has left. False if
 * there were none. */
bool loaded_workspace_release_step_memory(struct loaded_workspace *loaded);
/* Frees the step buffers, copies of data sets and device streams of those that have not been used
 * for some seconds. */
void loaded_workspaces_trim_if_idle(struct worker *worker);

#endif
