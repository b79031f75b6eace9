#include "worker/data/datasets.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define CRCS_IN_A_LINE 256
#define CACHE_LINES 1024

/* Saves a second read for each sample. It is direct-mapped, covers 256 MiB of data, and is part of
 * the worker's allowance. */
static struct crc_line {
    uint64_t serial, number;
    uint32_t crcs[CRCS_IN_A_LINE];
} crc_cache[CACHE_LINES];
static uint64_t last_serial;

static const char *id_of(const struct held_dataset *dataset)
{
    return dataset->name.text + OWNER_DIGITS + 1;
}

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
    *dataset = (struct held_dataset){directory, name, ++last_serial, file, .checksums = -1};
    struct stat status;
    if (flock(file, LOCK_SH) != 0 || fstat(file, &status) != 0)
        return cannot_open(id, errno, error);
    /* The server deleted it between the opening and the lock. */
    if (status.st_nlink == 0)
        return cannot_open(id, ENOENT, error);
    dataset->bytes = (uint64_t)status.st_size;
    dataset->checksums = checksums_open(directory, name, dataset->bytes);
    dataset->is_verified = dataset->checksums >= 0;
    datasets->verified_count += dataset->is_verified;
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
        const struct held_dataset *dataset = &datasets->held[--datasets->count];
        futimens(dataset->file, NULL);
        close(dataset->file);
        if (dataset->checksums >= 0)
            close(dataset->checksums);
    }
    verification_free(datasets->verification);
    datasets->verification = NULL;
    datasets->verified_count = 0;
}

const struct held_dataset *datasets_find_held(const struct held_datasets *datasets, const char *id)
{
    for (size_t i = 0; i < datasets->count; i++)
        if (strcmp(id_of(&datasets->held[i]), id) == 0)
            return &datasets->held[i];
    return NULL;
}

/* Without its checksums, the next upload reads it through, and replaces it if need be. */
static bool fail_as_damaged(const struct held_dataset *dataset, const char *cause,
                            struct error *error)
{
    checksums_remove(dataset->directory, dataset->name.text);
    log_event(LOG_WARNING, "A data set is damaged. Check the disk.", "file", dataset->name.text,
              "cause", cause, NULL);
    return FAIL(error, ERROR_DATA_LOSS,
                "Upload it again. For a job, run the program that submitted it again, and then "
                "resume the job.",
                "The data set %s is damaged on the daemon's disk: %s", id_of(dataset), cause);
}

static bool fail_to_read(const struct held_dataset *dataset, struct error *error)
{
    return fail_as_damaged(dataset, errno ? strerror(errno) : "it has been cut short", error);
}

bool datasets_are_verified(const struct held_datasets *datasets)
{
    return datasets->verified_count == datasets->count;
}

bool datasets_verify_more(struct held_datasets *datasets, uint8_t *scratch, struct error *error)
{
    struct held_dataset *dataset = datasets->held;
    while (dataset->is_verified)
        dataset++;
    if (!datasets->verification)
        datasets->verification =
            verification_start(dataset->directory, dataset->name, dataset->bytes, error);
    struct verification *verification = datasets->verification;
    if (!verification)
        return false;
    if (!verification_read(verification, dataset->file, dataset->bytes, scratch, MAX_MESSAGE_BYTES))
        return fail_to_read(dataset, error);
    if (verification_done_bytes(verification) < dataset->bytes)
        return true;
    dataset->is_verified = verification_finish(verification, error);
    verification_free(verification);
    datasets->verification = NULL;
    if (!dataset->is_verified)
        return fail_as_damaged(dataset, "it no longer has that SHA-256", error);
    dataset->checksums = checksums_open(dataset->directory, dataset->name, dataset->bytes);
    datasets->verified_count++;
    return true;
}

static bool matches_checksum(const struct held_dataset *dataset, uint64_t block,
                             const uint8_t *data, size_t bytes)
{
    uint64_t number = block / CRCS_IN_A_LINE, first = number * CRCS_IN_A_LINE;
    /* 633 is the lines over the golden ratio, which keeps successive data sets far apart. */
    struct crc_line *line = &crc_cache[(number + 633 * dataset->serial) % CACHE_LINES];
    if (line->serial != dataset->serial || line->number != number) {
        uint64_t left = DIVIDE_UP(dataset->bytes, CHECKSUM_BLOCK_BYTES) - first;
        line->serial = 0;
        if (!checksums_read(dataset->checksums, first, line->crcs, LESSER(left, CRCS_IN_A_LINE)))
            return false;
        line->serial = dataset->serial;
        line->number = number;
    }
    return line->crcs[block - first] == checksum_of_block(data, bytes);
}

/* Never mapped: mapped pages would count towards the worker's resident size. */
bool dataset_read(const struct held_dataset *dataset, uint64_t offset, uint8_t *to, size_t bytes,
                  struct error *error)
{
    for (size_t done = 0; done < bytes;) {
        errno = 0;
        ssize_t got = pread(dataset->file, to + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return fail_to_read(dataset, error);
    }
    for (size_t at = 0; dataset->checksums >= 0 && at < bytes; at += CHECKSUM_BLOCK_BYTES)
        if (!matches_checksum(dataset, (offset + at) / CHECKSUM_BLOCK_BYTES, to + at,
                              LESSER(bytes - at, CHECKSUM_BLOCK_BYTES)))
            return fail_as_damaged(dataset, "a block does not match its checksum", error);
    return true;
}
