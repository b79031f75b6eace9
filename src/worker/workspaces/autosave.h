/* Decides when a workspace is saved without being asked: soon after it has stopped changing, and
 * once in --snapshot-interval while it goes on changing. Only the latter holds its steps back. */
#ifndef RECURD_WORKER_WORKSPACES_AUTOSAVE_H
#define RECURD_WORKER_WORKSPACES_AUTOSAVE_H

#include "worker/worker.h"

/* Returns the milliseconds until it is to be called again, or -1 for after more work. */
int autosave_run(struct worker *worker, bool has_worked);
/* Has it look at the workspaces again, as it does after any work. */
void autosave_check_soon(struct worker *worker);
/* For one that `is_save_overdue`, once its steps have ended. */
void autosave_start_overdue(struct worker *worker, struct loaded_workspace *loaded);

#endif
