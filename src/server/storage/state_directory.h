/* The state directory, which one daemon holds at a time. Workers write the snapshots in it. */
#ifndef RECURD_SERVER_STORAGE_STATE_DIRECTORY_H
#define RECURD_SERVER_STORAGE_STATE_DIRECTORY_H

#include "server/config/settings.h"

#include <sys/stat.h>

struct store {
    const struct settings *settings;
    char directory[PATH_MAX - 128];
    int lock; /* -1 until it is held */
    bool is_in_memory;
    double running_at; /* when a daemon was last known to run here, in seconds since 1970 */
};

/* The first steps of opening, for those who are not the daemon: finding it, and holding it. */
bool store_locate(struct store *store, struct error *error);
bool store_lock(struct store *store, struct error *error);
/* Also sets the workers' directories. */
bool store_open(struct store *store, struct settings *settings, struct error *error);
/* A private daemon's store is removed. */
void store_close(struct store *store);

/* Restarts the retention of a workspace's files. False if it has none. */
bool store_touch(const struct store *store, struct workspace_id id);
/* Makes a workspace's snapshot as old as if it had been touched that long ago. */
void store_backdate(const struct store *store, struct workspace_id id, double seconds);
/* Takes that much off the age of every workspace's files. */
void store_postpone_expiry(const struct store *store, double seconds);
/* Deletes the files whose retention is over. */
void store_expire(const struct store *store);
/* The files of a workspace that no worker has. */
bool store_delete(const struct store *store, struct workspace_id id, struct error *error);
/* Returns how many workspaces it has deleted. No worker may have any of them. */
uint32_t store_delete_all_of(const struct store *store, uint32_t owner);
/* What the checkpoints, snapshots and reserve take, but for the snapshots that it `skips`. */
uint64_t store_snapshot_bytes(const struct store *store,
                              bool (*skips)(void *owner, struct workspace_id id), void *owner);

/* What a worker that died was writing to that path. */
void store_remove_partial(struct snapshot_path path);

/* Keeps word that a worker died with the workspace, until its owner is told. So it does not go back
 * to its snapshot unnoticed, and it holds no memory meanwhile. */
void store_note_loss(const struct store *store, struct workspace_id id, const struct error *loss);
/* True, once, if there is such word. */
bool store_take_loss(const struct store *store, struct workspace_id id, struct error *loss);

#endif
