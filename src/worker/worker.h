/* The worker's state. One thread owns all of it; the executor's touch only tensors. */
#ifndef RECURD_WORKER_WORKER_H
#define RECURD_WORKER_WORKER_H

#include "worker/scheduling/fair_shares.h"
#include "worker/workspaces/loaded_workspace.h"
#include "worker/workspaces/saves.h"

struct worker {
    struct worker_settings settings;
    struct remote_budget budget;
    struct selection selection;
    struct backend *backend; /* the selection's */
    struct device_report report;
    struct loaded_workspace *loaded_workspaces;
    uint64_t workspaces_dropped;
    struct stream *streams; /* oldest first */
    struct link *links;
    struct cancellation *cancellations; /* newest first */
    uint64_t polls_links_from;          /* monotonic microseconds */
    struct scheduler scheduler;
    struct claims claims;
    struct saves saves;
    uint64_t last_use, next_check_at; /* the latter is autosave.c's */
    uint8_t *request, *response;      /* MAX_MESSAGE_BYTES each */
};

#endif
