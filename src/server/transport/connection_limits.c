#include "server/transport/connection_limits.h"

#include "server/transport/grpc_workarounds.h"
#include "server/transport/tls_relay.h"
#include "wire/messages.h"

#define MAX_METADATA_BYTES (16 * KIB)
/* gRPC's objects for a connection, and for a call with its metadata. */
#define CONNECTION_OVERHEAD_BYTES (96 * KIB)
#define CALL_OVERHEAD_BYTES (16 * KIB + MAX_METADATA_BYTES)
#define CONTENDED_AGE_MILLISECONDS 2000

static const struct connection_limits overflow = {SHARE_OVERFLOW, 2, 16 * KIB, 8 * KIB,
                                                  .age_milliseconds = 200};
static const struct connection_limits usual = {SHARE_CONNECTIONS, 16, 64 * KIB, MAX_MESSAGE_BYTES,
                                               .age_milliseconds = 60000};
static const struct connection_limits wide = {SHARE_CONNECTIONS, 16, MIB, MAX_MESSAGE_BYTES,
                                              .age_milliseconds = 60000};

/* Beside its calls, a connection has one reserved call's request, and the buffers that the kernel
 * and gRPC keep for it. Those grow to the largest burst, which is a message and the lookahead. */
uint64_t connection_bytes(struct connection_limits limits)
{
    uint64_t burst = (uint64_t)limits.max_message_bytes + limits.lookahead_bytes;
    return CONNECTION_OVERHEAD_BYTES +
           limits.max_calls * (CALL_OVERHEAD_BYTES + limits.lookahead_bytes) +
           limits.max_message_bytes + burst + burst / 2 + (limits.has_tls ? TLS_RELAY_BYTES : 0);
}

static struct connection_limits with_tls(struct connection_limits limits, bool has_tls)
{
    limits.has_tls = has_tls;
    return limits;
}

uint32_t connection_capacity(const struct host_budget *budget, bool has_tls)
{
    return (uint32_t)(budget->share_limit[SHARE_CONNECTIONS] /
                      connection_bytes(with_tls(usual, has_tls)));
}

bool connection_limits_take(struct host_budget *budget, bool is_tcp, bool has_tls,
                            struct connection_limits *limits)
{
    uint64_t free_bytes = share_free_bytes(budget, SHARE_CONNECTIONS);
    bool contended =
        free_bytes < connection_bytes(usual) + budget->share_limit[SHARE_CONNECTIONS] / 2;
    bool is_wide = is_tcp && !contended && connection_bytes(wide) <= free_bytes / 4;
    *limits = with_tls(is_wide ? wide : usual, has_tls);
    if (contended)
        limits->age_milliseconds = CONTENDED_AGE_MILLISECONDS;
    if (budget_is_short(budget) || connection_bytes(*limits) > free_bytes)
        *limits = with_tls(overflow, has_tls);
    return share_take(budget, limits->share, connection_bytes(*limits));
}

grpc_server *connection_serve(struct connection_limits limits, int socket,
                              grpc_completion_queue *queue)
{
    const struct {
        const char *name;
        int value;
    } settings[] = {
        {"grpc.max_concurrent_streams", limits.max_calls},
        {"grpc.http2.lookahead_bytes", limits.lookahead_bytes},
        {"grpc.max_receive_message_length", limits.max_message_bytes},
        {"grpc.max_connection_age_ms", limits.age_milliseconds},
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
