#include "server/storage/datasets.h"

#include "base/directories.h"
#include "wire/checksums.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Data sets leave a twentieth of the disk free, up to this, for snapshots and other programs. */
#define MAX_KEPT_FREE_BYTES (1024 * MIB)

static const char room_hint[] = "Stream the data instead, or raise the daemon's --disk-quota.";
static const char disk_hint[] = "Free some space there, move --state-dir, or stream the data.";

static const char *directory_of(const struct datasets *datasets)
{
    return datasets->state->settings->worker.dataset_directory;
}

/* The directories beside it, which hold a small file for each data set. */
static const char *const side_suffixes[] = {CHECKSUMS_SUFFIX, DATASET_LEASES_SUFFIX};

static void side_directory(char path[PATH_MAX], const struct datasets *datasets, const char *suffix)
{
    path[0] = '\0';
    text_append(path, PATH_MAX, "%s%s", directory_of(datasets), suffix);
}

static void make_side_directories(const struct datasets *datasets)
{
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(side_suffixes); i++) {
        side_directory(path, datasets, side_suffixes[i]);
        mkdir(path, 0700);
    }
}

uint64_t dataset_counted_bytes(const char *name, const struct stat *status)
{
    const char *rest = dataset_name_skip(name);
    if (!rest)
        return 0;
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
    uint64_t bytes = dataset_counted_bytes(name, status);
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

void datasets_open(struct datasets *datasets, const struct state_directory *state,
                   struct database *database, uint64_t memory_bytes)
{
    *datasets = (struct datasets){state, database, .quota_bytes = state->settings->disk_quota,
                                  .opened_at = wall_clock_seconds()};
    make_side_directories(datasets);
    datasets_recount(datasets);
    if (datasets->quota_bytes == 0)
        datasets->quota_bytes = (disk_room(datasets) + datasets->bytes) / 2;
    if (state->is_in_memory)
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

/* If the database cannot say, it may. */
bool datasets_job_needs(const struct datasets *datasets, const char *name)
{
    int64_t is_needed;
    struct error ignored;
    return !database_integer(datasets->database, "SELECT 1 FROM job_datasets WHERE file = ?",
                             SQL_VALUES(SQL_TEXT(name)), &is_needed, &ignored) ||
           is_needed;
}

/* Over NFS an exclusive lock needs a file that is open for writing. */
static int open_if_unused(const struct datasets *datasets, const char *path)
{
    if (!datasets_job_needs(datasets, strrchr(path, '/') + 1))
        return open_alone(path, O_RDWR);
    errno = EWOULDBLOCK;
    return -1;
}

bool datasets_remove_if_unused(const struct datasets *datasets, const char *path)
{
    int file = open_if_unused(datasets, path);
    if (file < 0)
        return false;
    bool removed = unlink(path) == 0;
    if (removed)
        checksums_remove(directory_of(datasets), strrchr(path, '/') + 1);
    close(file);
    return removed;
}

struct expiry {
    const struct datasets *datasets;
    double seconds;
};

static void remove_if_older(void *owner, const char *name, const char *path,
                            const struct stat *status)
{
    const struct expiry *expiry = owner;
    if (dataset_counted_bytes(name, status) > 0 && file_age_seconds(status) >= expiry->seconds)
        datasets_remove_if_unused(expiry->datasets, path);
}

static void remove_older(struct datasets *datasets, double seconds)
{
    visit_files(directory_of(datasets), remove_if_older, &(struct expiry){datasets, seconds});
    datasets_recount(datasets);
}

/* What a crash has left. Checksums that are being written are locked. */
static void remove_if_stray(void *datasets, const char *file_name, const char *path,
                            const struct stat *status)
{
    (void)status;
    struct dataset_name name;
    bool is_whole = text_copy(name.text, sizeof name.text, file_name);
    if (!dataset_name_skip(file_name) || (is_whole && datasets_have(datasets, name)))
        return;
    int file = open_alone(path, O_RDWR);
    if (file < 0)
        return;
    unlink(path);
    close(file);
}

void datasets_expire(struct datasets *datasets)
{
    char checksums[PATH_MAX];
    side_directory(checksums, datasets, CHECKSUMS_SUFFIX);
    visit_files(checksums, remove_if_stray, datasets);
    remove_older(datasets, (double)datasets->state->settings->retention_milliseconds / 1000);
}

void datasets_clear(struct datasets *datasets)
{
    remove_older(datasets, -INFINITY);
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(side_suffixes); i++) {
        side_directory(path, datasets, side_suffixes[i]);
        visit_files(path, remove_if_stray, datasets);
        rmdir(path);
    }
}

/* The files that nobody is using, in the order in which they give way to an owner. */
struct unused {
    const struct datasets *datasets;
    uint32_t owner;
    uint64_t bytes, own_bytes;
    size_t count;
    struct unused_file {
        bool is_own;
        double age_seconds;
        uint64_t bytes;
        char name[sizeof(struct dataset_name) + 32];
    } files[MAX_DATASETS];
};

static void note_if_unused(void *owner, const char *name, const char *path,
                           const struct stat *status)
{
    struct unused *unused = owner;
    struct unused_file found = {owner_of(name) == unused->owner, file_age_seconds(status),
                                dataset_counted_bytes(name, status), ""};
    bool is_ours = found.bytes > 0 && text_copy(found.name, sizeof found.name, name);
    int file =
        is_ours && unused->count < MAX_DATASETS ? open_if_unused(unused->datasets, path) : -1;
    if (file < 0)
        return;
    close(file);
    unused->bytes += found.bytes;
    unused->own_bytes += found.is_own ? found.bytes : 0;
    unused->files[unused->count++] = found;
}

static int first_to_give_way(const void *a, const void *b)
{
    const struct unused_file *left = a, *right = b;
    if (left->is_own != right->is_own)
        return right->is_own - left->is_own;
    return (left->age_seconds < right->age_seconds) - (left->age_seconds > right->age_seconds);
}

/* The caller frees it. */
static struct unused *list_unused(const struct datasets *datasets, uint32_t owner)
{
    struct unused *unused = calloc(1, sizeof *unused);
    if (!unused)
        return NULL;
    unused->datasets = datasets;
    unused->owner = owner;
    visit_files(directory_of(datasets), note_if_unused, unused);
    qsort(unused->files, unused->count, sizeof *unused->files, first_to_give_way);
    return unused;
}

/* Returns the bytes that it has freed. */
static uint64_t give_way(struct datasets *datasets, const struct unused_file *file)
{
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/%s", directory_of(datasets), file->name);
    if (!datasets_remove_if_unused(datasets, path))
        return 0;
    datasets->bytes -= LESSER(file->bytes, datasets->bytes);
    datasets->count--;
    return file->bytes;
}

bool datasets_evict(struct datasets *datasets, uint32_t owner, uint64_t bytes)
{
    struct unused *unused = list_unused(datasets, owner);
    uint64_t freed = 0;
    bool is_worth_it = unused && unused->own_bytes >= bytes;
    for (size_t i = 0; is_worth_it && freed < bytes && i < unused->count && unused->files[i].is_own;
         i++)
        freed += give_way(datasets, &unused->files[i]);
    free(unused);
    return freed >= bytes;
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
    if (bytes > allowed && datasets->state->is_in_memory)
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
                  text_bytes(bytes).text, datasets->state->directory, text_bytes(on_disk).text);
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
bool datasets_make_room(struct datasets *datasets, uint32_t owner, uint64_t bytes,
                        uint64_t free_memory, struct error *error)
{
    datasets_recount(datasets);
    uint64_t most = datasets->state->is_in_memory ? datasets->bytes + free_memory : UINT64_MAX;
    if (has_room(datasets, bytes, most, error))
        return true;
    struct unused *unused = list_unused(datasets, owner);
    if (!unused)
        return FAIL_OUT_OF_MEMORY(error);
    bool can_fit = fits(datasets, bytes, unused->bytes, most, error), made = false;
    for (size_t i = 0; can_fit && !made && i < unused->count; i++) {
        give_way(datasets, &unused->files[i]);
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

bool dataset_name_check(struct dataset_name *name, uint32_t owner, const char *id,
                        struct error *error)
{
    return dataset_name_make(name, owner, id) ||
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

bool datasets_locate(const struct datasets *datasets, struct dataset_name name, uint64_t bytes,
                     struct dataset_file *file)
{
    *file = (struct dataset_file){.descriptor = -1};
    text_append(file->path, sizeof file->path, "%s/%s", directory_of(datasets), name.text);
    text_append(file->partial_path, sizeof file->partial_path, "%s.%" PRIu64 PARTIAL_SUFFIX,
                file->path, bytes);
    return access(file->partial_path, F_OK) == 0;
}

bool datasets_have(const struct datasets *datasets, struct dataset_name name)
{
    struct dataset_file file;
    datasets_locate(datasets, name, 0, &file);
    return access(file.path, F_OK) == 0;
}

bool datasets_begin(struct datasets *datasets, struct dataset_file *file, struct error *error)
{
    bool ok = open_partial(file, error);
    datasets_recount(datasets);
    return ok;
}

struct deleting {
    const struct datasets *datasets;
    struct dataset_deletion outcome;
};

static void delete_if_named(void *owner, const char *name, const char *path,
                            const struct stat *status)
{
    struct deleting *deleting = owner;
    struct dataset_deletion *outcome = &deleting->outcome;
    if (dataset_counted_bytes(name, status) == 0 ||
        strncmp(name, outcome->prefix, strlen(outcome->prefix)) != 0)
        return;
    outcome->found++;
    if (datasets_remove_if_unused(deleting->datasets, path))
        outcome->deleted++;
    else
        outcome->failure = errno;
}

struct dataset_deletion datasets_delete(struct datasets *datasets, const char *prefix)
{
    struct deleting deleting = {datasets, {.prefix = prefix}};
    visit_files(directory_of(datasets), delete_if_named, &deleting);
    datasets_recount(datasets);
    return deleting.outcome;
}
