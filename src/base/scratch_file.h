/* Bytes that are kept on the disk for lack of memory, in a file that has no name. It takes little
 * page cache, and is gone when it is closed or the process ends. */
#ifndef RECURD_BASE_SCRATCH_FILE_H
#define RECURD_BASE_SCRATCH_FILE_H

#include "base/error.h"

#include <stddef.h>

struct scratch_file {
    bool is_open;
    int descriptor;
    size_t cached_bytes;
};

bool scratch_file_open(struct scratch_file *file, const char *directory, struct error *error);
void scratch_file_close(struct scratch_file *file);

/* Takes room on the disk, so that writing there cannot fail for lack of it. It holds zeros. */
bool scratch_file_extend(struct scratch_file *file, uint64_t offset, uint64_t bytes,
                         struct error *error);
bool scratch_file_write(struct scratch_file *file, uint64_t offset, const void *data, size_t bytes,
                        struct error *error);
bool scratch_file_read(struct scratch_file *file, uint64_t offset, void *data, size_t bytes,
                       struct error *error);

#endif
