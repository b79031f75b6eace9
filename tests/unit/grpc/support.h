/* Experiments on gRPC, over socket pairs within one process. */
#ifndef RECURD_TESTS_GRPC_SUPPORT_H
#define RECURD_TESTS_GRPC_SUPPORT_H

#include "base/util.h"

#include <grpc/credentials.h>
#include <grpc/grpc.h>
#include <grpc/grpc_posix.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>

#include <cmocka.h>

/* For what must happen, and for what must not. */
#define LONG_WAIT_MILLISECONDS 20000
#define SHORT_WAIT_MILLISECONDS 1000

#define LOOKAHEAD_BYTES (64 * KIB)

struct setting {
    const char *name;
    int value;
};

struct server {
    grpc_server *grpc;
    grpc_completion_queue *queue;
};

/* The server's end of a socket pair, and the client's. */
struct pair {
    int socket, client;
};

typedef void socket_giver(grpc_server *server, int socket);

/* With LOOKAHEAD_BYTES, and the setting if it has a name. The caller starts it. */
struct server server_create(struct setting setting);
struct server server_start(struct setting setting);
void server_stop(struct server server);
/* Whether the server's next event comes in time. It must be a success. */
bool server_await(struct server server, int milliseconds);

struct pair pair_open(void);
socket_giver give_plainly;
grpc_channel *channel_over(int socket);
grpc_call *call_start(grpc_channel *channel, grpc_completion_queue *queue);
/* It must have no event left. */
void queue_close(grpc_completion_queue *queue);

/* Has gRPC end a connection, of whose socket a duplicate stays open. */
bool can_client_write_after_end(socket_giver *give);
/* What a client can send on a stream that the server does not read, up to 2 MiB. */
size_t bytes_buffered_unread(struct setting setting);

/* These need a process in which gRPC has not yet run, and so make their own. Each calls the
 * function, unless that is NULL, at the point where the daemon would. */
struct thread_memory {
    size_t stack_bytes; /* of one of gRPC's threads */
    size_t arenas;
};
struct thread_memory measure_thread_memory(void (*before)(void));
/* What stays resident once 64 MiB that were buffered have been freed. */
size_t bytes_retained(void (*before)(void), void (*after)(void));
/* What gRPC writes to standard error when it is given a bad certificate. */
size_t bytes_logged(void (*before)(void));

/* The setup and teardown of a test that uses gRPC in this process. Those come last. */
int start_grpc(void **state);
int stop_grpc(void **state);
#define WITH_GRPC(test) cmocka_unit_test_setup_teardown(test, start_grpc, stop_grpc)

#endif
