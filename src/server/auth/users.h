/* Everyone who has used the daemon. A user's number starts the id of each of their workspaces and
 * jobs, and the name of each of their files, so ownership needs no other record. */
#ifndef RECURD_SERVER_AUTH_USERS_H
#define RECURD_SERVER_AUTH_USERS_H

#include "server/storage/database.h"

#define MAX_USERS 4096
#define MAX_USER_NAME_BYTES 64

/* Stays in place for as long as the daemon runs. */
struct user {
    uint32_t number;
    char name[MAX_USER_NAME_BYTES + 1];
    uid_t uid;
    uint64_t uid_checked_at; /* monotonic microseconds; 0 if no uid has had this name */
    uid_t refused_uid;       /* the last that had this name and was not its holder, or 0 */
    double unsaved_seconds;  /* of device time */
    /* As of the last count of each. */
    uint64_t disk_bytes;
    uint32_t running_jobs, queued_jobs, workspaces, connections, calls;
    bool has_starting_job;
};

struct users {
    const struct settings *settings;
    struct database *database;
    size_t count;
    struct user users[MAX_USERS]; /* in the order in which they came */
};

bool users_open(struct users *users, const struct settings *settings, struct database *database,
                struct error *error);

/* NULL if there is none. */
struct user *users_find(struct users *users, const char *name);
struct user *users_find_number(struct users *users, uint32_t number);
/* Adds a user who is new. */
struct user *users_enter(struct users *users, const char *name, struct error *error);

static inline struct quota quota_of(const struct users *users, const struct user *user)
{
    return settings_quota(users->settings, user->name);
}

/* Adds each user's unsaved device time to today's. What cannot be written is kept for next time. */
void users_save_device_time(struct users *users);
/* Over today and the days before it, or all of them for 0. */
bool users_device_seconds(struct users *users, const struct user *user, uint32_t days,
                          double *seconds, struct error *error);

#endif
