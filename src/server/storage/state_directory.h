/* The state directory, which one daemon holds at a time. Workers write the snapshots in it. */
#ifndef RECURD_SERVER_STORAGE_STATE_DIRECTORY_H
#define RECURD_SERVER_STORAGE_STATE_DIRECTORY_H

#include "server/config/settings.h"

#include <sys/stat.h>

#define DATABASE_NAME "recurd.db"
#define MODELS_NAME "models"

struct state_directory {
    const struct settings *settings;
    char directory[PATH_MAX - 128];
    int lock; /* -1 until it is held */
    bool is_in_memory;
    double running_at; /* when a daemon was last known to run here, in seconds since 1970 */
};

/* The first steps of opening, for those who are not the daemon: finding it, and holding it. */
bool state_locate(struct state_directory *state, struct error *error);
bool state_lock(struct state_directory *state, struct error *error);
/* Also sets the workers' directories. */
bool state_open(struct state_directory *state, struct settings *settings, struct error *error);
/* A private daemon's is removed. */
void state_close(struct state_directory *state);
/* False if it has been removed or replaced, lacks a part, or is read-only. A full disk passes:
 * deleting must still work there. */
bool state_is_usable(const struct state_directory *state);

/* Restarts the retention of a workspace's files. False if it has none. */
bool state_touch(const struct state_directory *state, struct workspace_id id);
/* Makes a workspace's snapshot as old as if it had been touched that long ago. */
void state_backdate(const struct state_directory *state, struct workspace_id id, double seconds);
/* Takes that much off the age of every workspace's files. */
void state_postpone_expiry(const struct state_directory *state, double seconds);
/* Deletes the files whose retention is over. */
void state_expire(const struct state_directory *state);
/* The files of a workspace that no worker has. */
bool state_delete(const struct state_directory *state, struct workspace_id id, struct error *error);
/* Returns how many workspaces it has deleted. No worker may have any of them. */
uint32_t state_delete_all_of(const struct state_directory *state, uint32_t owner);
/* What the checkpoints, models, snapshots and reserve take, less the snapshots that it `skips`. */
uint64_t state_snapshot_bytes(const struct state_directory *state,
                              bool (*skips)(void *owner, struct workspace_id id), void *owner);

/* What a worker that died was writing to that path. */
void state_remove_partial(struct snapshot_path path);

/* Keeps word that a worker died with the workspace, until its owner is told. So it does not go back
 * to its snapshot unnoticed, and it holds no memory meanwhile. */
void state_note_loss(const struct state_directory *state, struct workspace_id id,
                     const struct error *loss);
/* True, once, if there is such word. */
bool state_take_loss(const struct state_directory *state, struct workspace_id id,
                     struct error *loss);

#endif
