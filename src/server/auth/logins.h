/* Finds the user behind a uid, by their login name. The name service may be on the network, so it
 * is asked on the thread pool, and its answers are used for a minute. */
#ifndef RECURD_SERVER_AUTH_LOGINS_H
#define RECURD_SERVER_AUTH_LOGINS_H

#include "server/auth/users.h"

/* So that a name service that hangs leaves the pool's other threads to uploads and the database. */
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

/* NULL with ERROR_NONE means: ask again after `on_lookup`. */
struct user *logins_find(struct logins *logins, uid_t uid, struct error *error);

#endif
