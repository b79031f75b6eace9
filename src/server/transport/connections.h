/* Clients' connections. Each waits at the door, unread, until it has spoken and a seat is free.
 * It then gets a gRPC server of its own, which is the only way to give it terms of its own and to
 * know which connection a call came on. */
#ifndef RECURD_SERVER_TRANSPORT_CONNECTIONS_H
#define RECURD_SERVER_TRANSPORT_CONNECTIONS_H

#include "server/transport/connection_limits.h"
#include "server/transport/events.h"
#include "server/transport/tls_relay.h"

/* More stay in the kernel's backlog. */
#define MAX_ACCEPT_QUEUE 1024

/* Freed when libuv, gRPC and every call have let go of it. */
struct connection {
    struct server *server;
    int socket; /* gRPC or the relay has a duplicate */
    uv_poll_t poll;
    bool has_sent, is_admitted, has_called;
    bool is_unix;
    bool is_evicted;   /* another user needs its seat: it is closed once it has no call */
    struct user *user; /* of its last call that had one */
    char certified_name[MAX_CERTIFIED_NAME_BYTES + 1]; /* under mutual TLS; otherwise empty */
    struct connection_limits limits;
    struct tls_relay *relay; /* under TLS, from when it is seated until it is cut */
    grpc_server *served;     /* NULL at the door, and during the handshake */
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
    struct connection *first; /* the oldest */
    size_t queued, admitted_count;
    bool is_overflow_full;
    struct user *wanting; /* who has least, of those lately sent to the lobby; or NULL */
    uint64_t wanted_at;
    uint64_t turned_away_at; /* when one last found no seat but the lobby's, or none */
};

void connections_start(struct server *server);
/* Closes those that have outstayed their seats, or never spoke. */
void connections_watch(struct server *server);
/* Takes no more connections or calls. Calls under way go on until connections_cut. */
void connections_shut_down(struct server *server);
void connections_cut(struct server *server);

/* Tells its client to go, and closes it as soon as it has no call. */
void connection_evict(struct connection *connection);
void connection_note_end_of_call(struct connection *connection);
void connection_release(struct connection *connection);

#endif
