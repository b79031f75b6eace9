/* The sockets that the daemon listens on. gRPC is given only connections that have a seat. */
#ifndef RECURD_SERVER_LISTENER_H
#define RECURD_SERVER_LISTENER_H

#include "server/settings.h"

#include <uv.h>

#define UNIX_PREFIX "unix:"
/* A host's name may stand for several addresses. */
#define MAX_LISTENING_SOCKETS 4

struct listener {
    char address[PATH_MAX]; /* as a client would give it, with the port that was chosen */
    bool is_unix;
    size_t count;
    int sockets[MAX_LISTENING_SOCKETS];
    uv_poll_t polls[MAX_LISTENING_SOCKETS];
};

/* The socket of this user's daemon when --listen is not given. Its directory is made if need be. */
bool listener_default_address(char *address, size_t capacity, struct error *error);

/* `address` may be NULL for the default. On failure there is nothing to close. */
bool listener_open(struct listener *listener, const char *address, uv_loop_t *loop,
                   struct error *error);
/* Calls `on_arrival`, with `owner` as the handle's data, while a connection waits; NULL pauses. */
void listener_watch(struct listener *listener, uv_poll_cb on_arrival, void *owner);
/* A connected socket, or -1 with errno set. */
int listener_accept(const struct listener *listener, const uv_poll_t *poll);
void listener_close(struct listener *listener);

#endif
