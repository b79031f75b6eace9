/* Asks workers to give workspaces up: to park them on the disk, or to delete them. */
#ifndef RECURD_SERVER_WORKERS_PARKING_H
#define RECURD_SERVER_WORKERS_PARKING_H

#include "server/workers/supervisor.h"

/* The lease may be freed. */
void lease_park(struct leases *leases, struct lease *lease);
void leases_park_lapsed(struct leases *leases);
/* Parks each that no call is using. */
void leases_park_unused(struct leases *leases);
/* Parks each that has not been tried for `retry_milliseconds`. Returns how many the worker still
 * holds. */
size_t leases_park_idle(struct supervisor *supervisor, uint64_t retry_milliseconds);
/* Parks some idle ones of the user who has most. False unless that is more than `owner` has. */
bool leases_make_room_for(struct leases *leases, const struct user *owner);
/* Asks for each to be deleted, and counts it. Returns how many the workers still hold. */
size_t leases_delete_all_of(struct leases *leases, const struct user *owner, uint32_t *deleted);

#endif
