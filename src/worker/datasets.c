#include "worker/datasets.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool cannot_open(const char *id, int cause, struct error *error)
{
    if (cause == ENOENT)
        return FAIL(error, ERROR_NOT_FOUND, "Upload it: the daemon may have deleted it for room.",
                    "There is no data set %s", id);
    if (cause == EMFILE || cause == ENFILE)
        return FAIL(error, ERROR_EXHAUSTED,
                    "Try again when other work has ended, or raise the daemon's ulimit -n.",
                    "Cannot open the data set %s: %s", id, strerror(cause));
    return FAIL(error, ERROR_INTERNAL, "Check the daemon's --state-dir.",
                "Cannot open the data set %s: %s", id, strerror(cause));
}

static bool hold(struct held_datasets *datasets, const char *directory, uint32_t owner,
                 const char *id, struct error *error)
{
    struct dataset_name name;
    if (!dataset_name_make(&name, owner, id))
        return FAIL(error, ERROR_INVALID,
                    "An id is a SHA-256, as 64 lower-case hexadecimal digits.",
                    "\"%.80s\" cannot be the id of a data set", id);
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/%s", directory, name.text);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return cannot_open(id, errno, error);
    struct held_dataset *dataset = &datasets->held[datasets->count++];
    *dataset = (struct held_dataset){.file = file};
    text_copy(dataset->id, sizeof dataset->id, id);
    struct stat status;
    if (flock(file, LOCK_SH) != 0 || fstat(file, &status) != 0)
        return cannot_open(id, errno, error);
    /* The server deleted it between the opening and the lock. */
    if (status.st_nlink == 0)
        return cannot_open(id, ENOENT, error);
    dataset->bytes = (uint64_t)status.st_size;
    futimens(file, NULL);
    return true;
}

bool datasets_hold(struct held_datasets *datasets, const char *directory, uint32_t owner,
                   char *const *ids, size_t count, struct error *error)
{
    if (count > MAX_STREAM_DATASETS)
        return FAIL(error, ERROR_INVALID, "Put several arrays in one data set.",
                    "The stream names %zu data sets, and the limit is %d", count,
                    MAX_STREAM_DATASETS);
    for (size_t i = 0; i < count; i++)
        if (!datasets_find_held(datasets, ids[i]) &&
            !hold(datasets, directory, owner, ids[i], error))
            return false;
    return true;
}

/* A long run has used them until now, not only when it began. */
void datasets_let_go(struct held_datasets *datasets)
{
    while (datasets->count > 0) {
        int file = datasets->held[--datasets->count].file;
        futimens(file, NULL);
        close(file);
    }
}

const struct held_dataset *datasets_find_held(const struct held_datasets *datasets, const char *id)
{
    for (size_t i = 0; i < datasets->count; i++)
        if (strcmp(datasets->held[i].id, id) == 0)
            return &datasets->held[i];
    return NULL;
}

/* Never mapped: mapped pages would count towards the worker's resident size. */
bool dataset_read(const struct held_dataset *dataset, uint64_t offset, uint8_t *to, size_t bytes,
                  struct error *error)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(dataset->file, to + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return FAIL(error, ERROR_DATA_LOSS,
                        "Check the daemon's disk, delete it and upload it again.",
                        "Cannot read the data set %s: %s", dataset->id,
                        got == 0 ? "it has been cut short" : strerror(errno));
    }
    return true;
}
