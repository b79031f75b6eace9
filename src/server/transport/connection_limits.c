#include "server/server.h"

#include "server/transport/grpc_workarounds.h"

#define MAX_METADATA_BYTES (16 * KIB)
/* gRPC's objects for a connection, and for a call with its metadata. */
#define CONNECTION_OVERHEAD_BYTES (96 * KIB)
#define CALL_OVERHEAD_BYTES (16 * KIB + MAX_METADATA_BYTES)
#define CROWDED_AGE_MILLISECONDS 2000

static const struct seat lobby = {SHARE_LOBBY, 2, 16 * KIB, 8 * KIB, .age_milliseconds = 200};
static const struct seat usual = {SHARE_CONNECTIONS, 16, 64 * KIB, MAX_MESSAGE_BYTES,
                                  .age_milliseconds = 60000};
static const struct seat wide = {SHARE_CONNECTIONS, 16, MIB, MAX_MESSAGE_BYTES,
                                 .age_milliseconds = 60000};

/* Beside its calls, a connection has one reserved call's request, and the buffers that the kernel
 * and gRPC keep for it. Those grow to the largest burst, which is a message and the lookahead. */
uint64_t seat_bytes(struct seat seat)
{
    uint64_t burst = (uint64_t)seat.max_message_bytes + seat.lookahead_bytes;
    return CONNECTION_OVERHEAD_BYTES +
           seat.max_calls * (CALL_OVERHEAD_BYTES + seat.lookahead_bytes) + seat.max_message_bytes +
           burst + burst / 2 + (seat.has_tls ? TLS_RELAY_BYTES : 0);
}

static struct seat with_tls(struct seat seat, bool has_tls)
{
    seat.has_tls = has_tls;
    return seat;
}

uint32_t seat_count(const struct server *server)
{
    return (uint32_t)(server->budget.share_limit[SHARE_CONNECTIONS] /
                      seat_bytes(with_tls(usual, server->listeners.tls)));
}

bool seat_take(struct server *server, bool is_tcp, struct seat *seat)
{
    bool has_tls = is_tcp && server->listeners.tls;
    uint64_t free_bytes = share_free_bytes(server, SHARE_CONNECTIONS);
    bool crowded =
        free_bytes < seat_bytes(usual) + server->budget.share_limit[SHARE_CONNECTIONS] / 2;
    bool is_wide = is_tcp && !crowded && seat_bytes(wide) <= free_bytes / 4;
    *seat = with_tls(is_wide ? wide : usual, has_tls);
    if (crowded)
        seat->age_milliseconds = CROWDED_AGE_MILLISECONDS;
    if (server->budget.shortage.code != ERROR_NONE || seat_bytes(*seat) > free_bytes)
        *seat = with_tls(lobby, has_tls);
    return share_take(server, seat->share, seat_bytes(*seat));
}

grpc_server *seat_serve(struct seat seat, int socket, grpc_completion_queue *queue)
{
    const struct {
        const char *name;
        int value;
    } settings[] = {
        {"grpc.max_concurrent_streams", seat.max_calls},
        {"grpc.http2.lookahead_bytes", seat.lookahead_bytes},
        {"grpc.max_receive_message_length", seat.max_message_bytes},
        {"grpc.max_connection_age_ms", seat.age_milliseconds},
        WORKAROUND_FIXED_WINDOWS,
        {"grpc.max_metadata_size", MAX_METADATA_BYTES / 2},
        {"grpc.absolute_max_metadata_size", MAX_METADATA_BYTES},
        /* Identity only: a small compressed message can inflate a thousandfold. */
        {"grpc.compression_enabled_algorithms_bitset", 1},
        {"grpc.per_message_decompression", 0},
        /* Pings find dead peers, and clients may send their own. */
        {"grpc.keepalive_time_ms", 30000},
        {"grpc.keepalive_timeout_ms", 20000},
        {"grpc.keepalive_permit_without_calls", 1},
        {"grpc.http2.max_pings_without_data", 0},
        {"grpc.http2.min_ping_interval_without_data_ms", 5000},
        {"grpc.enable_channelz", 0},
    };
    grpc_arg arguments[COUNT_OF(settings)];
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        arguments[i] = (grpc_arg){GRPC_ARG_INTEGER, (char *)settings[i].name,
                                  .value.integer = settings[i].value};
    grpc_server *served =
        grpc_server_create(&(grpc_channel_args){COUNT_OF(arguments), arguments}, NULL);
    grpc_server_register_completion_queue(served, queue, NULL);
    grpc_server_start(served);
    workaround_serve_socket(served, socket);
    return served;
}
