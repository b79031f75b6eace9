/* Takes workspaces out of memory. One that is parked is saved first, and one that is dropped is
 * not. */
#ifndef RECURD_WORKER_WORKSPACES_PARKING_H
#define RECURD_WORKER_WORKSPACES_PARKING_H

#include "worker/workspaces/loaded_workspace.h"

/* Nothing may be running on it for these. If parking fails, the workspace stays. */
bool loaded_workspace_park(struct worker *worker, struct loaded_workspace *loaded,
                           struct error *error);
/* Parks it once it has been saved, unless it is used meanwhile, and then answers `call` if that is
 * not 0. */
bool loaded_workspace_park_later(struct worker *worker, struct loaded_workspace *loaded,
                                 uint64_t call, struct error *error);
void loaded_workspace_drop(struct worker *worker, struct loaded_workspace *loaded);

#endif
