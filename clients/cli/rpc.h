/* One call to a running daemon, for the subcommands that report on it. */
#ifndef RECURD_CLI_RPC_H
#define RECURD_CLI_RPC_H

#include "wire/messages.h"

/* `address` may be NULL for RECURD_ADDRESS, or else this user's daemon. The response is in `pool`.
 */
void *rpc_call(const char *address, const char *method, const void *request,
               const ProtobufCMessageDescriptor *response_type, struct pool *pool,
               struct error *error);

#endif
