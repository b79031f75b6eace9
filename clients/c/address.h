/* Which daemon to call, and how gRPC writes that. */
#ifndef RECURD_C_ADDRESS_H
#define RECURD_C_ADDRESS_H

#include "c/failure.h"

#define MAX_ADDRESS_BYTES 300

struct address {
    char text[MAX_ADDRESS_BYTES];
    char target[3 * MAX_ADDRESS_BYTES];
    bool is_unix, is_local, asks_for_tls;
    bool is_last_resort; /* none was given, and this user has no daemon */
};

/* `text` may be NULL for this machine's daemon. */
bool address_choose(struct address *address, const char *text, struct recurd_error **error);

#endif
