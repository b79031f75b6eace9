/* Carries gRPC's completions from the thread that waits for them to the loop, where all of the
 * server's state lives. */
#ifndef RECURD_SERVER_TRANSPORT_EVENTS_H
#define RECURD_SERVER_TRANSPORT_EVENTS_H

#include "base/error.h"

#include <grpc/grpc.h>
#include <uv.h>

/* A tag for gRPC. It stays in place, and is not used again, until it has been handled; so the
 * queue is never longer than the operations that are outstanding. */
struct event {
    void (*handle)(void *owner, bool ok);
    void *owner;
    bool ok;
    struct event *next;
};

struct events {
    grpc_completion_queue *queue;
    uv_thread_t thread;
    uv_async_t wake;
    uv_mutex_t lock; /* guards the list */
    struct event *first, **end;
};

bool events_start(struct events *events, uv_loop_t *loop, struct error *error);
/* No operation may be outstanding. */
void events_stop(struct events *events);

#endif
