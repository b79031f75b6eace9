/* Brings calls to their handlers. Each is matched with its method, its caller is identified, and it
 * waits for admission; call.c then reads its first message and starts the handler. */
#ifndef RECURD_SERVER_TRANSPORT_DISPATCH_H
#define RECURD_SERVER_TRANSPORT_DISPATCH_H

#include "server/transport/call.h"

/* Waits for one more call on the connection. */
void dispatch_accept(struct calls *calls, struct connection *connection);

/* Ends the calls whose tokens have expired, or have left the --tokens file. */
void dispatch_recheck_tokens(struct calls *calls);
/* Ends those that have not been admitted, and tells the handlers of the rest. */
void dispatch_shut_down(struct calls *calls);

#endif
