/* Brings workspaces into memory, new or from their snapshots. */
#ifndef RECURD_WORKER_WORKSPACES_LOADING_H
#define RECURD_WORKER_WORKSPACES_LOADING_H

#include "worker/workspaces/loaded_workspace.h"

struct loaded_workspace *loaded_workspace_create(struct worker *worker, struct workspace_id id,
                                                 struct error *error);
/* Finds it, or reads it from its snapshot. Unless it is to compute, it may be on the disk. */
struct loaded_workspace *loaded_workspace_fetch(struct worker *worker, struct workspace_id id,
                                                bool computes, struct error *error);
/* For one that has been refused with `fits_later`. Nothing may be running on it. */
struct loaded_workspace *
loaded_workspace_fetch_to_disk(struct worker *worker, struct workspace_id id, struct error *error);

#endif
