/* The limits under which gRPC serves one connection, and so the most memory that it can hold for
 * it. That much is taken from the budget before the connection is read. */
#ifndef RECURD_SERVER_TRANSPORT_CONNECTION_LIMITS_H
#define RECURD_SERVER_TRANSPORT_CONNECTION_LIMITS_H

#include "server/system/budget.h"

#include <grpc/grpc.h>

struct connection_limits {
    enum share share;
    int max_calls;
    /* What a client may send on one call before the server reads. It also caps a distant client's
     * rate: about this much for each round trip. */
    int lookahead_bytes;
    int max_message_bytes;
    /* Then the client is told to go, gracefully: calls under way finish, and later ones open a new
     * connection. So idle clients give up their memory, and busy ones take turns. */
    int age_milliseconds;
    bool has_tls;
};

uint64_t connection_bytes(struct connection_limits limits);
/* How many connections with the usual limits the budget has room for. */
uint32_t connection_capacity(const struct host_budget *budget, bool has_tls);

/* Takes the widest limits for which there is room. False if even the overflow pool is full. */
bool connection_limits_take(struct host_budget *budget, bool is_tcp, bool has_tls,
                            struct connection_limits *limits);

/* A gRPC server for that one socket, which it owns from now on. */
grpc_server *connection_serve(struct connection_limits limits, int socket,
                              grpc_completion_queue *queue);

#endif
