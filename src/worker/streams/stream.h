/* A Train stream inside the worker: messages in, commands applied one step at a time, replies out.
 */
#ifndef RECURD_WORKER_STREAMS_STREAM_H
#define RECURD_WORKER_STREAMS_STREAM_H

#include "worker/worker.h"

/* Takes PACKET_OPEN_STREAM and the packets about an open stream. */
void stream_receive(struct worker *worker, const struct packet *packet);

/* Ends the workspace's stream with `reason`, or every stream if `id` is NULL. Steps in flight are
 * applied, and their results sent unless the client has stopped reading. */
void streams_abort(struct worker *worker, const struct workspace_id *id,
                   const struct error *reason);

#endif
