#include "server/transport/tls_relay.h"

#include "server/transport/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define BUFFER_BYTES (32 * KIB)
/* For each direction of the pair. The kernel doubles it. */
#define PAIR_BYTES (48 * KIB)
/* Then the loop has its turn. */
#define MAX_BUFFERS_AT_ONCE 8
#define MAX_LOGGED_FAILURES 10
#define FAILURE_WINDOW_MILLISECONDS 60000

struct side {
    uv_poll_t poll;
    int socket, watched, wanted;
};

/* Filled only when it is empty, since OpenSSL must be offered the same bytes again. */
struct buffer {
    size_t start, end;
    bool is_over; /* this direction */
    char bytes[BUFFER_BYTES];
};

struct tls_relay {
    const struct tls_relay_events *events;
    void *owner;
    SSL *session;
    struct side client, plain;
    int far_end; /* of the pair, until the owner takes it; then -1 */
    int open_handles;
    char peer[INET6_ADDRSTRLEN];
    bool has_failed, is_finishing;
    struct buffer inward, outward;
};

static void log_failure(const struct tls_relay *relay, const struct error *failure)
{
    static uint64_t window_ends_at, count;
    uint64_t now = uv_now(relay->client.poll.loop);
    if (now >= window_ends_at) {
        window_ends_at = now + FAILURE_WINDOW_MILLISECONDS;
        count = 0;
    }
    if (++count > MAX_LOGGED_FAILURES)
        return;
    char message[sizeof *failure] = "";
    text_append(message, sizeof message, "%s. %s", failure->statement, failure->hint);
    log_event(LOG_WARNING, message, "peer", relay->peer, NULL);
    if (count == MAX_LOGGED_FAILURES)
        log_line(LOG_WARNING, "Further failed TLS handshakes are not logged for up to a minute.");
}

void tls_relay_log_timeout(const struct tls_relay *relay)
{
    struct error failure;
    error_set(&failure, ERROR_INVALID, "Check the network between it and the daemon.",
              "A client took too long over the TLS handshake");
    log_failure(relay, &failure);
}

/* After a call to OpenSSL that did not succeed: waits for what it needs, or gives up. */
static void await_client(struct tls_relay *relay, int result)
{
    int need = SSL_get_error(relay->session, result);
    if (need == SSL_ERROR_WANT_READ || need == SSL_ERROR_WANT_WRITE)
        relay->client.wanted |= need == SSL_ERROR_WANT_READ ? UV_READABLE : UV_WRITABLE;
    else
        relay->has_failed = true;
}

static bool is_empty(const struct buffer *buffer)
{
    return buffer->start == buffer->end;
}

/* Each read has room for a whole record, so nothing stays in OpenSSL, where no poll would see it.
 */
static bool read_client(struct tls_relay *relay, struct buffer *buffer)
{
    buffer->start = buffer->end = 0;
    while (BUFFER_BYTES - buffer->end >= SSL3_RT_MAX_PLAIN_LENGTH) {
        int count = SSL_read(relay->session, buffer->bytes + buffer->end, SSL3_RT_MAX_PLAIN_LENGTH);
        if (count <= 0) {
            await_client(relay, count);
            return false;
        }
        buffer->end += (size_t)count;
    }
    return true;
}

static bool write_plain(struct tls_relay *relay, struct buffer *buffer)
{
    while (!is_empty(buffer)) {
        ssize_t count = send(relay->plain.socket, buffer->bytes + buffer->start,
                             buffer->end - buffer->start, MSG_NOSIGNAL);
        if (count < 0) {
            /* gRPC has gone, but its last results may still be on their way out. */
            buffer->is_over = errno != EAGAIN;
            relay->plain.wanted |= buffer->is_over ? 0 : UV_WRITABLE;
            return false;
        }
        buffer->start += (size_t)count;
    }
    return true;
}

static void relay_inward(struct tls_relay *relay)
{
    struct buffer *buffer = &relay->inward;
    bool has_more = true;
    for (int i = 0; !buffer->is_over && write_plain(relay, buffer) && has_more; i++) {
        if (i == MAX_BUFFERS_AT_ONCE) {
            relay->client.wanted |= UV_READABLE;
            return;
        }
        has_more = read_client(relay, buffer);
    }
}

static bool write_client(struct tls_relay *relay, struct buffer *buffer)
{
    while (!is_empty(buffer)) {
        int count = SSL_write(relay->session, buffer->bytes + buffer->start,
                              (int)(buffer->end - buffer->start));
        if (count <= 0) {
            await_client(relay, count);
            return false;
        }
        buffer->start += (size_t)count;
    }
    return true;
}

/* The client may still write: a broken pipe would make it drop results that it has not read. */
static void end_outward(struct tls_relay *relay)
{
    int result = SSL_shutdown(relay->session);
    if (result < 0) {
        await_client(relay, result);
        return;
    }
    shutdown(relay->client.socket, SHUT_WR);
    relay->outward.is_over = true;
}

static void relay_outward(struct tls_relay *relay)
{
    struct buffer *buffer = &relay->outward;
    for (int i = 0; !buffer->is_over && write_client(relay, buffer); i++) {
        bool has_had_turn = i == MAX_BUFFERS_AT_ONCE;
        ssize_t count = has_had_turn ? 0 : read(relay->plain.socket, buffer->bytes, BUFFER_BYTES);
        if (has_had_turn || (count < 0 && errno == EAGAIN)) {
            relay->plain.wanted |= UV_READABLE;
            return;
        }
        if (count <= 0) {
            end_outward(relay);
            return;
        }
        buffer->start = 0;
        buffer->end = (size_t)count;
    }
}

static void shake_hands(struct tls_relay *relay)
{
    struct error failure;
    char name[MAX_CERTIFIED_NAME_BYTES + 1];
    int result = SSL_accept(relay->session);
    if (result <= 0) {
        await_client(relay, result);
        if (relay->has_failed && tls_explain_failure(relay->session, &failure))
            log_failure(relay, &failure);
    } else if (tls_client_name(relay->session, name, sizeof name, &failure)) {
        relay->events->on_ready(relay->owner, relay->far_end, name);
        relay->far_end = -1;
    } else {
        log_failure(relay, &failure);
        relay->has_failed = true;
    }
}

static void socket_changed(uv_poll_t *poll, int status, int events);

static void watch(struct side *side)
{
    if (side->wanted != side->watched)
        uv_poll_start(&side->poll, side->wanted, socket_changed);
    side->watched = side->wanted;
    side->wanted = 0;
}

static void advance(struct tls_relay *relay)
{
    ERR_clear_error();
    if (relay->far_end >= 0)
        shake_hands(relay);
    if (relay->far_end < 0)
        relay_inward(relay);
    if (relay->far_end < 0 && !relay->has_failed)
        relay_outward(relay);
    watch(&relay->client);
    watch(&relay->plain);
    if (relay->has_failed || (relay->is_finishing && relay->outward.is_over))
        relay->events->on_end(relay->owner);
}

/* On an error libuv stops watching. What is left is still read, and then the error is met. */
static void socket_changed(uv_poll_t *poll, int status, int events)
{
    (void)events;
    if (status != 0)
        ((struct side *)poll)->watched = 0;
    advance(poll->data);
}

static void free_relay(struct tls_relay *relay)
{
    SSL_free(relay->session);
    const int sockets[] = {relay->client.socket, relay->plain.socket, relay->far_end};
    for (size_t i = 0; i < COUNT_OF(sockets); i++)
        if (sockets[i] >= 0)
            close(sockets[i]);
    free(relay);
}

static void poll_closed(uv_handle_t *poll)
{
    struct tls_relay *relay = poll->data;
    if (--relay->open_handles == 0)
        free_relay(relay);
}

void tls_relay_close(struct tls_relay *relay)
{
    if (relay->open_handles == 0) {
        free_relay(relay);
        return;
    }
    uv_close((uv_handle_t *)&relay->client.poll, poll_closed);
    if (relay->open_handles == 2)
        uv_close((uv_handle_t *)&relay->plain.poll, poll_closed);
}

static bool open_pair(struct tls_relay *relay)
{
    int pair[2], bytes = PAIR_BYTES;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(pair); i++)
        setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
    relay->plain.socket = pair[0];
    relay->far_end = pair[1];
    return true;
}

static bool open_side(struct tls_relay *relay, struct side *side, uv_loop_t *loop)
{
    if (uv_poll_init_socket(loop, &side->poll, side->socket) != 0)
        return false;
    side->poll.data = relay;
    relay->open_handles++;
    return true;
}

static void note_peer(struct tls_relay *relay)
{
    struct sockaddr_storage name;
    socklen_t length = sizeof name;
    if (getpeername(relay->client.socket, (struct sockaddr *)&name, &length) != 0 ||
        uv_ip_name((struct sockaddr *)&name, relay->peer, sizeof relay->peer) != 0)
        text_copy(relay->peer, sizeof relay->peer, "unknown");
}

struct tls_relay *tls_relay_start(uv_loop_t *loop, SSL_CTX *context, const char *protocol,
                                  int socket, const struct tls_relay_events *events, void *owner)
{
    struct tls_relay *relay = calloc(1, sizeof *relay);
    if (!relay) {
        close(socket);
        return NULL;
    }
    relay->events = events;
    relay->owner = owner;
    relay->client.socket = socket;
    relay->plain.socket = relay->far_end = -1;
    relay->session = tls_new_session(context, protocol);
    if (!relay->session || !SSL_set_fd(relay->session, socket) || !open_pair(relay) ||
        !open_side(relay, &relay->client, loop) || !open_side(relay, &relay->plain, loop)) {
        tls_relay_close(relay);
        return NULL;
    }
    note_peer(relay);
    relay->client.wanted = UV_READABLE;
    watch(&relay->client);
    return relay;
}

bool tls_relay_has_unsent(const struct tls_relay *relay)
{
    return !is_empty(&relay->outward);
}

void tls_relay_finish(struct tls_relay *relay)
{
    relay->is_finishing = true;
    advance(relay);
}
