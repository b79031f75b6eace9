/* Decides when a call's first message is read: not before there is room for all that the call can
 * hold. Until then it waits in a queue, and gRPC's flow control holds its client back.
 *
 * The budget has fixed shares for calls and for streams (budget.h). An admitted call is charged
 *
 *     2 * MAX_MESSAGE_BYTES + method->stream_bytes
 *
 * to its share until it ends, whatever it really sends, so no client can make the server exceed
 * the budget. A reserved method is charged nothing: its connection has paid for one such request at
 * a time, so status, health and cancelling work when all else is full. fair_calls.h orders the
 * queue. A call that has waited for 5 s is refused with the reason, and its client tries again. */
#ifndef RECURD_SERVER_TRANSPORT_CALL_ADMISSION_H
#define RECURD_SERVER_TRANSPORT_CALL_ADMISSION_H

#include "server/transport/call.h"

/* Admits the call, queues it or refuses it. */
void admission_enter(struct call *call);
/* Admits the waiting calls for which there is room now. */
void admission_admit_waiting(struct calls *calls);
/* For a stream: takes up to `most` more units, while they are a small part of what is free.
 * Returns how many. */
uint32_t admission_take_extra(struct call *call, size_t unit_bytes, uint32_t most);

/* Admits what can be, and ends calls that have waited too long or whose clients have stalled. */
void admission_watch(struct calls *calls);

/* Whether clients are waiting for what others hold. */
bool admission_is_contended(const struct calls *calls);
/* Whether an optional call should end as soon as it can. */
bool admission_wants_room_of(const struct call *call);
uint32_t admission_count_waiting(const struct calls *calls);
uint64_t admission_streams_held(const struct calls *calls, const struct user *user);

#endif
