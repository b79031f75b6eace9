#include "base/directories.h"

#include "base/text.h"
#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

bool make_directories(const char *path, struct error *error)
{
    char part[PATH_MAX];
    for (size_t length = 1; length <= strlen(path) && length < sizeof part; length++) {
        if (path[length] != '/' && path[length] != '\0')
            continue;
        text_copy(part, length + 1, path);
        if (mkdir(part, 0700) != 0 && errno != EEXIST)
            return FAIL(error, ERROR_PRECONDITION, "Choose a place that you can write to.",
                        "Cannot create the directory %s: %s", part, strerror(errno));
    }
    return true;
}

void visit_files(const char *directory,
                 void (*visit)(void *owner, const char *name, const char *path,
                               const struct stat *status),
                 void *owner)
{
    DIR *entries = opendir(directory);
    if (!entries)
        return;
    for (struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
        struct stat status;
        char path[PATH_MAX] = "";
        text_append(path, sizeof path, "%s/%s", directory, entry->d_name);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            visit(owner, entry->d_name, path, &status);
    }
    closedir(entries);
}

double file_age_seconds(const struct stat *status)
{
    return wall_clock_seconds() - (double)status->st_mtim.tv_sec -
           (double)status->st_mtim.tv_nsec / 1e9;
}
