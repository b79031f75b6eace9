#include "server/config/settings.h"

#include <string.h>

const struct user_section *settings_find_section(const struct user_settings *users,
                                                 const char *name)
{
    for (size_t i = 0; i < users->section_count; i++)
        if (strcmp(users->sections[i].name, name) == 0)
            return &users->sections[i];
    return NULL;
}

struct quota settings_quota(const struct settings *settings, const char *user)
{
    const struct user_section *section = settings_find_section(&settings->users, user);
    return section ? section->quota : settings->users.quota;
}

bool settings_is_admin(const struct settings *settings, const char *user)
{
    for (size_t i = 0; i < settings->users.admin_count; i++)
        if (strcmp(settings->users.admins[i], user) == 0)
            return true;
    return false;
}
