/* Finds who a call comes from: the holder of its token, or else the user at the other end of its
 * unix socket. docs/security.md has the rules. */
#ifndef RECURD_SERVER_AUTH_IDENTITY_H
#define RECURD_SERVER_AUTH_IDENTITY_H

#include "server/auth/caller.h"
#include "server/auth/logins.h"

/* All that a call has to show. */
struct credentials {
    const char *authorization; /* the header, not terminated; NULL without one */
    size_t authorization_bytes;
    int unix_socket;            /* -1 over TCP */
    const char *certified_name; /* under mutual TLS; otherwise empty */
};

/* False with ERROR_NONE means: ask again after the logins' `on_lookup`. */
bool identify(struct logins *logins, const struct credentials *credentials, struct caller *caller,
              struct error *error);

#endif
