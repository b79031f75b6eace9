#include "server/storage/stray_files.h"

#include "base/log.h"

#include <fcntl.h>
#include <unistd.h>

#define MARK_NAME "from-an-earlier-database"

static void note_file(void *found, const char *name, const char *path, const struct stat *status)
{
    (void)name, (void)path, (void)status;
    *(bool *)found = true;
}

void sweep_stray_files(const struct database *database, const char *directory,
                       void (*remove_if_stray)(void *owner, const char *name, const char *path,
                                               const struct stat *status),
                       void *owner)
{
    char mark[PATH_MAX] = "";
    text_append(mark, sizeof mark, "%s/" MARK_NAME, directory);
    bool is_spared = access(mark, F_OK) == 0;
    if (database->is_new)
        visit_files(directory, note_file, &is_spared);
    if (!is_spared) {
        visit_files(directory, remove_if_stray, owner);
        return;
    }
    int file = open(mark, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0)
        close(file);
    log_event(LOG_WARNING,
              "Files of an earlier database are being kept. Delete this mark, and the next start "
              "deletes those that no job or model names.",
              "mark", mark, NULL);
}
