#include "base/permissions.h"

#include "base/text.h"
#include "base/util.h"

#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ENTRY_BYTES (4 * KIB)

static bool is_named(uid_t user, const char *name)
{
    char texts[ENTRY_BYTES];
    struct passwd entry, *found = NULL;
    getpwuid_r(user, &entry, texts, sizeof texts, &found);
    return found && strcmp(found->pw_name, name) == 0;
}

/* Many systems give each user a group of their own, and let it write to all that they make. A group
 * of ours that has no name is a container's, such as a Pod's fsGroup. */
static bool has_private_group(const struct stat *status)
{
    char texts[ENTRY_BYTES];
    struct group entry, *found = NULL;
    if (getgrgid_r(status->st_gid, &entry, texts, sizeof texts, &found) != 0)
        return false;
    if (!found)
        return status->st_gid == getegid() || group_member(status->st_gid);
    for (char **member = found->gr_mem; *member; member++)
        if (!is_named(status->st_uid, *member) && !is_named(geteuid(), *member))
            return false;
    return is_named(status->st_uid, found->gr_name) || is_named(geteuid(), found->gr_name);
}

/* With an access control list, the group's bits stand for everyone whom it names. */
static bool others_can_write(const char *path, const struct stat *status)
{
    return (status->st_mode & S_IWOTH) ||
           ((status->st_mode & S_IWGRP) &&
            (getxattr(path, "system.posix_acl_access", NULL, 0) > 0 || !has_private_group(status)));
}

bool permissions_check_file(const char *path, struct error *error)
{
    struct stat status;
    return stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
           !others_can_write(path, &status) ||
           FAIL(error, ERROR_PRECONDITION, "Check what it holds, and run chmod go-w on it.",
                "Other users can write to %s", path);
}

/* In a sticky directory, such as /tmp or a Secret's volume, each can replace only their own. */
static bool check_directories(const char *directory, const char *path, struct error *error)
{
    char resolved[PATH_MAX];
    for (char *at = realpath(directory, resolved); at; at = at[1] ? dirname(at) : NULL) {
        struct stat status;
        if (stat(at, &status) == 0 && S_ISDIR(status.st_mode) && !(status.st_mode & S_ISVTX) &&
            others_can_write(at, &status))
            return FAIL(error, ERROR_PRECONDITION,
                        "Move the file, or run chmod go-w or chmod +t on that directory.",
                        "Other users can replace %s, since they can write to %s", path, at);
    }
    return true;
}

/* If it is a link, both ends count. */
bool permissions_check_path(const char *path, struct error *error)
{
    char copy[PATH_MAX];
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    text_copy(copy, sizeof copy, path);
    return permissions_check_file(path, error) && check_directories(path, path, error) &&
           check_directories(dirname(copy), path, error);
}
