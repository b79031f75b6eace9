/* Fair shares of the room for connections, calls and streams. A user may take what nobody else
 * wants, and gives it back when someone does.
 *
 * Room that comes free goes to the waiting user who holds least. If another holds at least two
 * more, one of that user's is ended for it. A user who holds none gets a turn after a second in any
 * case. The client of what is ended is told that it fits later, and loses nothing by trying again.
 */
#ifndef RECURD_SERVER_TRANSPORT_FAIR_CALLS_H
#define RECURD_SERVER_TRANSPORT_FAIR_CALLS_H

#include "server/transport/call.h"

/* The waiting call that is to be admitted next, or NULL. */
struct call *fair_next_call(struct calls *calls, enum share share);
/* Makes room for those that could not be admitted. */
void fair_preempt_calls(struct calls *calls);

/* For a call that has arrived and has been identified. It may evict a connection, its own included.
 */
void fair_note_call(struct call *call);

#endif
