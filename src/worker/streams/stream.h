/* A Train stream inside the worker: messages in, commands applied one step at a time, replies out.
 */
#ifndef RECURD_WORKER_STREAMS_STREAM_H
#define RECURD_WORKER_STREAMS_STREAM_H

#include "worker/worker.h"

/* A client that the worker talks to itself, and not through the server. It can write to the slots
 * at any time. */
struct stream_client {
    const struct slots *slots;
    /* In place of sending PACKET_SLOT_FILLED, and of answering the call. */
    void (*on_reply)(struct stream_client *client, const struct packet *packet);
    void (*on_end)(struct stream_client *client, const struct error *error);
};

/* Its packets are then given to stream_receive, with this `call`. */
bool stream_open_for(struct worker *worker, struct workspace_id id, uint64_t call,
                     struct stream_client *client, struct error *error);
/* Takes PACKET_OPEN_STREAM and the packets about an open stream. */
void stream_receive(struct worker *worker, const struct packet *packet);

/* Ends the workspace's stream with `reason`, or every stream if `id` is NULL. Steps in flight are
 * applied, and their results sent unless the client has stopped reading. */
void streams_abort(struct worker *worker, const struct workspace_id *id,
                   const struct error *reason);
/* Whether the workspace has one that has yet to get its memory. */
bool stream_is_waiting(const struct worker *worker, struct workspace_id id);

#endif
