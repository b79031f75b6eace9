/* One attempt at an exchange, as a gRPC call. Each function blocks. */
#ifndef RECURD_C_OVER_GRPC_H
#define RECURD_C_OVER_GRPC_H

#include "c/exchange_state.h"

/* Sends the first request, and returns the first response or fails. Sets `never_sent` if the call
 * is known not to have reached a daemon. */
ProtobufCMessage *over_grpc_open(struct exchange *exchange, const ProtobufCMessage *request,
                                 bool *never_sent);
bool over_grpc_write(struct exchange *exchange, const ProtobufCMessage *request);
void over_grpc_stop_writing(struct exchange *exchange);
ProtobufCMessage *over_grpc_read(struct exchange *exchange);
/* Does nothing if the call has ended. */
void over_grpc_cancel(struct exchange *exchange);

#endif
