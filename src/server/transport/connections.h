/* Clients' connections. The loop accepts each itself, and keeps it in an accept queue, unread,
 * until its client has sent something and the budget has room for it (connection_limits.h). It then
 * gets a gRPC server of its own, which is the only way to give it limits of its own and to know
 * which connection a call came on.
 *
 * When the room for connections is used up, a newcomer goes to a small overflow pool, where it can
 * make only reserved calls such as health checks. Connections are recycled, so that idle clients
 * cannot use them all up: gRPC tells the client to go, running calls finish, and the client
 * reconnects by itself. */
#ifndef RECURD_SERVER_TRANSPORT_CONNECTIONS_H
#define RECURD_SERVER_TRANSPORT_CONNECTIONS_H

#include "server/auth/users.h"
#include "server/transport/connection_limits.h"
#include "server/transport/events.h"
#include "server/transport/listener.h"
#include "server/transport/tls_relay.h"

/* More stay in the kernel's backlog. */
#define MAX_ACCEPT_QUEUE 1024

/* Freed when libuv, gRPC and every call have let go of it. */
struct connection {
    struct connections *connections;
    int socket; /* gRPC or the relay has a duplicate */
    uv_poll_t poll;
    bool has_sent, is_admitted, has_called;
    bool is_unix;
    bool is_evicted;   /* another user needs its room: it is closed once it has no call */
    struct user *user; /* of its last call that had one */
    char certified_name[MAX_CERTIFIED_NAME_BYTES + 1]; /* under mutual TLS; otherwise empty */
    struct connection_limits limits;
    struct tls_relay *relay; /* under TLS, from when it is admitted until it is cut */
    grpc_server *served;     /* NULL in the accept queue, and during the handshake */
    bool is_shut_down;       /* gRPC has been told to take no more calls */
    struct event shutdown;
    int references;
    int calls;                       /* that have arrived */
    bool needs_accept;               /* no call is awaited, for lack of memory */
    bool receives_reserved;          /* the room for a reserved call's request is taken */
    uint64_t admitted_at, active_at; /* the loop's milliseconds */
    struct connection *next;
};

struct connections {
    uv_loop_t *loop;
    struct host_budget *budget;
    struct listeners *listeners;
    struct events *events;
    /* The connection is ready for a call, and none is awaited on it. */
    void (*accept_call)(void *owner, struct connection *connection);
    /* A connection has begun with a link's ticket. True if the callee keeps the socket. */
    bool (*take_ticket)(void *owner, const char *ticket, int socket);
    /* connections_watch now has work to do. */
    void (*on_arrival)(void *owner);
    void *owner;

    struct connection *first; /* the oldest */
    size_t queued, admitted_count;
    bool is_overflow_full, is_shut_down;
    struct user *wanting; /* who has least, of those lately sent to the overflow pool; or NULL */
    uint64_t wanted_at;
    uint64_t turned_away_at; /* when one last found room only in the overflow pool, or none */
};

/* The fields down to `owner` must be set. */
void connections_start(struct connections *connections);
/* Closes those that stay after being told to go, or never sent anything. They are given less time
 * while other clients are waiting. */
void connections_watch(struct connections *connections, bool contended);
/* Takes no more connections or calls. Calls under way go on until connections_cut. */
void connections_shut_down(struct connections *connections);
void connections_cut(struct connections *connections);

/* Tells its client to go, and closes it as soon as it has no call. */
void connection_evict(struct connection *connection);
void connection_note_end_of_call(struct connection *connection);
void connection_release(struct connection *connection);

#endif
