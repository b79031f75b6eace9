#include "server/auth/logins.h"

#include <errno.h>
#include <pwd.h>
#include <string.h>

/* A uid may be given to someone else while the daemon runs. */
#define EXPIRY_MICROSECONDS (UINT64_C(60) * 1000000)
/* Sooner, so that a user who keeps calling never waits for the name service. */
#define REFRESH_MICROSECONDS (EXPIRY_MICROSECONDS / 2)

/* A container's users often have no names. A lookup that fails is not taken for that: it would
 * part a user from their work. */
static void look_up(uv_work_t *work)
{
    struct lookup *lookup = (struct lookup *)work;
    char strings[16 * KIB];
    struct passwd entry, *found = NULL;
    int status = getpwuid_r(lookup->uid, &entry, strings, sizeof strings, &found);
    if (status != 0 && status != ENOENT && status != ESRCH)
        error_set(&lookup->failure, ERROR_UNAVAILABLE, "Check the machine's name service.",
                  "Cannot look up user %u: %s", (unsigned)lookup->uid, strerror(status));
    else if (!found || !text_copy(lookup->name, sizeof lookup->name, entry.pw_name) ||
             !text_is_printable(lookup->name))
        snprintf(lookup->name, sizeof lookup->name, "%u", (unsigned)lookup->uid);
}

static struct user *last_known(struct users *users, uid_t uid)
{
    for (struct user *user = users->users; user < users->users + users->count; user++)
        if (user->uid_checked_at && user->uid == uid)
            return user;
    return NULL;
}

static bool store_holder(struct users *users, struct user *user, uid_t uid, struct error *error)
{
    if (!database_run_urgently(users->database, "INSERT OR REPLACE INTO login_uids VALUES (?, ?)",
                               SQL_VALUES(SQL_INTEGER(user->number), SQL_INTEGER(uid)), error))
        return false;
    user->refused_uid = 0;
    return true;
}

/* An admin can reach everyone's work anyway. */
static bool claim_name(struct users *users, struct user *user, uid_t uid, struct error *error)
{
    int64_t holder;
    if (uid_is_admin(uid))
        return true;
    if (!database_integer(users->database, "SELECT uid FROM login_uids WHERE user = ?",
                          SQL_VALUES(SQL_INTEGER(user->number)), &holder, error))
        return false;
    if (holder == 0 || holder == uid)
        return holder == uid || store_holder(users, user, uid, error);
    user->refused_uid = uid;
    return FAIL(
        error, ERROR_PERMISSION,
        "For a new person, an admin runs \"recurd purge NAME\". If it is your work, have an admin "
        "run \"recurd token create NAME\", and make one call with that token in RECURD_TOKEN.",
        "The daemon knows \"%s\" as uid %u, and you have that name with uid %u", user->name,
        (unsigned)holder, (unsigned)uid);
}

bool logins_vouch(struct users *users, struct user *user, uid_t uid, struct error *error)
{
    if (uid == 0 || uid != user->refused_uid)
        return true;
    user->uid_checked_at = 0;
    return store_holder(users, user, uid, error);
}

bool logins_release(struct users *users, struct user *user, struct error *error)
{
    user->uid_checked_at = 0;
    return database_run_urgently(users->database, "DELETE FROM login_uids WHERE user = ?",
                                 SQL_VALUES(SQL_INTEGER(user->number)), error);
}

static bool enter(struct users *users, const struct lookup *lookup, struct error *error)
{
    struct user *earlier = last_known(users, lookup->uid);
    if (earlier)
        earlier->uid_checked_at = 0;
    struct user *user = users_enter(users, lookup->name, error);
    if (!user || !claim_name(users, user, lookup->uid, error))
        return false;
    user->uid = lookup->uid;
    user->uid_checked_at = monotonic_microseconds();
    return true;
}

static void looked_up(uv_work_t *work, int status)
{
    (void)status;
    struct logins *logins = work->data;
    /* A copy, since the callback may start another lookup in its place. */
    struct lookup ended = *(struct lookup *)work;
    ((struct lookup *)work)->is_busy = false;
    if (ended.failure.code != ERROR_NONE || !enter(logins->users, &ended, &ended.failure))
        logins->failed = &ended;
    logins->on_lookup(logins->owner);
    logins->failed = NULL;
}

static void start_lookup(struct logins *logins, uid_t uid)
{
    struct lookup *unused = NULL;
    for (struct lookup *at = logins->lookups; at < logins->lookups + MAX_LOOKUPS; at++) {
        if (at->is_busy && at->uid == uid)
            return;
        if (!at->is_busy)
            unused = at;
    }
    if (!unused)
        return;
    *unused = (struct lookup){.work.data = logins, .uid = uid, .is_busy = true};
    uv_queue_work(logins->loop, &unused->work, look_up, looked_up);
}

struct user *logins_find(struct logins *logins, uid_t uid, struct error *error)
{
    if (logins->failed && logins->failed->uid == uid) {
        *error = logins->failed->failure;
        return NULL;
    }
    struct user *user = last_known(logins->users, uid);
    uint64_t age = user ? monotonic_microseconds() - user->uid_checked_at : UINT64_MAX;
    if (age >= REFRESH_MICROSECONDS)
        start_lookup(logins, uid);
    error->code = ERROR_NONE;
    return age < EXPIRY_MICROSECONDS ? user : NULL;
}
