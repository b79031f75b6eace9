/* Finds the workspaces that are in memory or on the disk, to list them, measure them, or delete the
 * abandoned ones. A workspace is abandoned once it is parked and no call has named it for a whole
 * lease. */
#ifndef RECURD_SERVER_WORKERS_WORKSPACE_SCAN_H
#define RECURD_SERVER_WORKERS_WORKSPACE_SCAN_H

#include "server/workers/leases.h"

#define WORKSPACES_IN_A_PAGE 64

struct workspace_bytes {
    uint64_t in_memory, abandoned; /* what the snapshots of each kind take */
};

struct workspace_entry {
    struct workspace_id id;
    bool is_parked, is_abandoned;
    uint64_t bytes;
    double idle_seconds;
};

/* One pass over the workspaces. It keeps the first of those that it wants, since the disk may have
 * any number. */
struct workspace_scan {
    struct leases *leases;
    const struct caller *caller; /* it sees what this one may */
    uint64_t first_key;
    bool wants_abandoned; /* those alone, by age; otherwise all, by id */
    struct workspace_bytes bytes;
    size_t count;
    struct workspace_entry entries[WORKSPACES_IN_A_PAGE + 1];
};

/* The fields down to `wants_abandoned` say what to look for, and the rest start at zero. */
void scan_workspaces(struct workspace_scan *scan);
/* The `first_key` of a page that starts with this workspace. */
uint64_t workspace_page_key(struct workspace_id id);

struct workspace_bytes workspaces_measure(struct leases *leases, struct user *owner);
/* Deletes abandoned ones, the longest unused first, until `bytes` are free. False if they are not.
 */
bool workspaces_evict(struct leases *leases, struct user *owner, uint64_t bytes);

#endif
