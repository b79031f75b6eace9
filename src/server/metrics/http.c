#include "server/metrics/http.h"

#if __has_include(<microhttpd.h>)
#include "base/log.h"
#include "server/metrics/prometheus.h"

#include <dlfcn.h>
#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libmicrohttpd.so.12"
/* Each holds its request and at most one page, and the server's allowance covers them all. */
#define MAX_CLIENTS 32
#define REQUEST_BYTES (16 * KIB)
#define IDLE_SECONDS 10
#define ACCEPT_RETRY_MILLISECONDS 200
#define PLAIN_TEXT "text/plain; charset=utf-8"

#define LIBRARY_FUNCTIONS(X)                                                                       \
    X(MHD_start_daemon)                                                                            \
    X(MHD_stop_daemon)                                                                             \
    X(MHD_get_daemon_info)                                                                         \
    X(MHD_get_connection_info)                                                                     \
    X(MHD_get_timeout)                                                                             \
    X(MHD_run)                                                                                     \
    X(MHD_add_connection)                                                                          \
    X(MHD_create_response_from_buffer)                                                             \
    X(MHD_add_response_header)                                                                     \
    X(MHD_queue_response)                                                                          \
    X(MHD_destroy_response)
#define FUNCTION_POINTER(name) __typeof__(name) *(name);

struct http {
    const struct metrics_sources *sources;
    LIBRARY_FUNCTIONS(FUNCTION_POINTER)
    struct MHD_Daemon *daemon;
    struct listeners listeners;
    uv_poll_t events;
    uv_timer_t timer;
    size_t client_count;
    int clients[MAX_CLIENTS]; /* their sockets, oldest first */
};

/* A process has one server, and libuv needs the handles until its loop is closed. */
static struct http only;

static enum MHD_Result respond(struct http *http, struct MHD_Connection *client, unsigned status,
                               const char *type, const char *text)
{
    struct MHD_Response *response =
        http->MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    http->MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    http->MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        http->MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = http->MHD_queue_response(client, status, response);
    http->MHD_destroy_response(response);
    return result;
}

/* NULL once it takes calls. */
static const char *why_not_ready(const struct metrics_sources *sources)
{
    const struct connections *connections = sources->calls->connections;
    if (!state_is_usable(sources->datasets->state))
        return "the state directory is gone or read-only\n";
    return connections->is_shut_down       ? "shutting down\n"
           : connections->listeners->count ? NULL
                                           : "starting\n";
}

static enum MHD_Result respond_with_metrics(struct http *http, struct MHD_Connection *client)
{
    char *text = NULL;
    size_t bytes;
    FILE *page = open_memstream(&text, &bytes);
    if (!page)
        return MHD_NO;
    struct machine_metrics metrics;
    machine_measure(&metrics, http->sources);
    prometheus_write(page, &metrics, !why_not_ready(http->sources));
    bool is_whole = !ferror(page);
    is_whole &= fclose(page) == 0 && text;
    enum MHD_Result result =
        is_whole ? respond(http, client, MHD_HTTP_OK, PROMETHEUS_CONTENT_TYPE, text) : MHD_NO;
    free(text);
    return result;
}

/* Answering as soon as the headers are in leaves any body unread, and closes the connection
 * afterwards. Nothing of the request is quoted. */
// NOLINTNEXTLINE(readability-non-const-parameter): the library's type
static enum MHD_Result answer(void *owner, struct MHD_Connection *client, const char *path,
                              const char *method, const char *version, const char *body,
                              size_t *body_bytes, void **state)
{
    (void)version, (void)body, (void)body_bytes, (void)state;
    struct http *http = owner;
    const char *reason = why_not_ready(http->sources);
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return respond(http, client, MHD_HTTP_METHOD_NOT_ALLOWED, PLAIN_TEXT,
                       "This port takes GET and HEAD. gRPC is on the --listen address.\n");
    if (strcmp(path, "/metrics") == 0)
        return respond_with_metrics(http, client);
    if (strcmp(path, "/readyz") == 0 && reason)
        return respond(http, client, MHD_HTTP_SERVICE_UNAVAILABLE, PLAIN_TEXT, reason);
    if (strcmp(path, "/readyz") == 0 || strcmp(path, "/healthz") == 0)
        return respond(http, client, MHD_HTTP_OK, PLAIN_TEXT, "ok\n");
    return respond(http, client, MHD_HTTP_NOT_FOUND, PLAIN_TEXT,
                   "recurd serves /metrics, /healthz and /readyz here.\n");
}

static void forget_client(struct http *http, int socket)
{
    size_t kept = 0;
    for (size_t i = 0; i < http->client_count; i++)
        if (http->clients[i] != socket)
            http->clients[kept++] = http->clients[i];
    http->client_count = kept;
}

static void client_changed(void *owner, struct MHD_Connection *client, void **state,
                           enum MHD_ConnectionNotificationCode change)
{
    (void)state;
    struct http *http = owner;
    int socket =
        http->MHD_get_connection_info(client, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (change == MHD_CONNECTION_NOTIFY_CLOSED)
        forget_client(http, socket);
    else if (http->client_count < MAX_CLIENTS)
        http->clients[http->client_count++] = socket;
}

static void arrived(uv_poll_t *poll, int status, int events);
static void time_passed(uv_timer_t *timer);

static void serve_clients(struct http *http)
{
    MHD_UNSIGNED_LONG_LONG milliseconds;
    http->MHD_run(http->daemon);
    listeners_watch(&http->listeners, arrived, http);
    if (http->MHD_get_timeout(http->daemon, &milliseconds) == MHD_YES)
        uv_timer_start(&http->timer, time_passed, milliseconds, 0);
}

static void time_passed(uv_timer_t *timer)
{
    serve_clients(timer->data);
}

static void sockets_changed(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    serve_clients(poll->data);
}

/* So that clients which dawdle cannot keep a probe out. The library sees it hang up. */
static void drop_oldest_client(struct http *http)
{
    int socket = http->clients[0];
    forget_client(http, socket);
    shutdown(socket, SHUT_RDWR);
}

static void arrived(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct http *http = poll->data;
    int socket = listener_accept(listeners_find(&http->listeners, poll), poll);
    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        listeners_watch(&http->listeners, NULL, http);
        uv_timer_start(&http->timer, time_passed, ACCEPT_RETRY_MILLISECONDS, 0);
    }
    if (socket < 0)
        return;
    if (http->client_count == MAX_CLIENTS)
        drop_oldest_client(http);
    /* The library closes the socket, whatever happens. It has no use for the peer's address. */
    struct sockaddr_in nobody = {.sin_family = AF_INET};
    http->MHD_add_connection(http->daemon, socket, (struct sockaddr *)&nobody, sizeof nobody);
    serve_clients(http);
}

static bool load_library(struct http *http, struct error *error)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    bool found = library != NULL;
#define FIND_FUNCTION(name)                                                                        \
    found = found && (http->name = (__typeof__(name) *)dlsym(library, #name));
    LIBRARY_FUNCTIONS(FIND_FUNCTION)
    return found ||
           FAIL(error, ERROR_PRECONDITION,
                "Install it (libmicrohttpd12 on Debian and Ubuntu), or leave the flag out.",
                "--http-listen needs the library " LIBRARY ": %s", dlerror());
}

bool http_open(const char *address, uv_loop_t *loop, const struct metrics_sources *sources,
               struct error *error)
{
    struct http *http = &only;
    if (!address)
        return true;
    http->sources = sources;
    if (!load_library(http, error) || !listeners_open_plain(&http->listeners, address, loop, error))
        return false;
    /* A client that has been dropped is counted until the library has seen that. */
    http->daemon = http->MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, answer, http,
        MHD_OPTION_CONNECTION_LIMIT, 2u * MAX_CLIENTS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        REQUEST_BYTES, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, client_changed, http, MHD_OPTION_END);
    if (!http->daemon)
        return FAIL(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                    "Cannot start the HTTP server: %s", strerror(errno));
    uv_poll_init(loop, &http->events,
                 http->MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_timer_init(loop, &http->timer);
    http->events.data = http->timer.data = http;
    uv_poll_start(&http->events, UV_READABLE, sockets_changed);
    serve_clients(http);
    log_event(LOG_INFO, "Metrics and probes are served over HTTP.", "address", http_address(),
              NULL);
    return true;
}

void http_close(void)
{
    listeners_close(&only.listeners);
    if (!only.daemon)
        return;
    uv_close((uv_handle_t *)&only.events, NULL);
    uv_close((uv_handle_t *)&only.timer, NULL);
    only.MHD_stop_daemon(only.daemon);
    only.daemon = NULL;
}

const char *http_address(void)
{
    return only.listeners.items->address;
}
#else
bool http_open(const char *address, uv_loop_t *loop, const struct metrics_sources *sources,
               struct error *error)
{
    (void)loop, (void)sources;
    return !address ||
           FAIL(
               error, ERROR_PRECONDITION,
               "Build it with ./dev build, or install libmicrohttpd's headers and configure again.",
               "--http-listen needs libmicrohttpd, and this recurd was built without it");
}

void http_close(void)
{
}

const char *http_address(void)
{
    return "";
}
#endif
