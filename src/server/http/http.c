#include "server/http/http.h"

#if __has_include(<microhttpd.h>)
#include "base/log.h"
#include "server/http/routes.h"

#include <dlfcn.h>
#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LIBRARY "libmicrohttpd.so.12"
#define REQUEST_BYTES (16 * KIB)

#define LIBRARY_FUNCTIONS(X)                                                                       \
    X(MHD_start_daemon)                                                                            \
    X(MHD_stop_daemon)                                                                             \
    X(MHD_get_daemon_info)                                                                         \
    X(MHD_get_connection_info)                                                                     \
    X(MHD_get_connection_values_n)                                                                 \
    X(MHD_lookup_connection_value)                                                                 \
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
    struct http_clients clients;
    bool has_taken_socket; /* the one that the library was last given */
    uv_poll_t events;
    uv_timer_t timer;
};

/* A process has one server, and libuv needs the handles until its loop is closed. */
static struct http only;

/* On every response. With Trusted Types and no policy, a script cannot turn text into markup. */
static const char *const fixed_headers[][2] = {
    {"Cache-Control", "no-store"},
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
};

static enum MHD_Result respond(struct http *http, struct MHD_Connection *connection,
                               struct http_reply reply)
{
    struct MHD_Response *response =
        reply.body ? http->MHD_create_response_from_buffer(
                         reply.bytes, (void *)reply.body,
                         reply.allocation ? MHD_RESPMEM_MUST_FREE : MHD_RESPMEM_PERSISTENT)
                   : NULL;
    if (!response) {
        free(reply.allocation);
        return MHD_NO;
    }
    bool is_whole = http->MHD_add_response_header(response, "Content-Type", reply.type);
    for (size_t i = 0; i < COUNT_OF(fixed_headers); i++)
        is_whole &=
            http->MHD_add_response_header(response, fixed_headers[i][0], fixed_headers[i][1]);
    if (reply.status == HTTP_METHOD_NOT_ALLOWED)
        http->MHD_add_response_header(response, "Allow", "GET, HEAD");
    if (reply.status == HTTP_UNAUTHORIZED)
        http->MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    enum MHD_Result result =
        is_whole ? http->MHD_queue_response(connection, reply.status, response) : MHD_NO;
    http->MHD_destroy_response(response);
    return result;
}

static enum MHD_Result note_parameter(void *owner, enum MHD_ValueKind kind, const char *name,
                                      size_t name_bytes, const char *value, size_t value_bytes)
{
    (void)kind;
    struct http_request *request = owner;
    request->has_bad_query = request->parameter_count == MAX_HTTP_PARAMETERS || !value ||
                             strlen(name) != name_bytes || strlen(value) != value_bytes;
    if (request->has_bad_query)
        return MHD_NO;
    request->parameters[request->parameter_count++] = (struct http_parameter){name, value};
    return MHD_YES;
}

static const char *header(struct http *http, struct MHD_Connection *connection, const char *name)
{
    return http->MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* NULL if it has been dropped. */
static struct http_client *client_of(struct http *http, struct MHD_Connection *connection)
{
    return http_clients_find(
        &http->clients,
        http->MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
}

/* Only for a client that asks in so many words, as browsers do. A probe may read to the end. */
static bool stays_open(struct http *http, struct MHD_Connection *connection)
{
    const char *wish = header(http, connection, "Connection");
    return wish && strcasecmp(wish, "keep-alive") == 0 &&
           !header(http, connection, "Content-Length") &&
           !header(http, connection, "Transfer-Encoding");
}

/* The library calls this when the headers are in, and again when the body is. Answering at the
 * first call leaves a body unread, and closes the connection afterwards. */
// NOLINTNEXTLINE(readability-non-const-parameter): the library's type
static enum MHD_Result answer(void *owner, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *body,
                              size_t *body_bytes, void **state)
{
    (void)version, (void)body, (void)body_bytes;
    struct http *http = owner;
    struct http_request request = {client_of(http, connection), method, path,
                                   .authorization = header(http, connection, "Authorization")};
    if (!request.client)
        return MHD_NO;
    if (!*state && stays_open(http, connection)) {
        *state = http;
        return MHD_YES;
    }
    http_client_note_request(request.client);
    http->MHD_get_connection_values_n(connection, MHD_GET_ARGUMENT_KIND, note_parameter, &request);
    return respond(http, connection, routes_answer(http->sources, &request));
}

static void connection_changed(void *owner, struct MHD_Connection *connection, void **state,
                               enum MHD_ConnectionNotificationCode change)
{
    (void)state;
    struct http *http = owner;
    struct http_client *client = client_of(http, connection);
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        http->has_taken_socket = true;
    else if (client)
        http_client_finish(client);
}

static void time_passed(uv_timer_t *timer);

static void serve_clients(struct http *http)
{
    MHD_UNSIGNED_LONG_LONG milliseconds;
    http->MHD_run(http->daemon);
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

/* The library closes the socket, whatever happens. It has no use for the peer's address. */
static void take_client(void *owner, struct http_client *client, int socket)
{
    struct http *http = owner;
    struct sockaddr_in nobody = {.sin_family = AF_INET};
    http->has_taken_socket = false;
    http->MHD_add_connection(http->daemon, socket, (struct sockaddr *)&nobody, sizeof nobody);
    serve_clients(http);
    if (!http->has_taken_socket)
        http_client_finish(client);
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
    http->clients = (struct http_clients){
        loop, sources->budget, sources->calls->connections->listeners, take_client, .owner = http};
    if (!load_library(http, error) || !http_clients_open(&http->clients, address, error))
        return false;
    /* A client that has been dropped is counted until the library has seen that. */
    http->daemon = http->MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, answer, http,
        MHD_OPTION_CONNECTION_LIMIT, 2u * MAX_HTTP_CLIENTS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        REQUEST_BYTES, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)HTTP_IDLE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, connection_changed, http, MHD_OPTION_END);
    if (!http->daemon) {
        error_set(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                  "Cannot start the HTTP server: %s", strerror(errno));
        http_clients_close(&http->clients);
        return false;
    }
    uv_poll_init(loop, &http->events,
                 http->MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_timer_init(loop, &http->timer);
    http->events.data = http->timer.data = http;
    uv_poll_start(&http->events, UV_READABLE, sockets_changed);
    log_event(LOG_INFO, "The page, metrics and probes are served over HTTP.", "address",
              http_address(), NULL);
    return true;
}

void http_close(void)
{
    if (!only.daemon)
        return;
    http_clients_close(&only.clients);
    uv_close((uv_handle_t *)&only.events, NULL);
    uv_close((uv_handle_t *)&only.timer, NULL);
    only.MHD_stop_daemon(only.daemon);
    only.daemon = NULL;
}

const char *http_address(void)
{
    return only.clients.port.items->address;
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
