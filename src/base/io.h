/* Whole reads and writes on blocking descriptors. On failure errno says why; it is 0 at the end
 * of the file. */
#ifndef RECURD_BASE_IO_H
#define RECURD_BASE_IO_H

#include <stdbool.h>
#include <stddef.h>

bool read_all(int descriptor, void *data, size_t bytes);
bool write_all(int descriptor, const void *data, size_t bytes);

/* Puts the name of a file that was made or renamed on the disk. */
bool sync_directory_of(const char *path);

#endif
