/* A link lets a client on this machine make a workspace's Train and Predict calls without gRPC or
 * the server: messages lie in a region that it shares with the worker, and signals on a socket
 * announce them (base/link_signals.h). It carries one call at a time.
 *
 * The client can rewrite the region at any moment. So a message is copied before it is unpacked,
 * and data is checked only once it is in a step's own buffers.
 *
 * To the server a link is one request. It ends with the first call that fails, with that error, or
 * when it has had no call for a moment. So the server's rules for idle workspaces need not know of
 * links. */
#ifndef RECURD_WORKER_LINKS_H
#define RECURD_WORKER_LINKS_H

#include "worker/worker.h"

/* False if the packet is not about a link. */
bool link_receive(struct worker *worker, const struct packet *packet);
/* Takes the signals that the last wait for a packet found. False if there were none. */
bool links_read(struct worker *worker);
/* Sends the signals that have gathered, and ends links that are due. Returns the milliseconds until
 * it must be called again, or -1. */
int links_run(struct worker *worker);
/* For a worker with nothing to do. True if a signal is due so soon that it should not sleep. */
bool links_poll(struct worker *worker);

/* Ends the workspace's link if it is between calls. One with a stream ends with that. */
void links_close(struct worker *worker, struct workspace_id id);
/* For a worker that is about to exit. Clients can still read their last responses. */
void links_leave(struct worker *worker);

#endif
