/* Nothing here changes after recurd_connect, which is why threads can share it. The links have a
 * lock. */
#ifndef RECURD_C_CONNECTION_H
#define RECURD_C_CONNECTION_H

#include "c/address.h"

#include <grpc/grpc.h>

#define MAX_TOKEN_BYTES 1024

struct recurd_connection {
    const ProtobufCServiceDescriptor *service; /* the program's, whose messages may not be ours */
    struct address address;
    bool uses_tls;
    char authorization[sizeof "Bearer " + MAX_TOKEN_BYTES]; /* empty without a token */
    double connect_seconds, timeout_seconds;
    bool (*keep_waiting)(const char *reason, void *context);
    void *context;
    grpc_channel *channel;
    struct kept_links *links; /* NULL if it uses none */
};

#endif
