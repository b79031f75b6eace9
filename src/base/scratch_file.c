#include "base/scratch_file.h"

#include "base/io.h"
#include "base/text.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CACHED_BYTES (2 * MIB)

static bool failed(int cause, struct error *error)
{
    bool is_full = cause == ENOSPC || cause == EDQUOT;
    return FAIL(error, is_full ? ERROR_EXHAUSTED : ERROR_INTERNAL,
                is_full ? "Free space in the daemon's --state-dir, or give it more memory."
                        : "Check the disk and permissions of the daemon's --state-dir.",
                "Memory is short, and the model's weights cannot be kept on the disk instead: %s",
                strerror(cause));
}

bool scratch_file_open(struct scratch_file *file, const char *directory, struct error *error)
{
    char path[PATH_MAX] = "";
    text_append(path, sizeof path, "%s/scratch-XXXXXX", directory);
    *file = (struct scratch_file){.descriptor = mkostemp(path, O_CLOEXEC)};
    file->is_open = file->descriptor >= 0;
    if (!file->is_open)
        return failed(errno, error);
    unlink(path);
    return true;
}

void scratch_file_close(struct scratch_file *file)
{
    if (file->is_open)
        close(file->descriptor);
    file->is_open = false;
}

bool scratch_file_extend(struct scratch_file *file, uint64_t offset, uint64_t bytes,
                         struct error *error)
{
    int cause = posix_fallocate(file->descriptor, (off_t)offset, (off_t)bytes);
    return cause == 0 || failed(cause, error);
}

/* Dirty pages count against the daemon's cgroup, and cannot be reclaimed until they are written. */
bool scratch_file_write(struct scratch_file *file, uint64_t offset, const void *data, size_t bytes,
                        struct error *error)
{
    if (lseek(file->descriptor, (off_t)offset, SEEK_SET) < 0 ||
        !write_all(file->descriptor, data, bytes))
        return failed(errno, error);
    file->cached_bytes += bytes;
    if (file->cached_bytes < MAX_CACHED_BYTES)
        return true;
    file->cached_bytes = 0;
    if (fdatasync(file->descriptor) != 0)
        return failed(errno, error);
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return true;
}

bool scratch_file_read(struct scratch_file *file, uint64_t offset, void *data, size_t bytes,
                       struct error *error)
{
    return (lseek(file->descriptor, (off_t)offset, SEEK_SET) >= 0 &&
            read_all(file->descriptor, data, bytes)) ||
           failed(errno ? errno : EIO, error);
}
