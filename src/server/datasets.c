#include "server/datasets.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PARTIAL_SUFFIX ".partial"
/* Data sets leave a twentieth of the disk free, up to this, for snapshots and other programs. */
#define MAX_KEPT_FREE_BYTES (1024 * MIB)

static const char room_hint[] = "Stream the data instead, or raise the daemon's --disk-quota.";
static const char disk_hint[] = "Free some space there, move --state-dir, or stream the data.";

static const char *directory_of(const struct datasets *datasets)
{
    return datasets->store->settings->worker.dataset_directory;
}

/* What a file counts as, or 0 if its name is not ours. */
static uint64_t counted_bytes(const char *name, const struct stat *status)
{
    if (strspn(name, "0123456789abcdef") != DATASET_ID_DIGITS)
        return 0;
    const char *rest = name + DATASET_ID_DIGITS;
    if (*rest != '.')
        return *rest ? 0 : GREATER((uint64_t)status->st_size, 1);
    char *end;
    uint64_t bytes = strtoull(rest + 1, &end, 10);
    return strcmp(end, PARTIAL_SUFFIX) == 0 ? bytes : 0;
}

static void count_file(void *owner, const char *name, const char *path, const struct stat *status)
{
    (void)path;
    struct datasets *datasets = owner;
    uint64_t bytes = counted_bytes(name, status);
    datasets->bytes += bytes;
    datasets->count += bytes > 0;
}

void datasets_recount(struct datasets *datasets)
{
    datasets->bytes = datasets->count = 0;
    visit_files(directory_of(datasets), count_file, datasets);
}

/* What more data sets may take of the disk. */
static uint64_t disk_room(const struct datasets *datasets)
{
    struct statvfs disk;
    if (statvfs(directory_of(datasets), &disk) != 0 || disk.f_blocks == 0)
        return UINT64_MAX / 2;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t kept = LESSER((uint64_t)disk.f_blocks * disk.f_frsize / 20, MAX_KEPT_FREE_BYTES);
    return available - LESSER(available, kept);
}

void datasets_open(struct datasets *datasets, const struct store *store, uint64_t memory_bytes)
{
    *datasets = (struct datasets){.store = store, .quota_bytes = store->settings->disk_quota};
    datasets_recount(datasets);
    if (datasets->quota_bytes == 0)
        datasets->quota_bytes = (disk_room(datasets) + datasets->bytes) / 2;
    if (store->is_in_memory)
        datasets->quota_bytes = LESSER(datasets->quota_bytes, memory_bytes);
}

/* The file, locked; or -1, with EWOULDBLOCK if it is in use. */
static int open_alone(const char *path, int flags)
{
    int file = open(path, flags | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX | LOCK_NB) == 0)
        return file;
    int cause = errno;
    close(file);
    errno = cause;
    return -1;
}

/* Over NFS an exclusive lock needs a file that is open for writing. */
static bool remove_if_unused(const char *path)
{
    int file = open_alone(path, O_RDWR);
    if (file < 0)
        return false;
    bool removed = unlink(path) == 0;
    close(file);
    return removed;
}

static void remove_if_older(void *seconds, const char *name, const char *path,
                            const struct stat *status)
{
    if (counted_bytes(name, status) > 0 && file_age_seconds(status) >= *(double *)seconds)
        remove_if_unused(path);
}

static void remove_older(struct datasets *datasets, double seconds)
{
    visit_files(directory_of(datasets), remove_if_older, &seconds);
    datasets_recount(datasets);
}

void datasets_expire(struct datasets *datasets)
{
    remove_older(datasets, (double)datasets->store->settings->retention_milliseconds / 1000);
}

void datasets_clear(struct datasets *datasets)
{
    remove_older(datasets, -INFINITY);
}

/* The files that nobody is using. */
struct unused {
    uint64_t bytes;
    size_t count;
    struct unused_file {
        double age_seconds;
        uint64_t bytes;
        char name[DATASET_ID_DIGITS + 32];
    } files[MAX_DATASETS];
};

static void note_if_unused(void *owner, const char *name, const char *path,
                           const struct stat *status)
{
    struct unused *unused = owner;
    struct unused_file found = {file_age_seconds(status), counted_bytes(name, status), ""};
    bool is_ours = found.bytes > 0 && text_copy(found.name, sizeof found.name, name);
    int file = is_ours && unused->count < MAX_DATASETS ? open_alone(path, O_RDWR) : -1;
    if (file < 0)
        return;
    close(file);
    unused->bytes += found.bytes;
    unused->files[unused->count++] = found;
}

static int oldest_first(const void *a, const void *b)
{
    const struct unused_file *left = a, *right = b;
    return (left->age_seconds < right->age_seconds) - (left->age_seconds > right->age_seconds);
}

/* Whether a new data set would fit if `freed` bytes of others were deleted. */
static bool fits(const struct datasets *datasets, uint64_t bytes, uint64_t freed,
                 uint64_t most_in_memory, struct error *error)
{
    uint64_t held = datasets->bytes - LESSER(freed, datasets->bytes);
    uint64_t most = LESSER(datasets->quota_bytes, most_in_memory);
    uint64_t allowed = most - LESSER(held, most), on_disk = disk_room(datasets) + freed;
    if (bytes <= LESSER(allowed, on_disk))
        return true;
    if (bytes > allowed && datasets->store->is_in_memory)
        error_set(error, ERROR_EXHAUSTED, "Stream the data instead, or put --state-dir on a disk.",
                  "The data set takes %s, but the daemon's state directory is in memory, and only "
                  "%s is free for it",
                  text_bytes(bytes).text, text_bytes(allowed).text);
    else if (bytes > allowed)
        error_set(error, ERROR_EXHAUSTED, room_hint,
                  "The data set takes %s, but only %s of the disk quota of %s is free",
                  text_bytes(bytes).text, text_bytes(allowed).text, text_bytes(most).text);
    else
        error_set(error, ERROR_EXHAUSTED, disk_hint,
                  "The data set takes %s, but the disk of %s is too full: it can spare %s",
                  text_bytes(bytes).text, datasets->store->directory, text_bytes(on_disk).text);
    error->needed_bytes = bytes;
    error->available_bytes = LESSER(allowed, on_disk);
    return false;
}

static bool has_room(const struct datasets *datasets, uint64_t bytes, uint64_t most_in_memory,
                     struct error *error)
{
    if (datasets->count < MAX_DATASETS)
        return fits(datasets, bytes, 0, most_in_memory, error);
    return FAIL_FOR_NOW(error, "Try again when other work has ended.",
                        "No data set can give way to another: all %zu are in use", datasets->count);
}

/* Nothing is deleted for a data set that would not fit anyway. */
static bool make_room(struct datasets *datasets, uint64_t bytes, uint64_t free_memory,
                      struct error *error)
{
    datasets_recount(datasets);
    uint64_t most = datasets->store->is_in_memory ? datasets->bytes + free_memory : UINT64_MAX;
    if (has_room(datasets, bytes, most, error))
        return true;
    struct unused *unused = calloc(1, sizeof *unused);
    if (!unused)
        return FAIL_OUT_OF_MEMORY(error);
    visit_files(directory_of(datasets), note_if_unused, unused);
    qsort(unused->files, unused->count, sizeof *unused->files, oldest_first);
    bool can_fit = fits(datasets, bytes, unused->bytes, most, error), made = false;
    for (size_t i = 0; can_fit && !made && i < unused->count; i++) {
        char path[PATH_MAX] = "";
        text_append(path, sizeof path, "%s/%s", directory_of(datasets), unused->files[i].name);
        if (remove_if_unused(path)) {
            datasets->bytes -= LESSER(unused->files[i].bytes, datasets->bytes);
            datasets->count--;
        }
        made = has_room(datasets, bytes, most, error);
    }
    free(unused);
    return made;
}

void dataset_explain_failure(const char *path, struct error *error)
{
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
        error_set(error, ERROR_EXHAUSTED, disk_hint,
                  "The daemon's disk is full: cannot write %s: %s", path, strerror(errno));
    else
        error_set(error, ERROR_INTERNAL, "Check the daemon's --state-dir.", "Cannot store %s: %s",
                  path, errno ? strerror(errno) : "it is shorter than it was");
}

static bool check_id(const char *id, struct error *error)
{
    return (strspn(id, "0123456789abcdef") == DATASET_ID_DIGITS && !id[DATASET_ID_DIGITS]) ||
           FAIL(error, ERROR_INVALID, "Give its SHA-256, as 64 lower-case hexadecimal digits.",
                "\"%.80s\" is not a data set's id", id);
}

static bool open_partial(struct dataset_file *file, struct error *error)
{
    struct stat status;
    file->descriptor = open_alone(file->partial_path, O_RDWR | O_CREAT);
    if (file->descriptor < 0 && errno == EWOULDBLOCK)
        return FAIL_FOR_NOW(error, "Try again when it has ended.",
                            "Another call is uploading the same data set");
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0) {
        dataset_explain_failure(file->partial_path, error);
        return false;
    }
    file->stored_bytes = (uint64_t)status.st_size;
    return true;
}

bool datasets_begin(struct datasets *datasets, const char *id, uint64_t bytes, uint64_t free_memory,
                    struct dataset_file *file, struct error *error)
{
    *file = (struct dataset_file){.descriptor = -1};
    if (!check_id(id, error))
        return false;
    if (bytes == 0)
        return FAIL(error, ERROR_INVALID, "Set size_bytes in the first message.",
                    "A data set cannot be empty");
    text_append(file->path, sizeof file->path, "%s/%s", directory_of(datasets), id);
    text_append(file->partial_path, sizeof file->partial_path, "%s.%" PRIu64 PARTIAL_SUFFIX,
                file->path, bytes);
    struct stat status;
    if (stat(file->path, &status) == 0) {
        utimensat(AT_FDCWD, file->path, NULL, 0);
        file->stored_bytes = (uint64_t)status.st_size;
        return file->stored_bytes == bytes ||
               FAIL(error, ERROR_INVALID, "Give the size of the contents that have this SHA-256.",
                    "The data set has %" PRIu64 " bytes, not %" PRIu64, file->stored_bytes, bytes);
    }
    bool is_counted = access(file->partial_path, F_OK) == 0;
    bool ok =
        (is_counted || make_room(datasets, bytes, free_memory, error)) && open_partial(file, error);
    datasets_recount(datasets);
    return ok;
}

struct deletion {
    const char *id;
    int found, failure;
};

static void delete_if_named(void *owner, const char *name, const char *path,
                            const struct stat *status)
{
    struct deletion *deletion = owner;
    if (counted_bytes(name, status) == 0 || strncmp(name, deletion->id, DATASET_ID_DIGITS) != 0)
        return;
    deletion->found++;
    if (!remove_if_unused(path))
        deletion->failure = errno;
}

bool datasets_delete(struct datasets *datasets, const char *id, struct error *error)
{
    struct deletion deletion = {.id = id};
    if (!check_id(id, error))
        return false;
    visit_files(directory_of(datasets), delete_if_named, &deletion);
    datasets_recount(datasets);
    if (deletion.found == 0)
        return FAIL(error, ERROR_NOT_FOUND, "It was deleted, or gave way to a newer one.",
                    "The daemon has no data set %s", id);
    if (deletion.failure == EWOULDBLOCK)
        return FAIL(error, ERROR_PRECONDITION, "Delete it when that call has ended.",
                    "A call is using the data set %s", id);
    return deletion.failure == 0 ||
           FAIL(error, ERROR_INTERNAL, "Check the daemon's --state-dir.",
                "Cannot delete the data set %s: %s", id, strerror(deletion.failure));
}
