/* EstimateMemory: plans a step as admission would, in a workspace that has no device memory. */
#ifndef RECURD_WORKER_ESTIMATE_H
#define RECURD_WORKER_ESTIMATE_H

#include "worker/worker.h"

/* From the worker's request to its response, within the quota of the id's owner. */
bool estimate_memory(struct worker *worker, struct workspace_id id, size_t request_bytes,
                     size_t *response_bytes, struct error *error);

#endif
