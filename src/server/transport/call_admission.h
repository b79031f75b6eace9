/* Decides when a call's first message is read: not before there is room for all that the call can
 * hold. Until then it waits its turn, and gRPC's flow control holds its client back. */
#ifndef RECURD_SERVER_TRANSPORT_CALL_ADMISSION_H
#define RECURD_SERVER_TRANSPORT_CALL_ADMISSION_H

#include "server/transport/call.h"

/* Admits the call, queues it or refuses it. */
void admission_enter(struct call *call);
/* Gives back the call's room, and admits those that were waiting for it. */
void admission_leave(struct call *call);
/* For a stream: takes up to `most` more units, while they are a small part of what is free.
 * Returns how many. */
uint32_t admission_take_extra(struct call *call, size_t unit_bytes, uint32_t most);

/* Admits what can be, and ends calls that have waited too long or whose clients have stalled. */
void admission_watch(struct server *server);

#endif
