#include "c/address.h"

#include "base/own_socket.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define MACHINE_SOCKET "/run/recurd/recurd.sock"
#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define TLS_SCHEME "tls://"
#define MAX_PORT 65535

/* What follows the prefix, or NULL. */
static const char *after(const char *prefix, const char *text)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static const char *without_scheme(const char *text)
{
    const char *rest = after(TLS_SCHEME, text);
    rest = rest ? rest : after(INSECURE_SCHEME, text);
    return rest ? rest : text;
}

bool address_is(const struct address *address, const char *text)
{
    if (address->is_unix)
        return strcmp(address->text, text) == 0;
    return strcasecmp(without_scheme(address->text), without_scheme(text)) == 0;
}

/* The process that listens there: 0 if it cannot be told, and -1 if there is none. */
static pid_t listener_at(const char *path)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    if (!*path || !text_copy(name.sun_path, sizeof name.sun_path, path))
        return -1;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return -1;
    struct ucred peer = {0};
    if (connect(probe, (const struct sockaddr *)&name, sizeof name) == 0)
        getsockopt(probe, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    else if (errno != EAGAIN)
        peer.pid = -1;
    close(probe);
    return peer.pid;
}

/* Whoever can put a socket in its directory would be sent this user's data and token. */
static bool check_directory_of(const char *path, bool is_own, struct recurd_error **error)
{
    char copy[PATH_MAX];
    text_copy(copy, sizeof copy, path);
    const char *directory = dirname(copy);
    struct stat status;
    if (lstat(directory, &status) != 0 ||
        (S_ISDIR(status.st_mode) && !(status.st_mode & (S_IWGRP | S_IWOTH)) &&
         (!is_own || status.st_uid == geteuid())))
        return true;
    return REFUSE(error, RECURD_PERMISSION_DENIED,
                  "Correct or remove it, or name a daemon with RECURD_ADDRESS.",
                  "%s is not a directory that only %s can write to", directory,
                  is_own ? "you" : "its owner");
}

/* Of a daemon's two sockets, the one that will outlast a logout; or NULL. Anyone can make the
 * directory in /tmp, which must not stop this user's work. */
static const char *choose_own(const struct own_sockets *sockets)
{
    pid_t first = listener_at(sockets->runtime);
    pid_t second =
        check_directory_of(sockets->lasting, true, NULL) ? listener_at(sockets->lasting) : -1;
    if (second >= 0 && (first < 0 || first == second))
        return sockets->lasting;
    return first >= 0 ? sockets->runtime : NULL;
}

static bool find_on_this_machine(struct address *address, struct recurd_error **error)
{
    struct own_sockets sockets;
    own_sockets_locate(&sockets);
    if (!check_directory_of(*sockets.runtime ? sockets.runtime : sockets.lasting, true, error))
        return false;
    const char *own = choose_own(&sockets);
    address->is_last_resort = !own;
    const char *shared = secure_getenv("RECURD_MACHINE_SOCKET");
    shared = shared && *shared ? shared : MACHINE_SOCKET;
    text_append(address->text, sizeof address->text, "unix:%s", own ? own : shared);
    return !address->is_last_resort || check_directory_of(shared, false, error);
}

/* gRPC reads a target as a URI, in which % ? and # mean something, and a comma parts addresses. */
static bool read_path(struct address *address, const char *path)
{
    struct sockaddr_un name;
    if (!*path || strchr(path, ',') || strlen(path) >= sizeof name.sun_path)
        return false;
    address->is_unix = address->is_local = true;
    text_copy(address->target, sizeof address->target, "unix:");
    while (after("//", path))
        path++;
    text_copy(address->path, sizeof address->path, path);
    for (; *path; path++)
        text_append(address->target, sizeof address->target,
                    strchr(LETTERS_AND_DIGITS "/._-", *path) ? "%c" : "%%%02X",
                    (unsigned char)*path);
    return true;
}

static bool read_host(struct address *address, char *host)
{
    size_t length = strlen(host);
    if (host[0] == '[' && host[length - 1] == ']') {
        struct in6_addr ip;
        host[length - 1] = '\0';
        if (inet_pton(AF_INET6, host + 1, &ip) != 1)
            return false;
        address->is_local = IN6_IS_ADDR_LOOPBACK(&ip) || IN6_IS_ADDR_UNSPECIFIED(&ip) ||
                            (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == IN_LOOPBACKNET);
        return true;
    }
    struct in_addr ip;
    if (inet_pton(AF_INET, host, &ip) == 1)
        address->is_local = ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET || ip.s_addr == INADDR_ANY;
    else
        address->is_local = strcasecmp(host, "localhost") == 0;
    return length > 0 && strspn(host, LETTERS_AND_DIGITS "._-") == length;
}

static bool read_host_and_port(struct address *address, const char *text)
{
    address->asks_for_tls = after(TLS_SCHEME, text) != NULL;
    address->is_insecure = after(INSECURE_SCHEME, text) != NULL;
    text = without_scheme(text);
    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!colon || !text_parse_count(colon + 1, &port) || port == 0 || port > MAX_PORT)
        return false;
    char host[MAX_ADDRESS_BYTES] = "";
    text_append(host, sizeof host, "%.*s", (int)(colon - text), text);
    text_append(address->target, sizeof address->target, "dns:///%s", text);
    return read_host(address, host);
}

bool address_choose(struct address *address, const char *text, struct recurd_error **error)
{
    *address = (struct address){0};
    if (!text && !find_on_this_machine(address, error))
        return false;
    bool fits = !text || text_copy(address->text, sizeof address->text, text);
    const char *path = after("unix:", address->text);
    if (fits && (path ? read_path(address, path) : read_host_and_port(address, address->text)))
        return true;
    return REFUSE(
        error, RECURD_INVALID_ARGUMENT,
        "Write HOST:PORT, tls://HOST:PORT, or unix:PATH with up to 107 bytes and no comma.",
        "\"%s\" is not an address", address->text);
}
