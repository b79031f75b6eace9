/* What a call has, over gRPC and over a link alike: its failure, and how long it may wait. */
#ifndef RECURD_C_EXCHANGE_STATE_H
#define RECURD_C_EXCHANGE_STATE_H

#include "base/util.h"
#include "c/connection.h"

/* How often a wait asks whether to go on. */
#define ASKING_SECONDS 0.1

struct exchange {
    const struct recurd_connection *connection;
    char path[128];
    const ProtobufCMessageDescriptor *response_type;
    bool sends_more; /* than its first request */
    bool is_anonymous;
    double timeout_seconds; /* 0 for none */
    char reason[512];       /* why it waits, if the daemon has said */

    grpc_completion_queue *queue;
    grpc_call *call; /* NULL once it has ended */
    grpc_metadata_array headers;
    bool has_headers;
    struct kept_link *link; /* in place of `call` */
    bool was_given_up;      /* for lack of time or patience */
    double started_at, asked_at;
    struct recurd_error *failure; /* the first; exchange_close frees it */
};

static inline double monotonic_seconds(void)
{
    return (double)monotonic_microseconds() / 1e6;
}

/* Ends the call, and takes `failure`. */
void exchange_fail(struct exchange *exchange, struct recurd_error *failure);
/* For a call that ended well but too soon, or sent what it should not have. */
void exchange_fail_as_foreign(struct exchange *exchange, const char *what);

/* NULL to go on waiting, or else why not: time or the program's patience has run out. */
struct recurd_error *exchange_ask_to_go_on(struct exchange *exchange);
/* Asks that, and fails the call if so. False after any failure. */
bool exchange_goes_on(struct exchange *exchange);

ProtobufCMessage *exchange_unpack(struct exchange *exchange, ProtobufCBinaryData response);

#endif
