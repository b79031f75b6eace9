/* The file of a snapshot as it is written: beside its place, with a checksum, and then renamed. It
 * knows nothing of workspaces, so any one thread may have it. */
#ifndef RECURD_ENGINE_RUNTIME_SNAPSHOT_FILE_H
#define RECURD_ENGINE_RUNTIME_SNAPSHOT_FILE_H

#include "base/error.h"

#include <limits.h>
#include <stddef.h>

struct snapshot_file {
    char path[PATH_MAX];
    bool is_open;
    int descriptor;
    unsigned long checksum;
    size_t unsynced_bytes;
};

/* Touches no disk: the first bytes that are put create the file. */
void snapshot_file_name(struct snapshot_file *file, const char *path);
bool snapshot_file_put(struct snapshot_file *file, const void *data, size_t bytes,
                       struct error *error);
/* Writes out what has been put, so that it takes no page cache. */
bool snapshot_file_flush(struct snapshot_file *file, struct error *error);
/* Replaces the file at the path atomically, and returns once that is on the disk. */
bool snapshot_file_commit(struct snapshot_file *file, struct error *error);
/* Removes whatever has not been committed. It follows every failure. */
void snapshot_file_abandon(struct snapshot_file *file);

#endif
