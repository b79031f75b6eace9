/* A state directory on tmpfs is memory, and is on the ledger. On a disk these do nothing. */
#ifndef RECURD_SERVER_STORAGE_TMPFS_H
#define RECURD_SERVER_STORAGE_TMPFS_H

#include "server/storage/datasets.h"
#include "server/system/budget.h"

struct tmpfs {
    const struct datasets *datasets;
    struct host_budget *budget;
    /* The snapshots of a workspace that a worker has loaded are charged to that workspace. */
    bool (*is_loaded)(void *owner, struct workspace_id id);
    void *owner;
};

/* Enters the data sets and the snapshots of parked workspaces as they are now. */
void tmpfs_recount(const struct tmpfs *tmpfs);

/* Adds to a workspace's charge the room for its snapshots: the last one, and the next while it is
 * written. So a workspace that was admitted can always be saved. */
struct charge tmpfs_add_snapshots(const struct tmpfs *tmpfs, struct charge charge);

#endif
