/* Brings calls to their handlers. Each is matched with its method, its caller is identified, and it
 * waits for admission; call.c then reads its first message and starts the handler. */
#ifndef RECURD_SERVER_TRANSPORT_DISPATCH_H
#define RECURD_SERVER_TRANSPORT_DISPATCH_H

#include "server/transport/call.h"

/* NULL if the daemon has none with that path. */
const struct method *dispatch_find_method(const struct calls *calls, grpc_slice path);
/* Waits for one more call on the connection. */
void dispatch_accept(struct calls *calls, struct connection *connection);

/* After a login has been looked up. */
void dispatch_identify_waiting(struct calls *calls);
/* Ends the calls whose tokens have expired or have left the --tokens file, and those that have
 * waited too long for the name service. */
void dispatch_check_callers(struct calls *calls);
/* Ends those that have not been admitted, and tells the handlers of the rest. */
void dispatch_shut_down(struct calls *calls);
/* False if no call has given out that ticket. Otherwise that call owns the socket. */
bool dispatch_ticket(struct calls *calls, const char *ticket, int socket);

#endif
