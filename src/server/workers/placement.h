/* Gives a workspace a lease on a device: the one with the fewest streams and jobs, and among those
 * the most free memory. Pass the lease to supervisor_ask at once. */
#ifndef RECURD_SERVER_WORKERS_PLACEMENT_H
#define RECURD_SERVER_WORKERS_PLACEMENT_H

#include "server/workers/devices.h"

/* For an id that has no lease. */
struct lease *place_workspace(struct devices *devices, struct user *owner, struct workspace_id id,
                              struct error *error);
struct lease *place_new_workspace(struct devices *devices, struct user *owner, struct error *error);
/* The lease of a workspace that a call names, which is placed if it is parked. This is where a
 * client learns that the workspace was lost with its worker. */
struct lease *place_named_workspace(struct devices *devices, const struct caller *caller,
                                    const char *id_text, struct error *error);

#endif
