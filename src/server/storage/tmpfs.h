/* A state directory on tmpfs is memory, and is on the ledger. On a disk these do nothing. */
#ifndef RECURD_SERVER_STORAGE_TMPFS_H
#define RECURD_SERVER_STORAGE_TMPFS_H

#include "memory/ledger.h"

struct server;

/* Enters the data sets and the snapshots of parked workspaces as they are now. */
void tmpfs_recount(struct server *server);

/* Adds to a workspace's charge the room for its snapshots: the last one, and the next while it is
 * written. So a workspace that was admitted can always be saved. */
struct charge tmpfs_add_snapshots(const struct server *server, struct charge charge);

#endif
