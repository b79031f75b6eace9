/* Finds the user behind a uid, by their login name. The name service may be on the network, so it
 * is asked on the thread pool, and its answers are used for a minute.
 *
 * The database remembers which uid holds each name. Another uid with that name may be a new person,
 * so it is refused until the name's work is purged, or it shows a token of that user. */
#ifndef RECURD_SERVER_AUTH_LOGINS_H
#define RECURD_SERVER_AUTH_LOGINS_H

#include "server/auth/users.h"

#include <unistd.h>

/* The thread pool has room for so many. */
#define MAX_LOOKUPS 2

struct logins {
    uv_loop_t *loop;
    struct users *users;
    /* A lookup has ended, so whoever was told to wait asks again. */
    void (*on_lookup)(void *owner);
    void *owner;

    struct lookup {
        uv_work_t work;
        uid_t uid;
        bool is_busy; /* a thread of the pool then owns the rest */
        char name[MAX_USER_NAME_BYTES + 1];
        struct error failure;
    } lookups[MAX_LOOKUPS];
    const struct lookup *failed; /* during `on_lookup` */
};

static inline bool uid_is_admin(uid_t uid)
{
    return uid == 0 || uid == geteuid();
}

/* NULL with ERROR_NONE means: ask again after `on_lookup`. */
struct user *logins_find(struct logins *logins, uid_t uid, struct error *error);

/* For a uid that has shown one of the user's tokens: if it was refused the name, it now holds it.
 */
bool logins_vouch(struct users *users, struct user *user, uid_t uid, struct error *error);
/* The next uid that comes with this name holds it. */
bool logins_release(struct users *users, struct user *user, struct error *error);

#endif
