/* The connections of the HTTP port. A client's first byte says whether it speaks TLS, so one port
 * serves plain probes and scrapes, and browsers that will send a token.
 *
 * The server's allowance covers a plain client and one response from /metrics. A client that uses
 * TLS or makes calls is charged to the connections' share of the budget, of which all of them
 * together take at most a quarter. */
#ifndef RECURD_SERVER_HTTP_CLIENTS_H
#define RECURD_SERVER_HTTP_CLIENTS_H

#include "server/system/budget.h"
#include "server/transport/listener.h"
#include "server/transport/tls_relay.h"

#define MAX_HTTP_CLIENTS 32
#define HTTP_IDLE_SECONDS 10
#define MAX_HTTP_REPLY_BYTES (256 * KIB)

enum http_stage {
    HTTP_UNUSED,
    HTTP_SILENT,
    HTTP_AWAITING_ROOM, /* for TLS */
    HTTP_SHAKING_HANDS,
    HTTP_READY,
    HTTP_SERVED,
    HTTP_FINISHING, /* its relay is sending what is left */
};

struct http_client {
    struct http_clients *clients;
    enum http_stage stage;
    int socket;              /* -1 while it has none. Once it is served, the owner closes it */
    uv_poll_t *first_byte;   /* while it is silent */
    struct tls_relay *relay; /* NULL for plain text */
    bool is_loopback;
    uint64_t charged_bytes;
    uint64_t active_at; /* the loop's milliseconds */
    uint64_t turn;      /* grows with each request of any client; 0 if unused */
};

struct http_clients {
    uv_loop_t *loop;
    struct host_budget *budget;
    const struct listeners *grpc_listeners; /* which have the daemon's certificate */
    /* The owner takes over the socket, which carries plain text, until http_client_finish. */
    void (*on_ready)(void *owner, struct http_client *client, int socket);
    void *owner;

    struct listeners port;
    uv_timer_t timer;
    uint64_t turns;
    struct http_client items[MAX_HTTP_CLIENTS];
};

/* The fields down to `owner` must be set. On failure there is nothing to close. */
bool http_clients_open(struct http_clients *clients, const char *address, struct error *error);
void http_clients_close(struct http_clients *clients);
/* The one that is served on that socket. NULL if it has been dropped: the socket then reads as
 * closed. */
struct http_client *http_clients_find(struct http_clients *clients, int socket);

void http_client_note_request(struct http_client *client);
/* Takes room for MAX_HTTP_REPLY_BYTES, which it keeps while it is connected. */
bool http_client_reserve(struct http_client *client);
/* The owner has closed its socket, or is about to. */
void http_client_finish(struct http_client *client);

#endif
