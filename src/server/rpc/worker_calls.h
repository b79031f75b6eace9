/* For handlers that pass their call to a worker. The call's state starts with its worker_request.
 */
#ifndef RECURD_SERVER_RPC_WORKER_CALLS_H
#define RECURD_SERVER_RPC_WORKER_CALLS_H

#include "server/rpc/methods.h"

/* Sends the request, and keeps the call until worker_call_end. */
bool worker_call_start(struct call *call, struct lease *lease, struct packet packet,
                       const void *payload, struct error *error);
/* Last of all in the request's `on_end`. */
void worker_call_end(struct call *call);
/* The method's `cancelled`, or a part of it. */
void worker_call_cancelled(struct call *call);

#endif
