/* CancelWork. A fit is many commands, on streams that come and go, so the order to stop stays with
 * the workspace until its next step. */
#ifndef RECURD_WORKER_STREAMS_CANCELLATION_H
#define RECURD_WORKER_STREAMS_CANCELLATION_H

#include "worker/workspaces/loaded_workspace.h"

/* Fails unless the workspace, which is NULL if it is parked, is in use. */
bool cancellation_set(struct loaded_workspace *loaded, const struct error *reason,
                      struct error *error);
/* Before the workspace is used: one from before a long pause was meant for other work. */
void cancellation_drop_if_stale(struct loaded_workspace *loaded);
/* True, once, if the next step is not to start. */
bool cancellation_take(struct loaded_workspace *loaded, struct error *reason);

#endif
