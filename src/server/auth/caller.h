/* The user behind a call, and what they may do. */
#ifndef RECURD_SERVER_AUTH_CALLER_H
#define RECURD_SERVER_AUTH_CALLER_H

#include "server/auth/users.h"

struct caller {
    struct user *user; /* NULL for a method that is open to all */
    bool is_admin;
    bool is_local;        /* known by uid */
    int64_t token_number; /* 0 without one, and negative for one of --tokens */
    double expires_at;    /* 0 for never */
};

bool caller_may_touch(const struct caller *caller, uint32_t owner);
/* The owner of an id that the caller may touch; the caller, if the daemon knows no such user. */
struct user *caller_find_owner(const struct caller *caller, struct users *users, const char *id);
/* `what` completes "Only an admin can". */
bool caller_require_admin(const struct caller *caller, const char *what, struct error *error);
/* The user whom a request names, which is the caller if the name is empty. */
struct user *caller_choose_user(const struct caller *caller, struct users *users, const char *name,
                                struct error *error);

#endif
