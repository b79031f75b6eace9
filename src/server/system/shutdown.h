/* What a call is told once the daemon has begun to stop. */
#ifndef RECURD_SERVER_SYSTEM_SHUTDOWN_H
#define RECURD_SERVER_SYSTEM_SHUTDOWN_H

#include "base/error.h"

static inline bool fail_as_shutting_down(struct error *error)
{
    return FAIL(error, ERROR_UNAVAILABLE, "Try again when it has been started again.",
                "The daemon is shutting down");
}

#endif
