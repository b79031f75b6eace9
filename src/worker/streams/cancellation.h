/* CancelWork. A fit is many commands, on streams that come and go, and its workspace may be parked
 * in between. So the worker keeps the order to stop, for the workspace's next step. */
#ifndef RECURD_WORKER_STREAMS_CANCELLATION_H
#define RECURD_WORKER_STREAMS_CANCELLATION_H

#include "worker/worker.h"

/* Fails unless the workspace is in use. */
bool cancellation_set(struct worker *worker, struct workspace_id id, const struct error *reason,
                      struct error *error);
/* True, once, if the next step is not to start. Work that began over a minute after the order was
 * not meant by it. `began_at` is in monotonic microseconds. */
bool cancellation_take(const struct loaded_workspace *loaded, uint64_t began_at,
                       struct error *reason);
void cancellations_free(struct worker *worker);

#endif
