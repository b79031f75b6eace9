#include "server/auth/caller.h"

#include <string.h>

bool caller_may_touch(const struct caller *caller, uint32_t owner)
{
    return caller->is_admin || caller->user->number == owner;
}

struct user *caller_find_owner(const struct caller *caller, struct users *users, const char *id)
{
    struct user *owner = users_find_number(users, owner_of(id));
    return owner ? owner : caller->user;
}

bool caller_require_admin(const struct caller *caller, const char *what, struct error *error)
{
    return caller->is_admin ||
           FAIL(error, ERROR_PERMISSION, "Ask an admin, or run this as the daemon's own user.",
                "Only an admin can %s, and \"%s\" is not one", what, caller->user->name);
}

struct user *caller_choose_user(const struct caller *caller, struct users *users, const char *name,
                                struct error *error)
{
    if (!*name || strcmp(name, caller->user->name) == 0)
        return caller->user;
    if (!caller_require_admin(caller, "act for another user", error))
        return NULL;
    struct user *user = users_find(users, name);
    if (!user)
        error_set(error, ERROR_NOT_FOUND, "\"recurd usage\" lists the users.",
                  "The daemon has no user \"%.64s\"", name);
    return user;
}
