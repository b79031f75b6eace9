#include "server/transport/connections.h"

#include "base/link_signals.h"
#include "server/transport/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_SILENCE_MILLISECONDS 10000
#define HANDSHAKE_MILLISECONDS 10000
#define CONTENDED_HANDSHAKE_MILLISECONDS 2000
/* How long a client that has been told to go may stay without a call. A client that does not
 * listen between calls needs the longer time; cutting it off might fail its next one. */
#define GRACE_MILLISECONDS 30000
#define CONTENDED_GRACE_MILLISECONDS 2000
/* In the overflow pool, once it has had a call, and only while that is full. */
#define OVERFLOW_GRACE_MILLISECONDS 500

static void arrived(uv_poll_t *poll, int status, int events);
static void cut(struct connection *connection);
static void admit_queued(struct connections *connections);

static bool is_closing(const struct connection *connection)
{
    return uv_is_closing((const uv_handle_t *)&connection->poll);
}

void connection_release(struct connection *connection)
{
    if (--connection->references > 0)
        return;
    struct connections *connections = connection->connections;
    struct connection **link = &connections->first;
    while (*link != connection)
        link = &(*link)->next;
    *link = connection->next;
    if (connection->served)
        grpc_server_destroy(connection->served);
    if (connection->is_admitted) {
        share_give_back(connections->budget, connection->limits.share,
                        connection_bytes(connection->limits));
    }
    close(connection->socket);
    free(connection);
    admit_queued(connections);
}

static void shutdown_ended(void *owner, bool ok)
{
    (void)ok;
    struct connection *connection = owner;
    /* What gRPC has written may not have left the relay yet. */
    if (connection->relay)
        tls_relay_finish(connection->relay);
    else
        cut(connection);
    connection_release(connection);
}

static void poll_closed(uv_handle_t *poll)
{
    connection_release(poll->data);
}

static void shut_down(struct connection *connection)
{
    if (connection->is_shut_down)
        return;
    connection->is_shut_down = true;
    connection->references++;
    connection->shutdown = (struct event){.handle = shutdown_ended, .owner = connection};
    grpc_server_shutdown_and_notify(connection->served, connection->connections->events->queue,
                                    &connection->shutdown);
}

static void cut(struct connection *connection)
{
    if (is_closing(connection))
        return;
    uv_close((uv_handle_t *)&connection->poll, poll_closed);
    if (connection->relay)
        tls_relay_close(connection->relay);
    connection->relay = NULL;
    if (!connection->is_admitted)
        connection->connections->queued--;
    if (!connection->served)
        return;
    shut_down(connection);
    grpc_server_cancel_all_calls(connection->served);
    /* gRPC would wait for a write that a client which does not read never lets finish. */
    shutdown(connection->socket, SHUT_RDWR);
}

void connection_evict(struct connection *connection)
{
    connection->is_evicted = true;
    connection_note_end_of_call(connection);
}

void connection_note_end_of_call(struct connection *connection)
{
    if (connection->is_evicted && connection->calls == 0)
        shut_down(connection);
}

/* Such a connection is not for gRPC. Its call has taken the room for it. */
static bool pass_on_ticket(struct connection *connection)
{
    const struct connections *connections = connection->connections;
    char ticket[TICKET_BYTES];
    if (!connection->is_unix || connection->has_sent ||
        recv(connection->socket, ticket, sizeof ticket, MSG_PEEK) != sizeof ticket ||
        memcmp(ticket, TICKET_PREFIX, strlen(TICKET_PREFIX)) != 0 ||
        recv(connection->socket, ticket, sizeof ticket, 0) != sizeof ticket)
        return false;
    int duplicate = fcntl(connection->socket, F_DUPFD_CLOEXEC, 0);
    if (duplicate >= 0 && !connections->take_ticket(connections->owner, ticket, duplicate))
        close(duplicate);
    return true;
}

static void socket_changed(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (status != 0 || (events & UV_DISCONNECT) || pass_on_ticket(connection)) {
        cut(connection);
        return;
    }
    connection->has_sent = true;
    uv_poll_start(poll, UV_DISCONNECT, socket_changed);
    admit_queued(connection->connections);
}

static void serve(struct connection *connection, int socket)
{
    connection->admitted_at = connection->active_at = uv_now(connection->connections->loop);
    connection->served =
        connection_serve(connection->limits, socket, connection->connections->events->queue);
    connection->connections->accept_call(connection->connections->owner, connection);
}

static void handshake_ended(void *owner, int plain_socket, const char *certified_name)
{
    struct connection *connection = owner;
    text_copy(connection->certified_name, sizeof connection->certified_name, certified_name);
    uv_poll_start(&connection->poll, UV_DISCONNECT, socket_changed);
    serve(connection, plain_socket);
}

static void relay_ended(void *owner)
{
    cut(owner);
}

static void begin_handshake(struct connection *connection, int socket)
{
    static const struct tls_relay_events events = {handshake_ended, relay_ended};
    struct connections *connections = connection->connections;
    /* Meanwhile the relay sees a client hang up, after it has read why. */
    uv_poll_stop(&connection->poll);
    connection->admitted_at = uv_now(connections->loop);
    connection->relay = tls_relay_start(connections->loop, connections->listeners->tls, TLS_HTTP_2,
                                        socket, &events, connection);
    if (!connection->relay)
        cut(connection);
}

static bool admit(struct connection *connection)
{
    struct connections *connections = connection->connections;
    bool is_tcp = !connection->is_unix;
    bool taken = connection_limits_take(connections->budget, is_tcp,
                                        is_tcp && connections->listeners->tls, &connection->limits);
    if (!taken || connection->limits.share == SHARE_OVERFLOW)
        connections->turned_away_at = uv_now(connections->loop);
    connections->is_overflow_full = !taken;
    if (!taken)
        return false;
    connection->is_admitted = true;
    connections->queued--;
    int duplicate = fcntl(connection->socket, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0)
        cut(connection);
    else if (connection->limits.has_tls)
        begin_handshake(connection, duplicate);
    else
        serve(connection, duplicate);
    return true;
}

/* The oldest and the newest take turns, so that a probe does not wait behind a whole flood. */
static struct connection *next_to_admit(const struct connections *connections)
{
    struct connection *chosen = NULL;
    for (struct connection *at = connections->first; at; at = at->next)
        if (at->has_sent && !at->is_admitted && !is_closing(at) &&
            (!chosen || connections->admitted_count % 2))
            chosen = at;
    return chosen;
}

static void admit_queued(struct connections *connections)
{
    if (connections->is_shut_down)
        return;
    for (struct connection *next; (next = next_to_admit(connections)) && admit(next);)
        connections->admitted_count++;
    if (connections->queued < MAX_ACCEPT_QUEUE)
        listeners_watch(connections->listeners, arrived, connections);
}

static void enqueue(struct connections *connections, int socket, bool is_unix)
{
    struct connection *connection = malloc(sizeof *connection);
    if (connection)
        *connection = (struct connection){connections, socket, .is_unix = is_unix, .references = 1,
                                          .active_at = uv_now(connections->loop)};
    if (!connection || uv_poll_init_socket(connections->loop, &connection->poll, socket) != 0) {
        free(connection);
        close(socket);
        return;
    }
    connection->poll.data = connection;
    uv_poll_start(&connection->poll, UV_READABLE | UV_DISCONNECT, socket_changed);
    struct connection **end = &connections->first;
    while (*end)
        end = &(*end)->next;
    *end = connection;
    connections->queued++;
    connections->on_arrival(connections->owner);
}

/* Listening starts again when a connection has gone, or at the next look. */
static void make_way(struct connections *connections)
{
    struct connection *silent = connections->first;
    while (silent && (silent->has_sent || is_closing(silent)))
        silent = silent->next;
    if (silent)
        cut(silent);
    listeners_watch(connections->listeners, NULL, connections);
    connections->on_arrival(connections->owner);
}

static void arrived(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct connections *connections = poll->data;
    bool has_room = connections->queued < MAX_ACCEPT_QUEUE;
    const struct listener *listener = listeners_find(connections->listeners, poll);
    int socket = has_room ? listener_accept(listener, poll) : -1;
    if (socket >= 0)
        enqueue(connections, socket, listener->is_unix);
    else if (!has_room || (errno != EAGAIN && errno != ECONNABORTED))
        make_way(connections);
}

void connections_start(struct connections *connections)
{
    listeners_watch(connections->listeners, arrived, connections);
}

static bool has_timed_out(const struct connection *connection, uint64_t now, bool contended)
{
    if (!connection->is_admitted)
        return !connection->has_sent && now - connection->active_at >= MAX_SILENCE_MILLISECONDS;
    if (!connection->served)
        return now - connection->admitted_at >=
               (contended ? CONTENDED_HANDSHAKE_MILLISECONDS : HANDSHAKE_MILLISECONDS);
    if (connection->is_evicted && connection->calls == 0 && !connection->relay)
        return true;
    uint64_t grace = contended ? CONTENDED_GRACE_MILLISECONDS : GRACE_MILLISECONDS;
    if (connection->limits.share == SHARE_OVERFLOW && connection->has_called &&
        connection->connections->is_overflow_full)
        grace = OVERFLOW_GRACE_MILLISECONDS;
    /* A cut leaves the kernel to send what it holds, but loses what the relay does. */
    if (connection->relay && tls_relay_has_unsent(connection->relay))
        grace = GRACE_MILLISECONDS;
    uint64_t told_at = connection->admitted_at +
                       (connection->is_evicted ? 0 : connection->limits.age_milliseconds);
    return connection->calls == 0 && now >= GREATER(told_at, connection->active_at) + grace;
}

void connections_watch(struct connections *connections, bool contended)
{
    for (struct connection *at = connections->first; at; at = at->next) {
        bool must_go = has_timed_out(at, uv_now(connections->loop), contended);
        if (must_go && at->relay && !at->served)
            tls_relay_log_timeout(at->relay);
        if (must_go)
            cut(at);
        else if (at->needs_accept)
            connections->accept_call(connections->owner, at);
    }
    admit_queued(connections);
}

void connections_shut_down(struct connections *connections)
{
    connections->is_shut_down = true;
    listeners_close(connections->listeners);
    for (struct connection *at = connections->first; at; at = at->next) {
        if (at->served)
            shut_down(at);
        else
            cut(at);
    }
}

void connections_cut(struct connections *connections)
{
    for (struct connection *at = connections->first; at; at = at->next)
        cut(at);
}
