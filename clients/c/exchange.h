/* One gRPC call of any kind, a blocking operation at a time. */
#ifndef RECURD_C_EXCHANGE_H
#define RECURD_C_EXCHANGE_H

#include "base/util.h"
#include "c/connection.h"

/* The protocol's limit, and what that leaves for a message's fields beside their framing. */
#define MAX_REQUEST_BYTES (512 * KIB)
#define MAX_PAYLOAD_BYTES (MAX_REQUEST_BYTES - 64)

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
    double started_at, asked_at;
    struct recurd_error *failure; /* the first; exchange_close frees it */
};

/* For the method of the program's service that takes this request. */
void exchange_prepare(struct exchange *exchange, const struct recurd_connection *connection,
                      const ProtobufCMessage *request);

/* Each of these does nothing after a failure. Responses are freed with recurd_free. */

/* Sends the request until it is answered, and returns the first response. */
ProtobufCMessage *exchange_open(struct exchange *exchange, const ProtobufCMessage *request);
/* False if the call has ended: reading to its end then finds out why. */
bool exchange_write(struct exchange *exchange, const ProtobufCMessage *request);
void exchange_stop_writing(struct exchange *exchange);
/* NULL when the call has ended, well or badly. */
ProtobufCMessage *exchange_read(struct exchange *exchange);
/* Lends a response to the receiver, if there is one, and frees it. */
void exchange_deliver(struct exchange *exchange, ProtobufCMessage *response,
                      recurd_receiver *receiver, void *context);
/* Ends the call, and takes `failure`. */
void exchange_fail(struct exchange *exchange, struct recurd_error *failure);
/* For a call that ended well but too soon, or sent what it should not have. */
void exchange_fail_as_foreign(struct exchange *exchange, const char *what);

/* False after a failure, of which the caller gets a copy. */
bool exchange_check(const struct exchange *exchange, struct recurd_error **error);
/* Cancels the call if it has not ended, and returns what exchange_check would have. */
bool exchange_close(struct exchange *exchange, struct recurd_error **error);

#endif
