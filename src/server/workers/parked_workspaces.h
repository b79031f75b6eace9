/* What users' workspaces take of the disk: listing them, and deleting those that are abandoned. A
 * workspace is abandoned once it is parked and no call has named it for a whole lease. */
#ifndef RECURD_SERVER_WORKERS_PARKED_WORKSPACES_H
#define RECURD_SERVER_WORKERS_PARKED_WORKSPACES_H

#include "server/transport/call.h"

/* The method ListWorkspaces. */
bool workspaces_list(struct call *call, const void *message, struct error *error);

struct workspace_bytes {
    uint64_t in_memory, abandoned; /* what the snapshots of each kind take */
};

struct workspace_bytes workspaces_measure(struct server *server, struct user *owner);
/* Deletes abandoned ones, the longest unused first, until `bytes` are free. False if they are not.
 */
bool workspaces_evict(struct server *server, struct user *owner, uint64_t bytes);

#endif
