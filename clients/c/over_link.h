/* One attempt at an exchange, on a link. Each function blocks. */
#ifndef RECURD_C_OVER_LINK_H
#define RECURD_C_OVER_LINK_H

#include "c/exchange_state.h"

/* Sends the first request on a link, if the call can have one, and returns the first response.
 * Otherwise the call has either failed, or not begun and is left to gRPC. */
ProtobufCMessage *over_link_open(struct exchange *exchange, const ProtobufCMessage *request);

/* These are for an exchange that has a link, which it loses when its call ends. */
bool over_link_write(struct exchange *exchange, const ProtobufCMessage *request,
                     ProtobufCBinaryData attached);
void over_link_stop_writing(struct exchange *exchange);
ProtobufCMessage *over_link_read(struct exchange *exchange);

/* Does nothing if it has no link. */
void over_link_cancel(struct exchange *exchange);

#endif
