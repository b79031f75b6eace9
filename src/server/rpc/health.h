#ifndef RECURD_SERVER_RPC_HEALTH_H
#define RECURD_SERVER_RPC_HEALTH_H

#include "server/storage/state_directory.h"

/* False if the state directory has been removed or replaced, lacks a part, or is read-only. A full
 * disk passes: deleting must still work there. */
bool health_has_state(const struct state_directory *state);

#endif
