/* Which daemon to call, and how gRPC writes that. */
#ifndef RECURD_C_ADDRESS_H
#define RECURD_C_ADDRESS_H

#include "c/failure.h"

#define MAX_ADDRESS_BYTES 300
#define INSECURE_SCHEME "insecure://"

struct address {
    char text[MAX_ADDRESS_BYTES];
    char target[3 * MAX_ADDRESS_BYTES];
    char path[MAX_ADDRESS_BYTES]; /* of a unix socket */
    bool is_unix, is_local, asks_for_tls;
    bool is_insecure;    /* the user accepts that a token crosses the network as plain text */
    bool is_last_resort; /* none was given, and this user has no daemon */
};

/* `text` may be NULL for this machine's daemon. */
bool address_choose(struct address *address, const char *text, struct recurd_error **error);
/* Whether `text` spells the same socket, or the same host and port. No name is looked up. */
bool address_is(const struct address *address, const char *text);

#endif
