#include "server/listener.h"

#include "server/store.h"

#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#else
#include <grpc/grpc_security.h>
#endif
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define UNIX_PREFIX "unix:"

static const struct {
    const char *name;
    int value;
} channel_settings[] = {
    /* With window probing on, an unread stream buffers without bound. */
    {"grpc.http2.bdp_probe", 0},
    {"grpc.http2.lookahead_bytes", LOOKAHEAD_BYTES},
    {"grpc.max_receive_message_length", MAX_MESSAGE_BYTES},
    {"grpc.max_metadata_size", 8 * KIB},
    {"grpc.absolute_max_metadata_size", 16 * KIB},
    {"grpc.max_concurrent_streams", 16},
    {"grpc.max_allowed_incoming_connections", MAX_CONNECTIONS},
    /* Identity only: a small compressed message can inflate a thousandfold. */
    {"grpc.compression_enabled_algorithms_bitset", 1},
    {"grpc.per_message_decompression", 0},
    /* Pings find dead peers, and clients may send their own. */
    {"grpc.keepalive_time_ms", 30000},
    {"grpc.keepalive_timeout_ms", 20000},
    {"grpc.keepalive_permit_without_calls", 1},
    {"grpc.http2.max_pings_without_data", 0},
    {"grpc.http2.min_ping_interval_without_data_ms", 5000},
    /* A second daemon must not silently share the port. */
    {"grpc.so_reuseport", 0},
    {"grpc.enable_channelz", 0},
};

/* In a directory that others can write to, the socket could be replaced. */
static bool default_address(char *address, size_t capacity, struct error *error)
{
    char directory[PATH_MAX] = "";
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    if (runtime && *runtime)
        text_append(directory, sizeof directory, "%s/recurd", runtime);
    else
        text_append(directory, sizeof directory, "/tmp/recurd-%u", (unsigned)geteuid());
    struct stat status;
    if (!make_directories(directory, error))
        return false;
    if (lstat(directory, &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)))
        return FAIL(error, ERROR_PRECONDITION, "Remove it, or choose a socket with --listen.",
                    "%s is not a directory that only you can write to", directory);
    text_append(address, capacity, UNIX_PREFIX "%s/recurd.sock", directory);
    return true;
}

/* gRPC would unlink whatever socket is there, even that of a running daemon. */
static bool check_socket_is_free(const char *path, struct error *error)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    if (!text_copy(name.sun_path, sizeof name.sun_path, path))
        return FAIL(error, ERROR_INVALID, "Choose a shorter one with --listen.",
                    "A socket's path has at most %zu bytes, and this has %zu: %s",
                    sizeof name.sun_path - 1, strlen(path), path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return true;
    bool answers = connect(probe, (struct sockaddr *)&name, sizeof name) == 0;
    close(probe);
    return !answers || FAIL(error, ERROR_PRECONDITION, "Stop it, or choose another --listen.",
                            "Another daemon is already listening on %s", path);
}

static grpc_server *create_server(void)
{
    grpc_arg arguments[COUNT_OF(channel_settings)];
    for (size_t i = 0; i < COUNT_OF(channel_settings); i++)
        arguments[i] = (grpc_arg){GRPC_ARG_INTEGER, (char *)channel_settings[i].name,
                                  .value.integer = channel_settings[i].value};
    return grpc_server_create(&(grpc_channel_args){COUNT_OF(arguments), arguments}, NULL);
}

bool listener_open(struct listener *listener, const struct settings *settings,
                   grpc_completion_queue *queue, struct error *error)
{
    char *address = listener->address;
    text_copy(address, sizeof listener->address, settings->listen ? settings->listen : "");
    if (!settings->listen && !default_address(address, sizeof listener->address, error))
        return false;
    bool is_unix = strncmp(address, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0;
    if (is_unix && !check_socket_is_free(address + strlen(UNIX_PREFIX), error))
        return false;
    grpc_server *server = create_server();
    grpc_server_register_completion_queue(server, queue, NULL);
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    /* The socket is born with mode 0600, so there is no moment at which others can open it. */
    mode_t usual = umask(0177);
    int port = grpc_server_add_http2_port(server, address, credentials);
    umask(usual);
    grpc_server_credentials_release(credentials);
    if (port == 0) {
        grpc_server_destroy(server);
        return FAIL(error, ERROR_PRECONDITION,
                    is_unix ? "Check that its directory exists and that you can write to it."
                            : "Check that the host is this machine and that the port is free.",
                    "Cannot listen on %s", address);
    }
    if (!is_unix) {
        strrchr(address, ':')[1] = '\0';
        text_append(address, sizeof listener->address, "%d", port);
    }
    grpc_server_start(server);
    listener->server = server;
    return true;
}
