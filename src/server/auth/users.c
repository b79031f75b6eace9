#include "server/auth/users.h"
#include "server/config/sha256.h"

#include <string.h>

#define DAY_SECONDS 86400

static struct user *add(struct users *users, const char *name, uint32_t number)
{
    struct user *user = &users->users[users->count++];
    *user = (struct user){.number = number};
    text_copy(user->name, sizeof user->name, name);
    return user;
}

bool users_open(struct users *users, const struct settings *settings, struct database *database,
                struct error *error)
{
    users->settings = settings;
    users->database = database;
    struct query query =
        database_query(database, "SELECT name, number FROM users ORDER BY rowid", NULL);
    while (users->count < MAX_USERS && query_next(&query))
        add(users, query_text(&query, 0), (uint32_t)query_integer(&query, 1));
    return query_end(&query, error);
}

struct user *users_find(struct users *users, const char *name)
{
    for (struct user *user = users->users; user < users->users + users->count; user++)
        if (strcmp(user->name, name) == 0)
            return user;
    return NULL;
}

struct user *users_find_number(struct users *users, uint32_t number)
{
    for (struct user *user = users->users; user < users->users + users->count; user++)
        if (user->number == number)
            return user;
    return NULL;
}

/* Made from the name, so that files keep their owners even if the database is lost. */
static uint32_t number_for(struct users *users, const uint8_t *digest)
{
    uint32_t number;
    memcpy(&number, digest, sizeof number);
    while (number == NO_OWNER || users_find_number(users, number))
        number++;
    return number;
}

struct user *users_enter(struct users *users, const char *name, struct error *error)
{
    struct user *user = users_find(users, name);
    if (user)
        return user;
    if (users->count == MAX_USERS) {
        error_set(error, ERROR_EXHAUSTED, "Use the name of a user that it knows.",
                  "The daemon knows %d users, which is the limit", MAX_USERS);
        return NULL;
    }
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!sha256_of(name, strlen(name), digest, error))
        return NULL;
    uint32_t number = number_for(users, digest);
    /* An admin may first come to empty a full disk. */
    if (!database_run_urgently(users->database, "INSERT INTO users (name, number) VALUES (?, ?)",
                               SQL_VALUES(SQL_TEXT(name), SQL_INTEGER(number)), error))
        return NULL;
    return add(users, name, number);
}

static int64_t today(void)
{
    return (int64_t)(wall_clock_seconds() / DAY_SECONDS);
}

void users_save_device_time(struct users *users)
{
    static const char sql[] = "INSERT INTO device_time VALUES (?, ?, ?)"
                              " ON CONFLICT DO UPDATE SET seconds = seconds + excluded.seconds";
    struct error ignored;
    for (struct user *user = users->users; user < users->users + users->count; user++)
        if (user->unsaved_seconds > 0 &&
            database_run(users->database, sql,
                         SQL_VALUES(SQL_INTEGER(user->number), SQL_INTEGER(today()),
                                    SQL_REAL(user->unsaved_seconds)),
                         &ignored))
            user->unsaved_seconds = 0;
}

bool users_device_seconds(struct users *users, const struct user *user, uint32_t days,
                          double *seconds, struct error *error)
{
    struct query query = database_query(
        users->database, "SELECT total(seconds) FROM device_time WHERE user = ? AND day > ?",
        SQL_VALUES(SQL_INTEGER(user->number), SQL_INTEGER(days ? today() - days : -1)));
    *seconds = user->unsaved_seconds + (query_next(&query) ? query_real(&query, 0) : 0);
    return query_end(&query, error);
}
