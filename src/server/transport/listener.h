/* The sockets that the daemon listens on. connections.h accepts from them. */
#ifndef RECURD_SERVER_TRANSPORT_LISTENER_H
#define RECURD_SERVER_TRANSPORT_LISTENER_H

#include "server/config/settings.h"

#include <openssl/types.h>
#include <uv.h>

/* A host's name may stand for several addresses. */
#define MAX_LISTENING_SOCKETS 4

/* The name of a unix socket, which others can remove or replace. */
struct socket_file {
    char path[MAX_ADDRESS_BYTES];
    dev_t device;
    ino_t inode;
};

struct listener {
    char address[MAX_ADDRESS_BYTES]; /* as a client would give it, with the port that was chosen */
    bool is_unix;
    size_t count;
    int sockets[MAX_LISTENING_SOCKETS];
    uv_poll_t polls[MAX_LISTENING_SOCKETS];
    struct socket_file files[2]; /* the default address has a second, which outlasts a logout */
    mode_t mode;
};

struct listeners {
    size_t count;
    struct listener items[MAX_LISTENERS];
    SSL_CTX *tls; /* for every TCP port; NULL if they have none */
    bool is_default;
    uv_timer_t repair; /* of the default address */
};

/* In the order of --listen. On failure there is nothing to close. */
bool listeners_open(struct listeners *listeners, const struct settings *settings, uv_loop_t *loop,
                    struct error *error);
/* One TCP port, which may be anywhere without TLS: its server decides what it tells whom. */
bool listeners_open_plain(struct listeners *listeners, const char *address, uv_loop_t *loop,
                          struct error *error);
/* Calls `on_arrival`, with `owner` as the handle's data, while a connection waits; NULL pauses. */
void listeners_watch(struct listeners *listeners, uv_poll_cb on_arrival, void *owner);
const struct listener *listeners_find(const struct listeners *listeners, const uv_poll_t *poll);
/* A connected socket, or -1 with errno set. */
int listener_accept(const struct listener *listener, const uv_poll_t *poll);
/* Of a TCP connection. */
bool peer_is_loopback(int socket);
void listeners_close(struct listeners *listeners);

#endif
