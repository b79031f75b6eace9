#include "worker/streams/cancellation.h"

#include <stdlib.h>

#define IN_USE_MICROSECONDS 60000000

static bool is_in_use(const struct loaded_workspace *loaded)
{
    return loaded->runner || monotonic_microseconds() < loaded->used_at + IN_USE_MICROSECONDS;
}

bool cancellation_set(struct loaded_workspace *loaded, const struct error *reason,
                      struct error *error)
{
    if (!loaded || !is_in_use(loaded))
        return FAIL(error, ERROR_PRECONDITION, "\"recurd top\" shows what is running.",
                    "Nothing has run on that workspace in the last minute");
    if (!loaded->cancellation && !(loaded->cancellation = malloc(sizeof *reason)))
        return FAIL_OUT_OF_MEMORY(error);
    *loaded->cancellation = *reason;
    return true;
}

void cancellation_drop_if_stale(struct loaded_workspace *loaded)
{
    if (loaded->cancellation && !is_in_use(loaded))
        cancellation_take(loaded, &(struct error){0});
}

bool cancellation_take(struct loaded_workspace *loaded, struct error *reason)
{
    if (!loaded->cancellation)
        return false;
    *reason = *loaded->cancellation;
    free(loaded->cancellation);
    loaded->cancellation = NULL;
    return true;
}
