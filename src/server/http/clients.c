#include "server/http/clients.h"

#include "server/transport/tls.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define TLS_HANDSHAKE_RECORD 0x16
#define WATCH_MILLISECONDS 200
/* After this long without a request, a client gives its room to one that needs it. */
#define CONTENDED_IDLE_MILLISECONDS 1000

#define FOR_EACH_CLIENT(clients, client)                                                           \
    for (struct http_client * (client) = (clients)->items;                                         \
         (client) < (clients)->items + MAX_HTTP_CLIENTS; (client)++)

static void time_passed(uv_timer_t *timer);
static void arrived(uv_poll_t *poll, int status, int events);

static void watch_after(struct http_clients *clients, uint64_t milliseconds)
{
    uv_timer_start(&clients->timer, time_passed, milliseconds, WATCH_MILLISECONDS);
}

static uint64_t idle_milliseconds(const struct http_client *client)
{
    return uv_now(client->clients->loop) - client->active_at;
}

void http_client_note_request(struct http_client *client)
{
    client->active_at = uv_now(client->clients->loop);
    client->turn = ++client->clients->turns;
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void stop_awaiting_first_byte(struct http_client *client)
{
    if (client->first_byte)
        uv_close((uv_handle_t *)client->first_byte, free_handle);
    client->first_byte = NULL;
}

static void drop(struct http_client *client)
{
    if (client->stage == HTTP_UNUSED)
        return;
    stop_awaiting_first_byte(client);
    if (client->relay)
        tls_relay_close(client->relay);
    if (client->stage == HTTP_SERVED)
        shutdown(client->socket, SHUT_RDWR);
    else if (client->socket >= 0)
        close(client->socket);
    if (client->charged_bytes > 0)
        share_give_back(client->clients->budget, SHARE_CONNECTIONS, client->charged_bytes);
    *client = (struct http_client){.stage = HTTP_UNUSED};
}

void http_client_finish(struct http_client *client)
{
    client->stage = HTTP_FINISHING;
    client->socket = -1;
    client->active_at = uv_now(client->clients->loop);
    if (client->relay)
        tls_relay_finish(client->relay);
    else
        drop(client);
}

static bool charge(struct http_client *client, uint64_t bytes)
{
    struct host_budget *budget = client->clients->budget;
    for (;;) {
        uint64_t held = 0;
        struct http_client *idlest = NULL;
        FOR_EACH_CLIENT(client->clients, other) {
            held += other->charged_bytes;
            if (other->charged_bytes > 0 && (!idlest || other->turn < idlest->turn))
                idlest = other;
        }
        if (held + bytes <= budget->share_limit[SHARE_CONNECTIONS] / 4 &&
            share_take(budget, SHARE_CONNECTIONS, bytes))
            break;
        if (!idlest || idle_milliseconds(idlest) < CONTENDED_IDLE_MILLISECONDS)
            return false;
        drop(idlest);
    }
    client->charged_bytes = bytes;
    return true;
}

bool http_client_reserve(struct http_client *client)
{
    return client->charged_bytes > 0 || charge(client, MAX_HTTP_REPLY_BYTES);
}

/* Serving may close the relay, which cannot be done from this event of its own. */
static void handshake_ended(void *owner, int plain_socket, const char *certified_name)
{
    (void)certified_name;
    struct http_client *client = owner;
    client->socket = plain_socket;
    client->stage = HTTP_READY;
    watch_after(client->clients, 0);
}

static void relay_ended(void *client)
{
    drop(client);
}

/* The certificate is gone once the daemon shuts down. */
static void begin_handshake(struct http_client *client)
{
    static const struct tls_relay_events events = {handshake_ended, relay_ended};
    SSL_CTX *context = client->clients->grpc_listeners->tls;
    if (!context || !charge(client, TLS_RELAY_BYTES + MAX_HTTP_REPLY_BYTES))
        return;
    http_client_note_request(client);
    client->relay = tls_relay_start(client->clients->loop, context, TLS_HTTP_1, client->socket,
                                    &events, client);
    client->socket = -1;
    client->stage = HTTP_SHAKING_HANDS;
    if (!client->relay)
        drop(client);
}

/* The owner has a timeout of its own for those that it serves. */
static void advance(struct http_client *client)
{
    if (client->stage == HTTP_UNUSED || client->stage == HTTP_SERVED)
        return;
    if (client->stage == HTTP_READY) {
        client->stage = HTTP_SERVED;
        client->clients->on_ready(client->clients->owner, client, client->socket);
    } else if (idle_milliseconds(client) >= HTTP_IDLE_SECONDS * UINT64_C(1000)) {
        drop(client);
    } else if (client->stage == HTTP_AWAITING_ROOM) {
        begin_handshake(client);
    }
}

static void time_passed(uv_timer_t *timer)
{
    struct http_clients *clients = timer->data;
    bool has_clients = false;
    listeners_watch(&clients->port, arrived, clients);
    FOR_EACH_CLIENT(clients, client) {
        advance(client);
        has_clients |= client->stage != HTTP_UNUSED;
    }
    if (!has_clients)
        uv_timer_stop(timer);
}

static void first_byte_came(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct http_client *client = poll->data;
    uint8_t first;
    if (status != 0 || recv(client->socket, &first, 1, MSG_PEEK) != 1) {
        drop(client);
        return;
    }
    stop_awaiting_first_byte(client);
    bool is_tls = first == TLS_HANDSHAKE_RECORD && client->clients->grpc_listeners->tls;
    client->stage = is_tls ? HTTP_AWAITING_ROOM : HTTP_READY;
    advance(client);
}

/* A newcomer replaces the idlest, so that clients which dawdle cannot keep a probe out. */
static struct http_client *make_place(struct http_clients *clients)
{
    struct http_client *idlest = clients->items;
    FOR_EACH_CLIENT(clients, client) {
        if (client->turn < idlest->turn)
            idlest = client;
    }
    drop(idlest);
    return idlest;
}

static void arrived(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct http_clients *clients = poll->data;
    int socket = listener_accept(listeners_find(&clients->port, poll), poll);
    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED)
        listeners_watch(&clients->port, NULL, clients);
    if (!uv_is_active((uv_handle_t *)&clients->timer))
        watch_after(clients, WATCH_MILLISECONDS);
    if (socket < 0)
        return;
    uv_poll_t *first_byte = malloc(sizeof *first_byte);
    if (!first_byte || uv_poll_init_socket(clients->loop, first_byte, socket) != 0) {
        free(first_byte);
        close(socket);
        return;
    }
    struct http_client *client = first_byte->data = make_place(clients);
    *client = (struct http_client){clients, HTTP_SILENT, socket, first_byte,
                                   .is_loopback = peer_is_loopback(socket)};
    http_client_note_request(client);
    uv_poll_start(first_byte, UV_READABLE, first_byte_came);
}

struct http_client *http_clients_find(struct http_clients *clients, int socket)
{
    FOR_EACH_CLIENT(clients, client) {
        if (client->stage == HTTP_SERVED && client->socket == socket)
            return client;
    }
    return NULL;
}

bool http_clients_open(struct http_clients *clients, const char *address, struct error *error)
{
    if (!listeners_open_plain(&clients->port, address, clients->loop, error))
        return false;
    uv_timer_init(clients->loop, &clients->timer);
    clients->timer.data = clients;
    listeners_watch(&clients->port, arrived, clients);
    return true;
}

void http_clients_close(struct http_clients *clients)
{
    listeners_close(&clients->port);
    uv_close((uv_handle_t *)&clients->timer, NULL);
    FOR_EACH_CLIENT(clients, client) {
        drop(client);
    }
}
