/* Who a call comes from: the holder of its token, or else the user at the other end of its unix
 * socket. docs/security.md has the rules. */
#ifndef RECURD_SERVER_AUTH_IDENTITY_H
#define RECURD_SERVER_AUTH_IDENTITY_H

#include "server/auth/users.h"

struct call;
struct server;

struct caller {
    struct user *user; /* NULL for a method that is open to all */
    bool is_admin;
    bool is_local;        /* known by uid */
    int64_t token_number; /* 0 without one, and negative for one of --tokens */
    double expires_at;    /* 0 for never */
};

/* Sets the call's caller. */
bool identify(struct call *call, struct error *error);

bool caller_may_touch(const struct caller *caller, uint32_t owner);
/* The owner of an id that the caller may touch; the caller, if the daemon knows no such user. */
struct user *caller_find_owner(struct server *server, const struct caller *caller, const char *id);
/* `what` completes "Only an admin can". */
bool caller_require_admin(const struct caller *caller, const char *what, struct error *error);
/* The user whom a request names, which is the caller if the name is empty. */
struct user *caller_choose_user(const struct call *call, const char *name, struct error *error);

#endif
