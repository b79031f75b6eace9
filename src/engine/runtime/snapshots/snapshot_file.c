#include "engine/runtime/snapshots/snapshot_file.h"

#include "base/io.h"
#include "base/text.h"
#include "engine/runtime/snapshots/snapshot_format.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

struct partial_path {
    char text[PATH_MAX + 16];
};

static struct partial_path partial_path(const struct snapshot_file *file)
{
    struct partial_path path;
    snprintf(path.text, sizeof path.text, "%s.partial", file->path);
    return path;
}

static bool disk_failed(const char *path, struct error *error)
{
    if (errno == ENOSPC || errno == EDQUOT)
        return FAIL(error, ERROR_EXHAUSTED,
                    "The model and its last snapshot are intact. Free space in the daemon's "
                    "--state-dir, or delete data sets.",
                    "The disk is full, so the snapshot %s cannot be written", path);
    return FAIL(error, ERROR_INTERNAL,
                "Check the disk and permissions of the daemon's --state-dir.",
                "Cannot write the snapshot %s: %s", path, strerror(errno));
}

void snapshot_file_name(struct snapshot_file *file, const char *path)
{
    *file = (struct snapshot_file){0};
    text_copy(file->path, sizeof file->path, path);
}

/* Dirty pages count against the daemon's cgroup, and cannot be reclaimed until they are written. */
bool snapshot_file_flush(struct snapshot_file *file, struct error *error)
{
    if (file->unsynced_bytes == 0)
        return true;
    if (fdatasync(file->descriptor) != 0)
        return disk_failed(file->path, error);
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    file->unsynced_bytes = 0;
    return true;
}

bool snapshot_file_put(struct snapshot_file *file, const void *data, size_t bytes,
                       struct error *error)
{
    if (!file->is_open) {
        file->descriptor =
            open(partial_path(file).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        file->is_open = file->descriptor >= 0;
        if (!file->is_open)
            return disk_failed(file->path, error);
    }
    if (file->unsynced_bytes + bytes > SNAPSHOT_CACHED_BYTES && !snapshot_file_flush(file, error))
        return false;
    file->unsynced_bytes += bytes;
    file->checksum = crc32_z(file->checksum, data, bytes);
    return write_all(file->descriptor, data, bytes) || disk_failed(file->path, error);
}

bool snapshot_file_commit(struct snapshot_file *file, struct error *error)
{
    char digits[SNAPSHOT_CHECKSUM_DIGITS + 1];
    snprintf(digits, sizeof digits, "%08x", (unsigned)file->checksum);
    file->unsynced_bytes += SNAPSHOT_CHECKSUM_DIGITS;
    if (lseek(file->descriptor, SNAPSHOT_CHECKSUM_AT, SEEK_SET) == -1 ||
        !write_all(file->descriptor, digits, SNAPSHOT_CHECKSUM_DIGITS))
        return disk_failed(file->path, error);
    if (!snapshot_file_flush(file, error))
        return false;
    if (rename(partial_path(file).text, file->path) != 0 || !sync_directory_of(file->path))
        return disk_failed(file->path, error);
    close(file->descriptor);
    file->is_open = false;
    return true;
}

void snapshot_file_abandon(struct snapshot_file *file)
{
    if (!file->is_open)
        return;
    close(file->descriptor);
    unlink(partial_path(file).text);
    file->is_open = false;
    file->unsynced_bytes = 0;
}
