#include "server/transport/listener.h"

#include "base/directories.h"
#include "base/own_socket.h"
#include "server/storage/state_directory.h"
#include "server/transport/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)
/* The kernel would otherwise hold megabytes for a client that does not read. */
#define MAX_UNSENT_BYTES (128 * 1024)
#define REPAIR_MILLISECONDS 2000

static void set_option(int socket, int level, int name, int value)
{
    setsockopt(socket, level, name, &value, sizeof value);
}

/* On failure errno says why. */
static bool add_socket(struct listener *listener, const struct sockaddr *name, socklen_t length)
{
    int listening = socket(name->sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (listening < 0)
        return false;
    if (name->sa_family != AF_UNIX)
        set_option(listening, SOL_SOCKET, SO_REUSEADDR, 1);
    if (name->sa_family == AF_INET6)
        set_option(listening, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(listening, name, length) == 0 && listen(listening, SOMAXCONN) == 0) {
        listener->sockets[listener->count++] = listening;
        return true;
    }
    int cause = errno;
    close(listening);
    errno = cause;
    return false;
}

/* Only a socket that nobody answers on is removed. */
static bool remove_stale_socket(const struct sockaddr_un *name, struct error *error)
{
    struct stat status;
    if (lstat(name->sun_path, &status) != 0 || !S_ISSOCK(status.st_mode))
        return true;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (probe < 0)
        return true;
    bool answers =
        connect(probe, (const struct sockaddr *)name, sizeof *name) == 0 || errno == EAGAIN;
    if (!answers && errno == ECONNREFUSED)
        unlink(name->sun_path);
    close(probe);
    return !answers || FAIL(error, ERROR_PRECONDITION, "Stop it, or choose another --listen.",
                            "Another daemon is already listening on %s", name->sun_path);
}

static bool listen_on_path(struct listener *listener, const char *path, struct error *error)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    if (!text_copy(name.sun_path, sizeof name.sun_path, path))
        return FAIL(error, ERROR_INVALID, "Choose a shorter one with --listen.",
                    "A socket's path has at most %zu bytes, and this has %zu: %s",
                    sizeof name.sun_path - 1, strlen(path), path);
    if (strchr(path, ','))
        return FAIL(error, ERROR_INVALID, "Choose another with --listen.",
                    "gRPC's clients cannot reach a socket whose path holds a comma: %s", path);
    if (!remove_stale_socket(&name, error))
        return false;
    /* The socket is born with its mode, so there is no moment at which the wrong user can open it.
     */
    mode_t usual = umask(~listener->mode & 0777);
    bool added = add_socket(listener, (struct sockaddr *)&name, sizeof name);
    umask(usual);
    struct stat status;
    if (added && lstat(path, &status) == 0) {
        struct socket_file *file = &listener->files[listener->count - 1];
        *file = (struct socket_file){.device = status.st_dev, .inode = status.st_ino};
        text_copy(file->path, sizeof file->path, path);
    }
    return added || FAIL(error, ERROR_PRECONDITION,
                         "Check that its directory exists and is yours to write to, and that no "
                         "file is there.",
                         "Cannot listen on " UNIX_PREFIX "%s: %s", path, strerror(errno));
}

/* The port is at the same place for both families. */
static in_port_t *port_of(void *name)
{
    return &((struct sockaddr_in *)name)->sin_port;
}

/* Addresses that the machine lacks are passed over, as is ::1 without IPv6; a port that is taken on
 * any of them fails all. Every one gets the port of the first. */
static bool add_addresses(struct listener *listener, struct addrinfo *found, in_port_t *port)
{
    *port = *port_of(found->ai_addr);
    for (struct addrinfo *at = found; at && listener->count < MAX_LISTENING_SOCKETS;
         at = at->ai_next) {
        bool repeats = false;
        *port_of(at->ai_addr) = *port;
        for (const struct addrinfo *other = found; other != at; other = other->ai_next)
            repeats |= other->ai_addrlen == at->ai_addrlen &&
                       memcmp(other->ai_addr, at->ai_addr, at->ai_addrlen) == 0;
        if (repeats)
            continue;
        if (add_socket(listener, at->ai_addr, at->ai_addrlen))
            getsockname(listener->sockets[listener->count - 1], at->ai_addr, &at->ai_addrlen);
        else if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT)
            return false;
        *port = *port_of(at->ai_addr);
    }
    return listener->count > 0;
}

static bool is_loopback(const struct sockaddr *name)
{
    if (name->sa_family != AF_INET6)
        return ntohl(((const struct sockaddr_in *)name)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *address = &((const struct sockaddr_in6 *)name)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[12] == IN_LOOPBACKNET);
}

bool peer_is_loopback(int socket)
{
    struct sockaddr_storage name = {0};
    socklen_t length = sizeof name;
    return getpeername(socket, (struct sockaddr *)&name, &length) == 0 &&
           is_loopback((struct sockaddr *)&name);
}

/* Judges the addresses that the name stands for, before any is bound. */
static bool check_exposure(const char *address, const struct addrinfo *found,
                           const struct settings *settings, struct error *error)
{
    while (found && is_loopback(found->ai_addr))
        found = found->ai_next;
    if (!found)
        return true;
    if (!settings->tls.certificate && !settings->without_tls && !settings->without_auth)
        return FAIL(error, ERROR_INVALID,
                    "Run recurd certificate and give --tls-cert and --tls-key, or listen on "
                    "127.0.0.1 behind an SSH tunnel, or accept the risk with --no-tls.",
                    "%s can be reached from other machines, and without TLS tokens and data would "
                    "cross the network as plain text",
                    address);
    if (!settings->tls.certificate)
        log_event(LOG_WARNING, "There is no TLS: whatever crosses the network can be read there.",
                  "address", address, NULL);
    if (settings->without_auth && !settings->tls.client_authority)
        log_event(LOG_WARNING, "With --auth none, whoever reaches the port may use the daemon.",
                  "address", address, NULL);
    return true;
}

static bool listen_on_port(struct listener *listener, const struct settings *settings,
                           struct error *error)
{
    static const char hint[] = "Check that the host is this machine and that the port is free.";
    char *colon = strrchr(listener->address, ':'), host[NI_MAXHOST] = "";
    int brackets = listener->address[0] == '[' && colon[-1] == ']';
    text_append(host, sizeof host, "%.*s", (int)(colon - listener->address) - 2 * brackets,
                listener->address + brackets);
    struct addrinfo *found, wanted = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(host, colon + 1, &wanted, &found);
    if (status != 0)
        return FAIL(error, ERROR_PRECONDITION, hint, "Cannot listen on %s: %s", listener->address,
                    gai_strerror(status));
    in_port_t port = 0;
    bool ok = (!settings || check_exposure(listener->address, found, settings, error)) &&
              (add_addresses(listener, found, &port) ||
               FAIL(error, ERROR_PRECONDITION, hint, "Cannot listen on %s: %s", listener->address,
                    strerror(errno)));
    freeaddrinfo(found);
    while (!ok && listener->count > 0)
        close(listener->sockets[--listener->count]);
    colon[1] = '\0';
    text_append(listener->address, sizeof listener->address, "%d", ntohs(port));
    return ok;
}

static bool is_unix_address(const char *address)
{
    return strncmp(address, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0;
}

static mode_t socket_mode(const struct settings *settings)
{
    if (settings->worker.is_private)
        return 0600;
    if (settings->socket_mode)
        return settings->socket_mode;
    return settings->listen.count > 0 ? 0666 : 0600;
}

/* `settings` is NULL for a plain port. */
static bool open_one(struct listener *listener, const char *address,
                     const struct settings *settings, uv_loop_t *loop, struct error *error)
{
    text_copy(listener->address, sizeof listener->address, address);
    listener->is_unix = is_unix_address(address);
    /* Room is left for a chosen port. */
    if (strlen(address) + sizeof "65535" > sizeof listener->address)
        return FAIL(error, ERROR_INVALID, "Choose a shorter one.", "The address %s is too long",
                    address);
    listener->mode = settings ? socket_mode(settings) : 0;
    if (listener->is_unix && settings
            ? !listen_on_path(listener, address + strlen(UNIX_PREFIX), error)
            : !listen_on_port(listener, settings, error))
        return false;
    for (size_t i = 0; i < listener->count; i++)
        uv_poll_init_socket(loop, &listener->polls[i], listener->sockets[i]);
    return true;
}

/* Makes the socket's directory, but not that one's parent, which a logout removes. In a directory
 * that others can write to, the socket could be replaced. */
static bool prepare_own_directory(const char *path, struct error *error)
{
    char copy[PATH_MAX];
    text_copy(copy, sizeof copy, path);
    const char *directory = dirname(copy);
    struct stat status;
    if (mkdir(directory, 0700) != 0 && errno != EEXIST)
        return FAIL(error, ERROR_PRECONDITION, "Name a socket with --listen.",
                    "Cannot create the directory %s: %s", directory, strerror(errno));
    return (lstat(directory, &status) == 0 && S_ISDIR(status.st_mode) &&
            status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH))) ||
           FAIL(error, ERROR_PRECONDITION, "Remove it, or name another socket.",
                "%s is not a directory that only you can write to", directory);
}

/* Brings back a default socket that has been removed, as soon as it has a place again. */
static void repair_sockets(uv_timer_t *timer)
{
    struct listener *listener = timer->data;
    for (size_t i = 0; i < listener->count; i++) {
        const char *path = listener->files[i].path;
        struct listener fresh = {.mode = listener->mode};
        struct error ignored;
        if (access(path, F_OK) == 0 || !prepare_own_directory(path, &ignored) ||
            !listen_on_path(&fresh, path, &ignored))
            continue;
        uv_poll_t *poll = &listener->polls[i];
        bool was_watched = uv_is_active((uv_handle_t *)poll);
        uv_poll_stop(poll);
        dup3(fresh.sockets[0], listener->sockets[i], O_CLOEXEC);
        close(fresh.sockets[0]);
        listener->files[i] = fresh.files[0];
        if (was_watched)
            uv_poll_start(poll, UV_READABLE, poll->poll_cb);
    }
}

static bool open_default(struct listeners *listeners, const struct settings *settings,
                         uv_loop_t *loop, struct error *error)
{
    struct own_sockets own;
    own_sockets_locate(&own);
    /* A shell that has outlasted its login still has the variable. */
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    bool has_runtime = runtime && *own.runtime && make_directories(runtime, error);
    const char *path = has_runtime ? own.runtime : own.lasting;
    char address[sizeof UNIX_PREFIX + PATH_MAX] = "";
    text_append(address, sizeof address, UNIX_PREFIX "%s", path);
    struct listener *listener = listeners->items;
    if (!prepare_own_directory(path, error) || !open_one(listener, address, settings, loop, error))
        return false;
    if (has_runtime && prepare_own_directory(own.lasting, error) &&
        listen_on_path(listener, own.lasting, error)) {
        uv_poll_init_socket(loop, &listener->polls[1], listener->sockets[1]);
    } else if (has_runtime) {
        error_prefix(error, "While you are logged out, your programs will not reach this daemon");
        log_error(LOG_WARNING, error);
    }
    listeners->count = 1;
    listeners->is_default = true;
    uv_timer_init(loop, &listeners->repair);
    listeners->repair.data = listener;
    uv_timer_start(&listeners->repair, repair_sockets, REPAIR_MILLISECONDS, REPAIR_MILLISECONDS);
    return true;
}

/* A certificate that has expired does not keep jobs and local users waiting for a new one. */
static bool open_tls(struct listeners *listeners, const struct settings *settings,
                     struct error *error)
{
    bool has_port = settings->http_listen != NULL;
    for (size_t i = 0; i < settings->listen.count; i++)
        has_port |= !is_unix_address(settings->listen.items[i]);
    if (!has_port || !settings->tls.certificate)
        return true;
    listeners->tls = tls_load(&settings->tls, error);
    if (listeners->tls)
        tls_log_dates(listeners->tls);
    return listeners->tls != NULL;
}

bool listeners_open(struct listeners *listeners, const struct settings *settings, uv_loop_t *loop,
                    struct error *error)
{
    struct addresses addresses = settings->listen;
    if (!open_tls(listeners, settings, error))
        return false;
    if (addresses.count == 0)
        return open_default(listeners, settings, loop, error);
    for (; listeners->count < addresses.count; listeners->count++) {
        if (!open_one(&listeners->items[listeners->count], addresses.items[listeners->count],
                      settings, loop, error)) {
            listeners_close(listeners);
            return false;
        }
    }
    return true;
}

bool listeners_open_plain(struct listeners *listeners, const char *address, uv_loop_t *loop,
                          struct error *error)
{
    listeners->count = open_one(listeners->items, address, NULL, loop, error);
    return listeners->count > 0;
}

void listeners_watch(struct listeners *listeners, uv_poll_cb on_arrival, void *owner)
{
    for (struct listener *at = listeners->items; at < listeners->items + listeners->count; at++) {
        for (uv_poll_t *poll = at->polls; poll < at->polls + at->count; poll++) {
            poll->data = owner;
            if (!on_arrival)
                uv_poll_stop(poll);
            else if (!uv_is_active((uv_handle_t *)poll))
                uv_poll_start(poll, UV_READABLE, on_arrival);
        }
    }
}

const struct listener *listeners_find(const struct listeners *listeners, const uv_poll_t *poll)
{
    const struct listener *listener = listeners->items;
    while (poll >= listener->polls + MAX_LISTENING_SOCKETS)
        listener++;
    return listener;
}

int listener_accept(const struct listener *listener, const uv_poll_t *poll)
{
    int connected = accept4(listener->sockets[poll - listener->polls], NULL, NULL, SOCKET_FLAGS);
    if (connected >= 0 && !listener->is_unix) {
        set_option(connected, IPPROTO_TCP, TCP_NODELAY, 1);
        set_option(connected, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES);
    }
    return connected;
}

/* Another daemon may have the name by now. */
static void remove_if_ours(const struct socket_file *file)
{
    struct stat status;
    if (lstat(file->path, &status) == 0 && status.st_dev == file->device &&
        status.st_ino == file->inode)
        unlink(file->path);
}

void listeners_close(struct listeners *listeners)
{
    if (listeners->is_default)
        uv_close((uv_handle_t *)&listeners->repair, NULL);
    listeners->is_default = false;
    SSL_CTX_free(listeners->tls);
    listeners->tls = NULL;
    while (listeners->count > 0) {
        struct listener *listener = &listeners->items[--listeners->count];
        for (size_t i = 0; listener->is_unix && i < listener->count; i++)
            remove_if_ours(&listener->files[i]);
        while (listener->count > 0) {
            uv_close((uv_handle_t *)&listener->polls[--listener->count], NULL);
            close(listener->sockets[listener->count]);
        }
    }
}
