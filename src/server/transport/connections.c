#include "server/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_SILENCE_MILLISECONDS 10000
#define HANDSHAKE_MILLISECONDS 10000
#define CROWDED_HANDSHAKE_MILLISECONDS 2000
/* How long a client that has been told to go may stay without a call. A client that does not
 * listen between calls needs the longer time; cutting it off might fail its next one. */
#define OVERSTAY_MILLISECONDS 30000
#define CROWDED_OVERSTAY_MILLISECONDS 2000
/* In the lobby, once it has had a call, and only while others wait for its seat. */
#define LOBBY_OVERSTAY_MILLISECONDS 500

static void arrived(uv_poll_t *poll, int status, int events);
static void cut(struct connection *connection);
static void seat_those_waiting(struct server *server);

static bool is_closing(const struct connection *connection)
{
    return uv_is_closing((const uv_handle_t *)&connection->poll);
}

void connection_release(struct connection *connection)
{
    if (--connection->references > 0)
        return;
    struct server *server = connection->server;
    struct connection **link = &server->connections.first;
    while (*link != connection)
        link = &(*link)->next;
    *link = connection->next;
    if (connection->served)
        grpc_server_destroy(connection->served);
    if (connection->is_seated) {
        share_give_back(server, connection->seat.share, seat_bytes(connection->seat));
        server->has_freed = true;
    }
    close(connection->socket);
    free(connection);
    seat_those_waiting(server);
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
    grpc_server_shutdown_and_notify(connection->served, connection->server->events.queue,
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
    if (!connection->is_seated)
        connection->server->connections.at_the_door--;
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

static void socket_changed(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (status != 0 || (events & UV_DISCONNECT)) {
        cut(connection);
        return;
    }
    connection->has_spoken = true;
    uv_poll_start(poll, UV_DISCONNECT, socket_changed);
    seat_those_waiting(connection->server);
}

static void serve(struct connection *connection, int socket)
{
    connection->seated_at = connection->active_at = uv_now(&connection->server->loop);
    connection->served = seat_serve(connection->seat, socket, connection->server->events.queue);
    call_accept(connection);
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
    struct server *server = connection->server;
    /* Meanwhile the relay sees a client hang up, after it has read why. */
    uv_poll_stop(&connection->poll);
    connection->seated_at = uv_now(&server->loop);
    connection->relay =
        tls_relay_start(&server->loop, server->listeners.tls, socket, &events, connection);
    if (!connection->relay)
        cut(connection);
}

static bool seat(struct connection *connection)
{
    struct server *server = connection->server;
    bool taken = seat_take(server, !connection->is_unix, &connection->seat);
    if (!taken || connection->seat.share == SHARE_LOBBY)
        server->connections.turned_away_at = uv_now(&server->loop);
    server->connections.is_lobby_full = !taken;
    if (!taken)
        return false;
    connection->is_seated = true;
    server->connections.at_the_door--;
    int duplicate = fcntl(connection->socket, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0)
        cut(connection);
    else if (connection->seat.has_tls)
        begin_handshake(connection, duplicate);
    else
        serve(connection, duplicate);
    return true;
}

/* The oldest and the newest take turns, so that a probe does not wait behind a whole flood. */
static struct connection *next_to_seat(const struct connections *connections)
{
    struct connection *chosen = NULL;
    for (struct connection *at = connections->first; at; at = at->next)
        if (at->has_spoken && !at->is_seated && !is_closing(at) &&
            (!chosen || connections->seats_given % 2))
            chosen = at;
    return chosen;
}

static void seat_those_waiting(struct server *server)
{
    if (server->stopping)
        return;
    for (struct connection *next; (next = next_to_seat(&server->connections)) && seat(next);)
        server->connections.seats_given++;
    if (server->connections.at_the_door < MAX_AT_THE_DOOR)
        listeners_watch(&server->listeners, arrived, server);
}

static void let_in(struct server *server, int socket, bool is_unix)
{
    struct connection *connection = malloc(sizeof *connection);
    if (connection)
        *connection = (struct connection){server, socket, .is_unix = is_unix, .references = 1,
                                          .active_at = uv_now(&server->loop)};
    if (!connection || uv_poll_init_socket(&server->loop, &connection->poll, socket) != 0) {
        free(connection);
        close(socket);
        return;
    }
    connection->poll.data = connection;
    uv_poll_start(&connection->poll, UV_READABLE | UV_DISCONNECT, socket_changed);
    struct connection **end = &server->connections.first;
    while (*end)
        end = &(*end)->next;
    *end = connection;
    server->connections.at_the_door++;
    server_start_watching(server);
}

/* Listening starts again when a connection has gone, or at the next look. */
static void make_way(struct server *server)
{
    struct connection *silent = server->connections.first;
    while (silent && (silent->has_spoken || is_closing(silent)))
        silent = silent->next;
    if (silent)
        cut(silent);
    listeners_watch(&server->listeners, NULL, server);
    server_start_watching(server);
}

static void arrived(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct server *server = poll->data;
    bool has_room = server->connections.at_the_door < MAX_AT_THE_DOOR;
    const struct listener *listener = listeners_find(&server->listeners, poll);
    int socket = has_room ? listener_accept(listener, poll) : -1;
    if (socket >= 0)
        let_in(server, socket, listener->is_unix);
    else if (!has_room || (errno != EAGAIN && errno != ECONNABORTED))
        make_way(server);
}

void connections_start(struct server *server)
{
    listeners_watch(&server->listeners, arrived, server);
}

static bool has_outstayed(const struct connection *connection, uint64_t now, bool crowded)
{
    if (!connection->is_seated)
        return !connection->has_spoken && now - connection->active_at >= MAX_SILENCE_MILLISECONDS;
    if (!connection->served)
        return now - connection->seated_at >=
               (crowded ? CROWDED_HANDSHAKE_MILLISECONDS : HANDSHAKE_MILLISECONDS);
    if (connection->is_evicted && connection->calls == 0 && !connection->relay)
        return true;
    uint64_t overstay = crowded ? CROWDED_OVERSTAY_MILLISECONDS : OVERSTAY_MILLISECONDS;
    if (connection->seat.share == SHARE_LOBBY && connection->has_called &&
        connection->server->connections.is_lobby_full)
        overstay = LOBBY_OVERSTAY_MILLISECONDS;
    /* A cut leaves the kernel to send what it holds, but loses what the relay does. */
    if (connection->relay && tls_relay_has_unsent(connection->relay))
        overstay = OVERSTAY_MILLISECONDS;
    uint64_t told_at =
        connection->seated_at + (connection->is_evicted ? 0 : connection->seat.age_milliseconds);
    return connection->calls == 0 && now >= GREATER(told_at, connection->active_at) + overstay;
}

void connections_watch(struct server *server)
{
    bool crowded = server_is_crowded(server);
    for (struct connection *at = server->connections.first; at; at = at->next) {
        bool must_go = has_outstayed(at, uv_now(&server->loop), crowded);
        if (must_go && at->relay && !at->served)
            tls_relay_log_timeout(at->relay);
        if (must_go)
            cut(at);
        else if (at->needs_accept)
            call_accept(at);
    }
    seat_those_waiting(server);
}

void connections_shut_down(struct server *server)
{
    listeners_close(&server->listeners);
    for (struct connection *at = server->connections.first; at; at = at->next) {
        if (at->served)
            shut_down(at);
        else
            cut(at);
    }
}

void connections_cut(struct server *server)
{
    for (struct connection *at = server->connections.first; at; at = at->next)
        cut(at);
}
