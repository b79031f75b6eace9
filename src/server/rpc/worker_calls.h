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

/* What a stream or a link holds with the fewest request slots. */
#define STREAM_BYTES ((REPLY_SLOTS + MIN_REQUEST_SLOTS) * MAX_MESSAGE_BYTES + STREAM_BUFFER_BYTES)
/* Takes room for as many more as can be spared, and returns how many it has in all. */
uint32_t stream_request_slots(struct call *call);

#endif
