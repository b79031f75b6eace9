/* The gRPC server, with the settings that bound its memory, on its address. */
#ifndef RECURD_SERVER_LISTENER_H
#define RECURD_SERVER_LISTENER_H

#include "server/settings.h"

#include <grpc/grpc.h>

/* What a client may send on one call before the server reads. It also caps a distant client's
 * rate: this much for each round trip. */
#define LOOKAHEAD_BYTES MIB
#define MAX_CONNECTIONS 256

struct listener {
    grpc_server *server;
    char address[PATH_MAX]; /* as a client would give it, with the port that was chosen */
};

/* Starts serving. On failure there is nothing to close. */
bool listener_open(struct listener *listener, const struct settings *settings,
                   grpc_completion_queue *queue, struct error *error);

#endif
