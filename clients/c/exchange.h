/* One call of any kind, over gRPC or a link, a blocking operation at a time. */
#ifndef RECURD_C_EXCHANGE_H
#define RECURD_C_EXCHANGE_H

#include "c/exchange_state.h"

/* The protocol's limit, and what that leaves for a message's fields beside their framing. */
#define MAX_REQUEST_BYTES (512 * KIB)
#define MAX_PAYLOAD_BYTES (MAX_REQUEST_BYTES - 64)

/* For the method of the program's service that takes this request. */
void exchange_prepare(struct exchange *exchange, const struct recurd_connection *connection,
                      const ProtobufCMessage *request);

/* Each of these does nothing after a failure. Responses are freed with recurd_free. */

/* Sends the request until it is answered, and returns the first response. */
ProtobufCMessage *exchange_open(struct exchange *exchange, const ProtobufCMessage *request);
/* False if the call has ended: reading to its end then finds out why. */
bool exchange_write(struct exchange *exchange, const ProtobufCMessage *request);
/* Only for an exchange that has a link. The data follows the request in its slot. */
bool exchange_write_attached(struct exchange *exchange, const ProtobufCMessage *request,
                             ProtobufCBinaryData attached);
void exchange_stop_writing(struct exchange *exchange);
/* NULL when the call has ended, well or badly. */
ProtobufCMessage *exchange_read(struct exchange *exchange);
/* Lends a response to the receiver, if there is one, and frees it. */
void exchange_deliver(struct exchange *exchange, ProtobufCMessage *response,
                      recurd_receiver *receiver, void *context);

/* False after a failure, of which the caller gets a copy. */
bool exchange_check(const struct exchange *exchange, struct recurd_error **error);
/* Cancels the call if it has not ended, and returns what exchange_check would have. */
bool exchange_close(struct exchange *exchange, struct recurd_error **error);

#endif
